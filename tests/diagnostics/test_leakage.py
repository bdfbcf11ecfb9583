"""Detection of columns that leak the label."""

from builders import fit_model, get_state, make_shop


def test_weakly_predictive_columns_are_not_reported(shop_model):
    assert get_state(shop_model).diagnostics["leaking_columns"] == []


def test_column_that_equals_the_label_is_reported(capsys):
    nodes, edges = make_shop(400)
    model = fit_model(nodes.assign(shelf=nodes.index % 3), edges, epochs=1)
    assert get_state(model).diagnostics["leaking_columns"] == ["shelf"]
    assert "'shelf' alone gives the label away" in capsys.readouterr().err
