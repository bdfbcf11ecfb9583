"""Finding the items with the strongest effects, with fewer evaluations than items."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

_INITIAL_GROUP_DIVISOR = 4  # Leaves most of the budget for bisection.


class _ItemGroup(NamedTuple):
    items: Tensor
    effect: float

    @property
    def priority(self) -> float:
        """The effect, discounted for size, because the sum of many weak effects grows with the square root."""
        return abs(self.effect) / math.sqrt(len(self.items))


def find_strongest_effects(
    item_count: int, compute_effect: Callable[[Tensor], float], max_evaluations: int
) -> dict[int, float]:
    """Measure the effects of single items. If there are too many, bisect the strongest groups to find them.

    Args:
        item_count: The items are `range(item_count)`.
        compute_effect: Maps a tensor of items to the effect of removing them together.
        max_evaluations: The budget of calls to `compute_effect`. It is exceeded only to isolate a first item.

    Returns:
        The effect of each item that was measured alone.
    """
    if not item_count:
        return {}
    is_exhaustive = item_count <= max_evaluations
    group_count = item_count if is_exhaustive else max(1, max_evaluations // _INITIAL_GROUP_DIVISOR)
    groups = [_ItemGroup(items, compute_effect(items)) for items in torch.arange(item_count).tensor_split(group_count)]
    remaining_evaluations = max_evaluations - len(groups)

    while True:
        divisible = [index for index, group in enumerate(groups) if len(group.items) > 1]
        has_single_item = len(divisible) < len(groups)
        if not divisible or (has_single_item and remaining_evaluations <= 0):
            break
        strongest = groups.pop(max(divisible, key=lambda index: groups[index].priority))
        groups.extend(_ItemGroup(half, compute_effect(half)) for half in strongest.items.tensor_split(2))
        remaining_evaluations -= 2
    return {int(group.items): group.effect for group in groups if len(group.items) == 1}
