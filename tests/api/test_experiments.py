"""The epoch callback, config files, recorded options and comparisons of fitted models."""

import json

import numpy as np
import pytest
import torch
from builders import fit_model, get_state, has_same_weights, make_payments

import graphsage as gs

SMALL = {"hidden": 16, "layers": 2, "aggr": "mean"}


def test_the_callback_receives_every_epoch_and_changes_nothing(shop):
    reports = []

    def record_report(report):
        torch.rand(1)
        reports.append(report)

    model = fit_model(*shop, callback=record_report)
    assert has_same_weights(model, fit_model(*shop))
    by_network = [[report for report in reports if report.network == index] for index in range(2)]
    for network_reports in by_network:
        assert [report.epoch for report in network_reports] == list(range(1, 11))
    assert by_network[0][0].description != by_network[1][0].description
    last = get_state(model).history.records[-1]
    expected = {"train_loss": last.train_loss, "val_loss": last.val_loss, "val_error": last.val_error}
    assert expected in [report.metrics for report in reports]
    with pytest.raises(gs.InputError, match="`callback` must be a function"):
        fit_model(*shop, callback=reports)


@pytest.mark.parametrize("options", [{"label": "category", "ignore": "brand", "fanout": [3, 3]}, {"task": "link"}])
def test_recorded_options_reproduce_a_model(shop, tmp_path, options):
    model = gs.fit(gs.Graph.from_tables(*shop, directed=True), epochs=3, seed=5, lr=1e-5, quiet=True, **options)
    model.save(tmp_path / "model")
    recorded = gs.load(tmp_path / "model").options
    assert recorded == model.options
    assert recorded["directed"] is True
    graph = gs.Graph.from_tables(*shop)
    assert has_same_weights(model, gs.fit(graph, config=tmp_path / "model" / "options.toml", quiet=True))


def test_a_keyword_overrides_the_config_file(shop, tmp_path):
    path = tmp_path / "run.toml"
    path.write_text('label = "category"\nepochs = 1\nweight-decay = 0.1\nseed = 3\n')
    model = gs.fit(gs.Graph.from_tables(*shop), config=path, seed=4)
    assert model.options == {"label": "category", "epochs": 1, "weight_decay": 0.1, "seed": 4}


def test_the_command_reads_a_config_file(run_cli, shop_arguments, tmp_path):
    path = tmp_path / "run.toml"
    path.write_text(
        f"nodes = '{shop_arguments[1]}'\nedges = '{shop_arguments[3]}'\n"
        'label = "category"\nepochs = 9\nfanout = [3, 2]\nresidual = true\ndirected = true\ninductive = false\n'
        'column_type = { brand = "text" }\n'
    )
    assert run_cli("train", "--config", path, "--epochs", 2, "--out", tmp_path / "first")[0] == 0
    first = gs.load(tmp_path / "first")
    assert first.options == {
        "label": "category",
        "column_type": ["brand=text"],
        "directed": True,
        "fanout": [3, 2],
        "epochs": 2,
        "residual": "on",
        "seed": 0,
    }
    recorded_path = tmp_path / "first" / "options.toml"
    assert run_cli("train", *shop_arguments, "--config", recorded_path, "--out", tmp_path / "second")[0] == 0
    assert has_same_weights(first, gs.load(tmp_path / "second"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch = 3", "Did you mean 'epochs'?"),
        ("epochs = 2.5", "--epochs"),
        ("label = ['a', 'b']", "takes one value"),
        ("label = category", "not valid TOML"),
    ],
)
def test_a_bad_config_file_is_refused(run_cli, shop_arguments, tmp_path, text, message):
    (tmp_path / "run.toml").write_text(text)
    status, _, log = run_cli("train", *shop_arguments, "--config", tmp_path / "run.toml", "--out", tmp_path / "model")
    assert status == 2
    assert message in log


def test_fitted_models_are_compared_on_the_same_examples(shop, shop_model):
    graph = gs.Graph.from_tables(*shop)
    untrained = fit_model(*shop, lr=1e-9, epochs=1, **SMALL)
    models = {"trained": shop_model, "same": shop_model, "untrained": untrained}
    table = gs.compare_fitted(models, graph, metric="log_loss").set_index("model")
    expected = [model.metrics["test"]["log_loss"] for model in models.values()]
    np.testing.assert_allclose(table["log_loss"], expected, atol=1e-5)
    assert table.loc["same", ["difference", "low", "high"]].tolist() == [0, 0, 0]
    assert 0 < table.loc["untrained", "low"] < expected[2] - expected[0] < table.loc["untrained", "high"]


def test_a_comparison_leaves_out_what_any_model_learned_from(shop, shop_model, capsys):
    graph = gs.Graph.from_tables(*shop)
    other = fit_model(*shop, seed=1, epochs=1, **SMALL)
    test_ids = [set(model.split.query("split == 'test'")["id"]) for model in (shop_model, other)]
    assert gs.compare_fitted([shop_model, other], graph)["examples"][0] == len(set.intersection(*test_ids))
    assert "different splits" in capsys.readouterr().err
    with pytest.raises(gs.InputError, match="another label"):
        gs.compare_fitted([shop_model, fit_model(*shop, label="brand", epochs=1, **SMALL)], graph)


@pytest.mark.slow
def test_the_command_compares_models_of_an_edge_label(run_cli, tmp_path):
    make_payments(400).to_csv(tmp_path / "edges.csv", index=False)
    graph = gs.Graph.from_tables(None, tmp_path / "edges.csv", time="time", edge_feature="amount")
    models = [gs.fit(graph, label="fraud", epochs=epochs, quiet=True) for epochs in (1, 4)]
    for index, model in enumerate(models):
        model.save(tmp_path / str(index))
    arguments = ["--against", tmp_path / "1", "--edges", tmp_path / "edges.csv", "--metric", "log_loss", "--json"]
    status, output, log = run_cli("evaluate", tmp_path / "0", *arguments)
    assert status == 0, log
    expected = [model.metrics["test"]["log_loss"] for model in models]
    assert [row["log_loss"] for row in json.loads(output)] == pytest.approx(expected, abs=1e-4)
