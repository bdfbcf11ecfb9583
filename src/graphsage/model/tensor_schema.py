"""The schema of the vectors that `weights.safetensors` holds beside the network and the trees."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from graphsage.errors import format_examples

_FLOAT_DTYPES = (torch.float32, torch.float64)


class _VectorSpec(NamedTuple):
    """`length` is "rows" for that of the group's first vector, "one", or "any"."""

    dtypes: tuple[torch.dtype, ...]
    length: Literal["rows", "one", "any"]
    may_be_empty: bool = False


_GROUPS = {
    "node_vocabulary": {
        "node_hashes": _VectorSpec((torch.int64,), "rows"),
        "edge_hashes": _VectorSpec((torch.int64,), "any"),
        "edge_hash_limits": _VectorSpec((torch.int64,), "rows"),
        "requires_edge": _VectorSpec((torch.bool,), "rows"),
        "chance_overlap": _VectorSpec(_FLOAT_DTYPES, "one"),
    },
    "training_manifest": {
        "id_hashes": _VectorSpec((torch.int64,), "rows"),
        "digests": _VectorSpec(_FLOAT_DTYPES, "rows"),
        "label_digests": _VectorSpec(_FLOAT_DTYPES, "rows", may_be_empty=True),
        "neighbor_digests": _VectorSpec(_FLOAT_DTYPES, "rows", may_be_empty=True),
        "splits": _VectorSpec((torch.int8,), "rows"),
        "latest_time": _VectorSpec(_FLOAT_DTYPES, "one", may_be_empty=True),
    },
    "edge_manifest": {
        "training_hashes": _VectorSpec((torch.int32,), "any"),
        "validation_hashes": _VectorSpec((torch.int32,), "any"),
        "max_hash": _VectorSpec((torch.int64,), "one"),
    },
}


def validate_tensor_group(prefix: str, vectors: Mapping[str, Tensor]) -> None:
    """Raise ValueError unless `vectors` have the names, dtypes and lengths of the group `prefix`."""
    specs = _GROUPS[prefix]
    if vectors.keys() != specs.keys() or any(vector.ndim != 1 for vector in vectors.values()):
        raise ValueError(f"its {prefix} must have the vectors {format_examples(specs, max_count=len(specs))}")
    row_count = len(vectors[next(iter(specs))])
    for name, spec in specs.items():
        vector = vectors[name]
        expected_length = {"rows": row_count, "one": 1, "any": len(vector)}[spec.length]
        has_valid_length = len(vector) == expected_length or (spec.may_be_empty and not len(vector))
        if vector.dtype not in spec.dtypes or not has_valid_length:
            raise ValueError(
                f"{prefix}.{name} must have {expected_length} values of {spec.dtypes[0]}, "
                f"not {len(vector)} of {vector.dtype}"
            )
