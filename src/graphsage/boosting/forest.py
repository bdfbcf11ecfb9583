"""A sum of decision trees, as plain arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from graphsage.kernels.cpu.jit import ParallelKernel
from graphsage.kernels.cpu.partition import partition_range
from graphsage.kernels.cpu.threading import choose_thread_count

LEAF_COUNT = 16
SPLIT_COUNT = LEAF_COUNT - 1

_BLOCK_ROWS = 64  # These rows stay in the cache while every tree is applied to them.
_WORK_PER_TREE = 8


@dataclass(frozen=True, eq=False)
class Forest:
    """Trees of at most `LEAF_COUNT` leaves, whose values are added. Split 0 is the root of each.

    Attributes:
        features: The int32 column that each split reads, `[trees, SPLIT_COUNT]`.
        thresholds: A float32 value above the split's threshold goes to the second child.
        missing_sides: The int8 index of the child that NaN goes to.
        children: int8 `[trees, SPLIT_COUNT, 2]`: the index of a later split, or `~index` of a leaf.
        leaf_values: float32 `[trees, LEAF_COUNT, outputs]`.
    """

    features: np.ndarray
    thresholds: np.ndarray
    missing_sides: np.ndarray
    children: np.ndarray
    leaf_values: np.ndarray

    @classmethod
    def from_constant(cls, outputs: np.ndarray) -> Self:
        """Return one tree that gives `outputs` for every input."""
        leaf_values = np.zeros((1, LEAF_COUNT, len(outputs)), np.float32)
        leaf_values[0, 0] = outputs
        return cls(
            features=np.zeros((1, SPLIT_COUNT), np.int32),
            thresholds=np.zeros((1, SPLIT_COUNT), np.float32),
            missing_sides=np.zeros((1, SPLIT_COUNT), np.int8),
            children=np.full((1, SPLIT_COUNT, 2), ~0, np.int8),
            leaf_values=leaf_values,
        )

    @classmethod
    def concatenate(cls, forests: Sequence[Self]) -> Self:
        """Return the forest whose outputs are the sum of those of `forests`."""
        return cls(*(np.concatenate([getattr(forest, field.name) for forest in forests]) for field in fields(cls)))

    def __len__(self) -> int:
        return len(self.features)

    @property
    def num_outputs(self) -> int:
        return int(self.leaf_values.shape[2])

    def scale_outputs(self, factor: float) -> "Forest":
        """Return a copy whose outputs are multiplied by `factor`."""
        leaf_values = self.leaf_values * np.float32(factor)
        return Forest(self.features, self.thresholds, self.missing_sides, self.children, leaf_values)

    def validate_arrays(self, *, feature_count: int, num_outputs: int) -> None:
        """Raise ValueError unless every path ends in a finite leaf, and reads only `feature_count` columns."""
        template = Forest.from_constant(np.zeros(num_outputs))
        for field in fields(self):
            actual = getattr(self, field.name)
            expected = getattr(template, field.name)
            expected_shape = (self.features.size // SPLIT_COUNT, *expected.shape[1:])
            if actual.dtype != expected.dtype or actual.shape != expected_shape:
                raise ValueError(f"the {field.name} of its trees have the wrong shape or type")
        is_later_split = (self.children > np.arange(SPLIT_COUNT)[:, None]) & (self.children < SPLIT_COUNT)
        is_leaf = (self.children < 0) & (self.children >= -LEAF_COUNT)
        is_valid = (is_later_split | is_leaf).all(2) & np.isin(self.missing_sides, (0, 1))
        is_valid &= (self.features >= 0) & (self.features < feature_count)
        if not is_valid.all() or not np.isfinite(self.leaf_values).all():
            raise ValueError("its trees have an invalid split or leaf")

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return the float32 outputs `[len(x), num_outputs]` for float32 inputs. No row depends on the others."""
        outputs = np.zeros((len(x), self.num_outputs), np.float32)
        self.add_outputs(x, outputs, num_threads=choose_thread_count(len(x) * len(self) * _WORK_PER_TREE))
        return outputs

    def add_outputs(self, x: np.ndarray, outputs: np.ndarray, *, num_threads: int = 1) -> None:
        """Add the result of `predict` to `outputs`, in place."""
        arrays = (getattr(self, field.name) for field in fields(self))
        _add_outputs_kernel(num_threads, np.asarray(x), *arrays, outputs)


@ParallelKernel
def _add_outputs_kernel(
    thread_id: int,
    num_threads: int,
    x: np.ndarray,
    features: np.ndarray,
    thresholds: np.ndarray,
    missing_sides: np.ndarray,
    children: np.ndarray,
    leaf_values: np.ndarray,
    outputs: np.ndarray,
) -> None:
    start, stop = partition_range(len(x), thread_id, num_threads)
    for block_start in range(start, stop, _BLOCK_ROWS):
        for tree in range(len(features)):
            for row in range(block_start, min(block_start + _BLOCK_ROWS, stop)):
                node = 0
                while node >= 0:
                    value = x[row, features[tree, node]]
                    side = missing_sides[tree, node] if np.isnan(value) else np.int8(value > thresholds[tree, node])
                    node = children[tree, node, side]
                for output in range(outputs.shape[1]):
                    outputs[row, output] += leaf_values[tree, ~node, output]
