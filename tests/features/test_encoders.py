"""Column type inference and the column encoders."""

import numpy as np
import pandas as pd
import pytest

import graphsage as gs
from graphsage.features.columns import concat_dense, encode_columns, to_dense_array
from graphsage.features.type_inference import SkippedColumn, fit_encoder
from graphsage.graph.features import to_dense
from graphsage.io.reader import read_table

ROW_COUNT = 40
DATES = pd.date_range("2024-01-01", periods=ROW_COUNT, freq="9D")
PRICES = [1234.5, 3.25, 7, *range(10, 7 + ROW_COUNT)]


def make_column(values):
    return read_table(pd.DataFrame({"id": range(len(values)), "c": values}), "node").get_column("c")


def fit_values(values):
    return fit_encoder(make_column(values), table_row_count=len(values))


def encode_values(encoder, values):
    features = to_dense_array(encoder.encode(make_column(values)))
    assert features.shape == (len(values), encoder.width)
    assert features.dtype == np.float32
    assert np.isfinite(features).all()
    return features


def fit_and_encode(values):
    return encode_values(fit_values(values), values)


def repeat_values(*values):
    return list(values) * (ROW_COUNT // len(values))


TYPED_COLUMNS = [
    (repeat_values(1.5, 2, None, np.inf), "number"),
    (repeat_values("1", "2.5", "NA", "\\N"), "number"),
    ([str(index * index) for index in range(ROW_COUNT)], "number"),
    (np.arange(ROW_COUNT) + 1e12, "number"),
    (repeat_values("$1,200.50", "$3"), "number"),
    (repeat_values(True, False, None, True), "boolean"),
    (repeat_values("Yes", "no", "", "TRUE"), "boolean"),
    (repeat_values("NA", "EU", "Home & Garden", "AS"), "category"),
    (repeat_values("02134", "10001"), "category"),
    (pd.Categorical(repeat_values(3, 7)), "category"),
    (pd.cut(range(ROW_COUNT), 3), "category"),
    (pd.period_range("2020", periods=ROW_COUNT, freq="M"), "date"),
    (DATES, "date"),
    (DATES.strftime("%d %b %Y"), "date"),
    (repeat_values([0.5, 1], [2.0, 3], None, [1.0, np.nan]), "vector"),
    (repeat_values("[0.5, 1e-3]", "[2 3]"), "vector"),
    (repeat_values("a|b", "b", "", "c d|a"), "tags"),
    (repeat_values(["a", "b"], []), "tags"),
    (repeat_values("['a', 'b']", "[]"), "tags"),
    (repeat_values([1, 5, 9], [5]), "tags"),
    ([f"red mug number {index}" for index in range(ROW_COUNT)], "text"),
    ([f"红色的大杯子{index}号很好用" for index in range(ROW_COUNT)], "text"),
]


@pytest.mark.parametrize(("values", "expected_type"), TYPED_COLUMNS)
def test_column_type_is_inferred_and_each_row_is_encoded_independently(values, expected_type):
    encoder = fit_values(values)
    assert encoder.column_type == expected_type
    features = encode_values(encoder, values)
    assert len(np.unique(features, axis=0)) > 1
    np.testing.assert_array_equal(encode_values(encoder, values[1:2]), features[1:2])
    np.testing.assert_array_equal(encode_values(encoder, [None]), encode_values(encoder, [""]))


@pytest.mark.parametrize(
    ("values", "expected_reason"),
    [
        ([f"sku-{index}" for index in range(ROW_COUNT)], "only another id"),
        (np.arange(ROW_COUNT)[::-1] + 100, "only another id"),
        (repeat_values("x"), "the same in every row"),
        (repeat_values(None), "empty"),
        (repeat_values({"a": 1}, {"a": 2}), "nested values"),
    ],
)
def test_unusable_column_is_skipped(values, expected_reason):
    assert fit_values(values) == SkippedColumn(expected_reason)


@pytest.mark.parametrize(
    "values",
    [
        np.exp(np.linspace(0, 30, ROW_COUNT)),
        1e15 + np.arange(ROW_COUNT) * 3.0,
        10**18 + np.arange(ROW_COUNT) * 3,
        np.linspace(0, 1e-20, ROW_COUNT),
        np.append(np.linspace(0, 1, ROW_COUNT - 1), 1e300),
    ],
)
def test_numbers_of_any_magnitude_stay_distinct_and_bounded(values):
    features = fit_and_encode(values)[:, 0]
    assert (np.diff(features) > 0).all()
    assert np.abs(features).max() < 7


def test_missing_value_sets_the_indicator_and_outlier_is_clipped():
    encoder = fit_values(repeat_values(1.0, 2.0, 3.0, None))
    assert encode_values(encoder, [2.0, None, -1e308]).tolist() == [[0, 0], [0, 1], [-50, 0]]


@pytest.mark.parametrize(
    "format_price",
    [
        str,
        "{:e}".format,
        "{:,}".format,
        "{} kg".format,
        lambda price: f"{price:.2f}".replace(".", ","),
        lambda price: f"{price:,.2f}".translate(str.maketrans(",.", ".,")),
        lambda price: f"{price:,.2f}".translate(str.maketrans(",.", "\xa0,")),
    ],
)
def test_number_format_does_not_change_the_features(format_price):
    formatted_prices = [format_price(price) for price in PRICES]
    np.testing.assert_array_equal(fit_and_encode(formatted_prices), fit_and_encode(PRICES))


@pytest.mark.parametrize(
    "date_format", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y"]
)
def test_date_format_does_not_change_the_features(date_format):
    expected = fit_and_encode(DATES)
    formatted_dates = DATES.strftime(date_format)
    np.testing.assert_array_equal(encode_values(fit_values(DATES), formatted_dates), expected)
    # The second date, 10/01, is ambiguous without the day order from training.
    np.testing.assert_array_equal(encode_values(fit_values(formatted_dates), formatted_dates[1:2]), expected[1:2])


def test_equal_instants_in_different_time_zones_have_equal_features():
    timestamps = ["2024-03-01T12:00:00+02:00", "2024-03-01 10:00", "2024-03-01T10:00:00Z"]
    assert len(np.unique(encode_values(fit_values(DATES), timestamps), axis=0)) == 1


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (repeat_values("01/02/2024", "03/04/2024"), "row 1: '01/02/2024' may have the day or the month first"),
        (repeat_values("13/02/2024", "02/13/2024"), "row 2: .* has the month first"),
        (repeat_values("1,234", "5"), "row 1: '1,234' may have a decimal comma"),
        ([*map(str, PRICES), "about 5"], "row 41: 'about 5' is not a number"),
        ([*DATES.astype(str), "2024-02-30"], "row 41: '2024-02-30' is not a date"),
        ([*repeat_values([1.0, 2.0]), [1.0]], "row 41: .* has 1 value"),
    ],
)
def test_ambiguous_or_invalid_cell_is_reported_with_its_row(values, message):
    with pytest.raises(gs.InputError, match=f"column 'c', {message}"):
        fit_values(values)


def test_categories_match_across_dtypes_and_letter_case():
    encoder = fit_values(repeat_values("7", "x", "NA", "Red"))
    assert encode_values(encoder, [7, 8]).sum(1).tolist() == [1, 0]
    assert encode_values(encoder, [7.0, np.nan]).sum(1).tolist() == [1, 0]
    assert encode_values(encoder, ["NA", " RED ", "unseen"]).sum(1).tolist() == [1, 1, 0]


def test_decimal_mark_from_training_applies_to_later_values():
    encoder = fit_values(repeat_values("1,5", "2000,25"))
    np.testing.assert_array_equal(encode_values(encoder, ["1,250", "1.250"]), encode_values(encoder, [1.25, 1250]))


def test_boolean_encoder_accepts_words_and_digits():
    encoder = fit_values(repeat_values(True, False))
    assert encode_values(encoder, ["TRUE", "0", "1", "no"])[:, 0].tolist() == [1, 0, 1, 0]


def test_number_encoder_rejects_text_and_names_the_option():
    with pytest.raises(gs.InputError, match=r"row 2: 'cheap' is not a number.*`column_type='c=category'`"):
        encode_values(fit_values(PRICES), ["1", "cheap"])


def test_text_ignores_case_punctuation_and_unicode_normalization_form():
    encoder = fit_values([f"café mug size {index % 7} in red or blue" for index in range(ROW_COUNT)])
    texts = ["Café, RED mug!", "mug\xa0red cafe\u0301 unseen", "blue mug", "unseen"]
    original, equivalent, different, unseen = encode_values(encoder, texts)
    np.testing.assert_array_equal(original, equivalent)
    assert (original != different).any()
    assert not unseen.any()


@pytest.mark.parametrize("row_count", [0, 1, ROW_COUNT])
@pytest.mark.parametrize("format_value", [float, str, lambda value: str(value).replace(".", ",")])
def test_batched_encoding_equals_encoding_each_column(format_value, row_count):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({f"c{power}": (rng.normal(size=ROW_COUNT) ** power).round(2) for power in range(1, 7)})
    frame["c3"] = frame["c3"].mask(frame.index < 35, 0)
    encoders = [fit_encoder(column, column_type="number") for column in read_table(frame, "")]

    frame.loc[0, "c2"] = np.inf
    frame.loc[5, "c4"] = np.nan
    table = read_table(frame.map(format_value, na_action="ignore"), "").slice_rows(slice(0, row_count))
    expected = np.hstack([encoder.encode(table.get_column(encoder.column)) for encoder in encoders])
    np.testing.assert_array_equal(concat_dense(encode_columns(encoders, table)), expected)


@pytest.mark.slow
def test_encoders_give_the_same_features_after_saving_and_loading(tmp_path):
    columns = {f"c{index}": values for index, (values, _) in enumerate(TYPED_COLUMNS)}
    nodes = pd.DataFrame({"id": range(ROW_COUNT), "label": repeat_values("a", "b"), **columns})
    edges = pd.DataFrame({"src": range(ROW_COUNT - 1), "dst": range(1, ROW_COUNT)})
    graph = gs.Graph.from_tables(nodes, edges)
    model = gs.fit(graph, label="label", epochs=1, quiet=True)
    model.save(tmp_path / "model")

    expected = to_dense(model.encode(graph).node_features)
    actual = to_dense(gs.load(tmp_path / "model").encode(graph).node_features)
    np.testing.assert_array_equal(actual, expected)
