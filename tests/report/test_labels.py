"""Long names stay distinct when they are shortened."""

import html
import re

import pytest
from builders import fit_model, make_shop

from graphsage.report.labels import MAX_LABEL_LENGTH, shorten_labels

PREFIX = "Home and living > Indoor and outdoor equipment > Seasonal range > "
SUFFIX = " > Accessories and spare parts > All other items that are not listed elsewhere"


@pytest.mark.parametrize(
    "names",
    [
        [PREFIX + "a", PREFIX + "b", "short"],
        [f"{PREFIX}{word}{SUFFIX}" for word in ("garden", "kitchen", "toys")],
        [f"{PREFIX}{first}{SUFFIX}{second}{SUFFIX}" for first in "ab" for second in "cd"],
        ["two\nlines", "two lines"],
    ],
)
def test_distinct_names_stay_distinct_and_equal_ones_equal(names):
    labels = shorten_labels(names * 2)
    assert len(set(labels)) == len(names)
    assert labels[: len(names)] == labels[len(names) :]
    assert max(map(len, labels)) <= MAX_LABEL_LENGTH


@pytest.mark.slow
def test_every_part_of_the_report_shows_where_long_class_names_differ(tmp_path):
    nodes, edges = make_shop(300)
    nodes["category"] = PREFIX + nodes["category"] + SUFFIX
    fit_model(nodes, edges, epochs=1, layers=1).save(tmp_path / "model")
    report = html.unescape((tmp_path / "model" / "report.html").read_text())
    report = re.sub(' title="[^"]*"', "", report)
    for section_id, end_tag in (("confusion", "table"), ("class_f1", "section"), ("embedding_map", "section")):
        section = re.search(f'id="{section_id}".*?</{end_tag}>', report, re.DOTALL)[0]
        assert all(word in section for word in ("garden", "kitchen", "toys")), section_id
    mistakes = re.search('id="mistakes".*?</table>', report, re.DOTALL)[0]
    rows = re.findall("<td>(.*?)</td><td>(.*?)</td>", mistakes)
    assert rows
    assert all(label != prediction for label, prediction in rows)
