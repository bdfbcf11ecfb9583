"""The search for the strongest effects."""

from graphsage.explain.occlusion import find_strongest_effects


def test_one_item_among_thousands_is_found_within_the_budget():
    evaluated_groups = []

    def compute_effect(items):
        evaluated_groups.append(items)
        return float((items == 3210).any())

    effects = find_strongest_effects(5000, compute_effect, max_evaluations=48)
    assert max(effects, key=effects.get) == 3210
    assert len(evaluated_groups) <= 50


def test_few_items_are_all_measured():
    assert find_strongest_effects(3, lambda items: float(items.sum()), max_evaluations=16) == {0: 0, 1: 1, 2: 2}
    assert find_strongest_effects(0, lambda items: float(items.sum()), max_evaluations=16) == {}
