"""The values of formatted numbers and dates, and the notices for columns that are not used."""

import numpy as np
import pandas as pd
import pytest
from builders import fit_model, make_timed_shop

import graphsage as gs
from graphsage.data.parsing.timestamps import read_times
from graphsage.features.columns import concat_dense, encode_columns
from graphsage.features.encoders.numeric import choose_number_style, parse_number_column
from graphsage.features.type_inference import fit_encoder
from graphsage.io.reader import read_table

UNIX_SECONDS = 1_706_688_000  # 2024-01-31 08:00 UTC


def make_table(**columns):
    return read_table(pd.DataFrame({"id": range(len(next(iter(columns.values())))), **columns}), "node")


def make_column(values, **other_columns):
    return make_table(c=values, **other_columns).get_column("c")


def parse_numbers(column):
    return parse_number_column(column, choose_number_style(column)).to_pylist()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["-$33.10", "$1,333.59", "$-2", "+$4"], [-33.1, 1333.59, -2, 4]),
        (["(12.00)", "3.50", "(1,200.25)"], [-12, 3.5, -1200.25]),
        (["($12.00)", "$(3.00)", "$5.00"], [-12, -3, 5]),
        (["12.00-", "3.50"], [-12, 3.5]),
        (["USD 12.00", "USD -3.50", "-USD 1,000.00"], [12, -3.5, -1000]),
        (["7", "R$ 1.234,50", "-R$ 2,00"], [7, 1234.5, -2]),
        (["-1.234,50 €", "(3,00 €)", "12 €"], [-1234.5, -3, 12]),
        (["CHF 1\N{RIGHT SINGLE QUOTATION MARK}234.50", "CHF 2"], [1234.5, 2]),
        (["₹1,23,456.50", "₹12"], [123456.5, 12]),
        (["12.5°C", "\N{MINUS SIGN}3°C", "0 °C"], [12.5, -3, 0]),
        (["80km/h", "12.5 km/h"], [80, 12.5]),
        (["45 m²", "60.5m²"], [45, 60.5]),
        (["1 year", "2 years", "10 years"], [1, 2, 10]),
        (["-2.5%", "(1.5%)", "40%"], [-2.5, -1.5, 40]),
    ],
)
def test_signs_currencies_and_units_are_parsed(cells, expected):
    column = make_column(cells)
    assert fit_encoder(column, table_row_count=len(cells)).column_type == "number"
    assert parse_numbers(column) == expected


@pytest.mark.parametrize(
    ("template", "expected_type"),
    [("P{}", "category"), ("A-{}", "category"), ("{}a", "category"), ("({},7)", "vector")],
)
def test_codes_and_tuples_are_not_numbers(template, expected_type):
    column = make_column([template.format(index % 15) for index in range(60)])
    assert fit_encoder(column, table_row_count=len(column)).column_type == expected_type


@pytest.mark.parametrize("templates", [("{} kg", "{} g"), ("${}", "€{}"), ("{}°C", "{}°F")])
def test_mixed_units_are_refused(templates):
    column = make_column([templates[index % 2].format(index) for index in range(40)])
    with pytest.raises(gs.InputError, match=r"is not a number in the column's unit.*`column_type='c=category'`"):
        fit_encoder(column, table_row_count=len(column))


@pytest.mark.parametrize(
    ("cells", "prices", "expected"),
    [
        (["1.821", "950"], ["1.393,34", "550,61"], [1821, 950]),
        (["1.821 kg", "950 kg"], ["3,5 €", "2 €"], [1821, 950]),
        (["1,821", "950"], ["1.393,34", "550,61"], [1.821, 950]),
        (["1,821", "950"], ["1,393.34", "550.61"], [1821, 950]),
        (["1.821", "950"], ["1393.34", "550.61"], [1.821, 950]),
        (["1.821", "950"], ["Paris, Texas", "Rome"], [1.821, 950]),
        (["1.821", "0.25"], ["1.393,34", "550,61"], [1.821, 0.25]),
    ],
)
def test_other_columns_decide_an_ambiguous_separator(cells, prices, expected):
    assert parse_numbers(make_column(cells, price=prices)) == expected


def test_ambiguous_separator_is_refused_if_other_columns_disagree():
    with pytest.raises(gs.InputError, match=r"'1\.821' may have a decimal point or a thousands point"):
        parse_numbers(make_column(["1.821", "950"], price=["1,5", "2"], size=["1.5", "2"]))


def test_german_and_plain_tables_have_equal_features_with_either_as_training_data():
    plain = make_table(quantity=["1821", "3358", "95"], stock=["1000", "7", "2500"], price=["1393.34", "5.5", "2"])
    german = make_table(
        quantity=["1.821", "3.358", "95"], stock=["1.000", "7", "2.500"], price=["1.393,34", "5,5", "2"]
    )
    for training_table in (plain, german):
        encoders = [fit_encoder(training_table.get_column(name)) for name in ("quantity", "stock")]
        expected = concat_dense(encode_columns(encoders, plain))
        np.testing.assert_array_equal(concat_dense(encode_columns(encoders, german)), expected)
    # The stored format applies where no other column shows it.
    np.testing.assert_array_equal(encoders[0].encode(make_column(["1.821"])), expected[:1, :1])


@pytest.mark.parametrize(
    "cell",
    [
        "2024-01-31 10:00:00 UTC+02:00",
        "2024-01-31T10:00:00+02:00",
        "2024-01-31T10:00:00+02:00[Europe/Athens]",
        "2024-01-31 10:00:00 +0200 EET",
        "2024-01-31 10:00 GMT+2",
        "2024-01-31 13:30 UTC+5:30",
        "2024-01-31 08:00:00 UTC",
        "2024-01-31 03:00:00 EST",
        "Wed Jan 31 2024 10:00:00 GMT+0200",
        "Wed Jan 31 2024 10:00:00 GMT+0200 (Eastern European Standard Time)",
        "Wed, 31 Jan 2024 00:00:00 -0800",
        "1/30/2024 11:00 PM GMT-9",
        "31.01.24 09:00 CET",
        "31-Jan-24 08:00",
    ],
)
def test_time_zone_gives_the_right_instant(cell):
    assert read_times(make_column([cell])).tolist() == [UNIX_SECONDS]


@pytest.mark.parametrize("zone", ["IST", "CST", "Mars", "Europe/Berlin", "GMT+25"])
def test_ambiguous_or_unknown_time_zone_is_refused(zone):
    with pytest.raises(gs.InputError, match=r"is not a date.*\+02:00"):
        read_times(make_column([f"2024-01-31 10:00:00 {zone}"]))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["31-01-24", "01-02-24"], ["2024-01-31", "2024-02-01"]),
        (["01/31/24", "02/01/99"], ["2024-01-31", "1999-02-01"]),
        (["15/03/55", "01/02/04"], ["1955-03-15", "2004-02-01"]),
        (["13/01/2024", "2024/01/02 1:00 PM"], ["2024-01-13", "2024-01-02T13"]),
    ],
)
def test_order_of_day_month_and_year_is_that_of_the_column(cells, expected):
    np.testing.assert_array_equal(read_times(make_column(cells)), np.array(expected, "datetime64[s]").astype(float))


@pytest.mark.parametrize("cells", [["24-01-31", "24-02-01"], ["24-01-31"], ["24/01/05", "24/01/20"], ["99-01-31"]])
def test_two_digit_year_that_may_come_first_is_refused(cells):
    with pytest.raises(gs.InputError, match=r"row 1: .* may have the year first or last"):
        read_times(make_column(cells))


@pytest.mark.parametrize("units", [(1, 1, 1000), (1, 1000, 1000), (1, 1000), (10**6, 1, 10**9)])
def test_unix_times_in_mixed_units_are_each_read_in_their_own(units):
    times = read_times(make_column([(UNIX_SECONDS + index) * unit for index, unit in enumerate(units)]))
    np.testing.assert_allclose(times - UNIX_SECONDS, range(len(units)), atol=1e-3)


def test_milliseconds_that_start_at_the_epoch_keep_one_unit():
    milliseconds = np.linspace(0, 1e12, 1001)
    np.testing.assert_array_equal(read_times(make_column(milliseconds)), milliseconds / 1000)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"task": "link", "label": None}])
def test_blank_weight_of_a_timed_model_is_a_missing_value_in_training_and_prediction(options):
    nodes, edges = make_timed_shop()
    edges = edges.assign(w=edges["w"].mask(edges.index == 0))
    model = fit_model(nodes, edges, weight="w", time="t", epochs=1, **options)
    assert len(model.embed(gs.Graph.from_tables(nodes, edges))) == len(nodes)


def test_blank_weight_of_an_untimed_model_is_refused_in_training_and_prediction():
    nodes, edges = make_timed_shop()
    incomplete_edges = edges.assign(w=edges["w"].mask(edges.index == 0))
    with pytest.raises(gs.InputError, match="an empty cell is not a weight"):
        fit_model(nodes, incomplete_edges, weight="w", epochs=1)
    with pytest.raises(gs.InputError, match="an empty cell is not a weight"):
        fit_model(nodes, edges, weight="w", epochs=1).predict(gs.Graph.from_tables(nodes, incomplete_edges))


@pytest.mark.slow
def test_format_of_weights_is_stored_in_the_model(tmp_path):
    nodes, edges = make_timed_shop()
    fit_model(nodes, edges.assign(w=[f"{w} €".replace(".", ",") for w in edges["w"]]), weight="w", epochs=1).save(
        tmp_path / "model"
    )
    model = gs.load(tmp_path / "model")
    is_heavy = edges.index % 2 == 0
    actual = model.embed(gs.Graph.from_tables(nodes, edges.assign(w=np.where(is_heavy, "1.250 €", "500 €"))))
    expected = model.embed(gs.Graph.from_tables(nodes, edges.assign(w=np.where(is_heavy, 1250, 500))))
    pd.testing.assert_frame_equal(actual, expected)


def test_quiet_training_names_every_column_that_it_leaves_out(shop, capsys):
    nodes, edges = shop
    constants = {f"constant{index}": 1 for index in range(50)}
    nodes = nodes.assign(sku=nodes["id"] + "x", blank=None, **constants)
    fit_model(nodes, edges.assign(channel="web"), epochs=1)
    log = capsys.readouterr().err
    assert [name for name in ("sku", "blank", "channel", *constants) if repr(name) not in log] == []
    assert "'price'" not in log
