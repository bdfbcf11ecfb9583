"""A synthetic shop. A product's own columns predict its category weakly, and its neighbors predict it well."""

from typing import NamedTuple

import numpy as np
import pandas as pd

_NOUNS_BY_CATEGORY = {
    "Camping": "tent lantern stove hammock flask tarp",
    "Garden": "trowel hose planter shears rake trellis",
    "Kitchen": "whisk skillet kettle grater ladle colander",
    "Office": "stapler notebook binder marker lamp envelope",
    "Pets": "leash collar kennel aquarium perch feeder",
    "Toys": "puzzle kite blocks doll marbles yo-yo",
}
_GENERIC_NOUNS = ("set", "kit", "box", "bag", "holder", "cover", "stand", "mat")
_ADJECTIVES = ("small", "large", "folding", "classic", "sturdy", "light", "deluxe", "basic")
_COLORS = ("red", "green", "blue", "black", "white")
_TAGS = ("outdoor", "indoor", "gift", "eco", "sale")

_SPECIFIC_NOUN_PROBABILITY = 0.4
_MISSING_PRICE_PROBABILITY = 0.03
_SAME_CATEGORY_PROBABILITY = 0.7
_TRIANGLE_PROBABILITY = 0.4
_PAIRS_PER_PRODUCT = 4
_TRAINING_DAYS = 1000
_LATER_DAYS = 30


class Shop(NamedTuple):
    """The tables by file name, and the true category of each new product by id."""

    tables: dict[str, pd.DataFrame]
    new_categories: dict[str, str]


def generate_shop(product_count: int = 3000) -> Shop:
    """Generate `product_count` labeled products, and a fifteenth as many that arrive later without a label."""
    rng = np.random.default_rng(0)
    categories = rng.integers(len(_NOUNS_BY_CATEGORY), size=product_count + product_count // 15)
    products = _generate_products(rng, categories, product_count)
    sources, targets = _generate_pairs(rng, categories, _PAIRS_PER_PRODUCT * product_count)
    ids = products["id"].to_numpy()
    pairs = pd.DataFrame({"source": ids[sources], "target": ids[targets]})
    new_products = products[product_count:]
    tables = {
        "products.csv": products[:product_count],
        "bought_together.csv": pairs[np.maximum(sources, targets) < product_count],
        "products_later.csv": products.assign(category=products["category"].where(products.index < product_count)),
        "bought_together_later.csv": pairs,
        "new_products.csv": new_products[["id"]],
    }
    return Shop(tables, dict(zip(new_products["id"], new_products["category"], strict=True)))


def _generate_products(rng: np.random.Generator, categories: np.ndarray, labeled_count: int) -> pd.DataFrame:
    count = len(categories)
    category_names = np.array(list(_NOUNS_BY_CATEGORY))[categories]
    nouns = [
        rng.choice(_NOUNS_BY_CATEGORY[name].split() if rng.random() < _SPECIFIC_NOUN_PROBABILITY else _GENERIC_NOUNS)
        for name in category_names
    ]
    training_days = rng.integers(_TRAINING_DAYS, size=labeled_count)
    later_days = _TRAINING_DAYS + rng.integers(_LATER_DAYS, size=count - labeled_count)
    launch_days = np.sort(np.append(training_days, later_days))
    titles = [f"{rng.choice(_ADJECTIVES)} {rng.choice(_COLORS)} {noun}" for noun in nouns]
    # Each category is sold by 8 of the 12 brands.
    brand_indices = (2 * categories + rng.integers(8, size=count)) % 12
    is_price_missing = rng.random(count) < _MISSING_PRICE_PROBABILITY
    prices = rng.lognormal(2.5 + 0.1 * categories, 1).round(2)
    return pd.DataFrame(
        {
            "id": [f"P{index:04d}" for index in range(count)],
            "title": titles,
            "brand": [f"Brand {chr(ord('A') + index)}" for index in brand_indices],
            "price": np.where(is_price_missing, np.nan, prices),
            "tags": ["|".join(rng.choice(_TAGS, rng.integers(3), replace=False)) for _ in range(count)],
            "launched": (np.datetime64("2022-01-01") + launch_days).astype(str),
            "in_stock": rng.random(count) < 0.9,
            "category": category_names,
        }
    )


def _generate_pairs(rng: np.random.Generator, categories: np.ndarray, pair_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the product indices of pairs bought together, without self-loops."""
    sources, targets = rng.integers(len(categories), size=(2, pair_count))
    for category in range(len(_NOUNS_BY_CATEGORY)):
        is_rewired = (categories[sources] == category) & (rng.random(pair_count) < _SAME_CATEGORY_PROBABILITY)
        targets[is_rewired] = rng.choice(np.flatnonzero(categories == category), is_rewired.sum())

    # Two products that were bought with the same third one are often bought together too.
    order = sources.argsort()
    positions = np.flatnonzero(rng.random(pair_count - 1) < _TRIANGLE_PROBABILITY)
    positions = positions[sources[order[positions]] == sources[order[positions + 1]]]
    sources = np.append(sources, targets[order[positions]])
    targets = np.append(targets, targets[order[positions + 1]])
    is_distinct = sources != targets
    return sources[is_distinct], targets[is_distinct]
