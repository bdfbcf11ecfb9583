"""The demo: the commands that a user would type, on a generated shop."""

import shlex
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from graphsage.datasets.synthetic_orders import generate_orders, write_sqlite
from graphsage.datasets.synthetic_shop import Shop, generate_shop
from graphsage.errors import InputError
from graphsage.storage.atomic import check_output_path, replace_file_atomically

_MARKER_FILE = "ABOUT.txt"
_MARKER_PREFIX = "Written by `graphsage demo`"
_MARKER_TEXT = f"{_MARKER_PREFIX}. The shop is synthetic: no product, customer or purchase in it is real.\n"

CommandRunner = Callable[[list[str]], object]


def run_demo(directory: Path, run_command: CommandRunner) -> None:
    """Write a synthetic shop to `directory`, and run the commands of the README on it."""
    _create_output_directory(directory)
    shop = generate_shop()
    for file_name, table in shop.tables.items():
        with replace_file_atomically(directory / file_name) as staging_path:
            table.to_csv(staging_path, index=False)
    product_count = len(shop.tables["products.csv"])
    pair_count = len(shop.tables["bought_together.csv"])
    print(
        f"Generated a synthetic shop in {directory}: {product_count:,} products, "
        f"and {pair_count:,} pairs bought together."
    )
    demo = _Demo(shop, directory, run_command)
    demo.show_classification()
    demo.show_recommendations()
    demo.show_churn_forecast()
    print(f"\nOpen {directory / 'model' / 'report.html'} for the scores, learning curves and confusion matrix.")


def _create_output_directory(directory: Path) -> None:
    """Create `directory` and mark it as the demo's. Raise if it contains files from anything else."""
    marker = directory / _MARKER_FILE
    is_marked = marker.is_file() and marker.read_bytes().startswith(_MARKER_PREFIX.encode())
    is_empty = directory.is_dir() and not any(directory.iterdir())
    if directory.exists() and not (is_marked or is_empty):
        raise InputError(
            f"{directory} holds files that the demo did not write. Choose an empty or new directory with --out."
        )
    check_output_path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    marker.write_text(_MARKER_TEXT, "utf-8")


class _Demo:
    def __init__(self, shop: Shop, directory: Path, run_command: CommandRunner) -> None:
        self._shop = shop
        self._directory = directory
        self._run_command = run_command
        self._titles = shop.tables["products_later.csv"].set_index("id")["title"]
        self._training_graph = ("--nodes", directory / "products.csv", "--edges", directory / "bought_together.csv")
        self._new_products = (
            *("--nodes", directory / "products_later.csv"),
            *("--edges", directory / "bought_together_later.csv"),
            *("--only", directory / "new_products.csv"),
        )

    def show_classification(self) -> None:
        model_directory = self._directory / "model"
        predictions_path = self._directory / "predictions.csv"
        self._run_logged_command("train", *self._training_graph, "--label", "category", "--out", model_directory)
        print(f"\nA month later, {len(self._shop.new_categories)} products have arrived that the model has never seen.")
        self._run_logged_command("predict", model_directory, *self._new_products, "--out", predictions_path)

        predictions = pd.read_csv(predictions_path)
        predictions.insert(1, "title", predictions["id"].map(self._titles))
        print(f"\n{predictions.head().round(2).to_string(index=False)}")
        accuracy = (predictions["prediction"] == predictions["id"].map(self._shop.new_categories)).mean()
        print(f"\n{accuracy:.0%} of the new products got the category that the generator gave them.")

    def show_recommendations(self) -> None:
        print("\nThe same purchases also say what to offer beside each new product, and what to bundle it with.")
        model_directory = self._directory / "link-model"
        self._run_logged_command(
            "train", *self._training_graph, "--task", "link", "--ignore", "category", "--out", model_directory
        )
        for command, length_flag in (("recommend", "--top"), ("bundles", "--size")):
            output_path = self._directory / f"{command}.csv"
            self._run_logged_command(
                command, model_directory, *self._new_products, length_flag, "3", "--out", output_path
            )
            targets_by_product = pd.read_csv(output_path).groupby("id")["target"].agg(list)
            for product, targets in targets_by_product[targets_by_product.map(len) > 1].head(3).items():
                print(f"  {self._titles[product]}: {', '.join(self._titles[targets])}")

    def show_churn_forecast(self) -> None:
        database_path = self._directory / "shop.sqlite"
        with replace_file_atomically(database_path) as staging_path:
            write_sqlite(generate_orders(), staging_path)
        print(f"\n{database_path} has the shop's customers and orders. Who will order nothing in the next 90 days?")
        model_directory = self._directory / "churn"
        scores_path = self._directory / "churn.csv"
        label = ("--node-type", "customers", "--label-event", "orders", "--label-aggregate", "none", "--horizon", "90d")
        self._run_logged_command("train", "--database", database_path, *label, "--out", model_directory)
        self._run_logged_command("predict", model_directory, "--database", database_path, "--out", scores_path)
        print(f"\n{pd.read_csv(scores_path).head().round(2).to_string(index=False)}")

    def _run_logged_command(self, *arguments: str | Path) -> None:
        words = [str(argument) for argument in arguments]
        print(f"\n$ graphsage {shlex.join(words)}", flush=True)
        self._run_command(words)
