"""Builds aggregators, activations and norms from their names. Names ignore case and punctuation."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from graphsage.errors import InputError
from graphsage.nn.aggr import basic
from graphsage.nn.aggr.adapter import ModuleAggregation
from graphsage.nn.aggr.base import Aggregation
from graphsage.nn.aggr.lstm import LSTMAggregation
from graphsage.nn.aggr.multi import MultiAggregation
from graphsage.nn.norm import BatchNorm, LayerNorm

AggregatorSpec = str | nn.Module | Sequence[str | nn.Module]
ActivationFunction = Callable[[Tensor], Tensor]
ModuleOptions = Mapping[str, Any]  # The user's keyword arguments for a constructor.

# To add an aggregator, subclass `Aggregation` and list it here. Layers, `fit` and the commands then accept its name.
AGGREGATORS: dict[str, type[Aggregation]] = {
    "mean": basic.MeanAggregation,
    "sum": basic.SumAggregation,
    "max": basic.MaxAggregation,
    "min": basic.MinAggregation,
    "std": basic.StdAggregation,
    "var": basic.VarAggregation,
    "softmax": basic.SoftmaxAggregation,
    "learned-softmax": basic.LearnedSoftmaxAggregation,
    "gcn": basic.GCNAggregation,
    "max-pool": basic.MaxPoolAggregation,
    "mean-pool": basic.MeanPoolAggregation,
    "lstm": LSTMAggregation,
}
_AGGREGATOR_ALIASES = {"add": "sum", "pool": "maxpool"}

_NORMS: dict[str, Callable[..., nn.Module]] = {"batch": BatchNorm, "layer": LayerNorm}


def _normalize_name(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def _find_aggregator_class(name: str) -> type[Aggregation]:
    key = _normalize_name(name).removesuffix("aggregation")
    key = _AGGREGATOR_ALIASES.get(key, key)
    for registered_name, aggregator_class in AGGREGATORS.items():
        if _normalize_name(registered_name) == key:
            return aggregator_class
    *other_names, last_name = AGGREGATORS
    raise InputError(f"There is no aggregator {name!r}. Use {', '.join(other_names)} or {last_name}, or pass a module.")


def resolve_aggregator(spec: AggregatorSpec, in_channels: int, options: ModuleOptions | None = None) -> Aggregation:
    """Build an aggregator.

    Args:
        spec: A name in `AGGREGATORS`, a module, or several to concatenate: a list, or names joined by "+".
        in_channels: The number of channels of a message, or -1 if it is not known yet.
        options: Constructor arguments. For several aggregators, `{"aggrs_kwargs": [...]}`.

    Returns:
        The aggregator. A module that is not an `Aggregation` is wrapped in a `ModuleAggregation`.
    """
    arguments = dict(options or {})
    if isinstance(spec, nn.Module):
        if arguments:
            raise InputError("`aggr_kwargs` cannot apply to an aggregator that is already built.")
        return spec if isinstance(spec, Aggregation) else ModuleAggregation(spec)
    if not isinstance(spec, str):
        return _resolve_multi_aggregator(spec, in_channels, arguments)
    if "+" in spec:
        return _resolve_multi_aggregator(spec.split("+"), in_channels, arguments)

    aggregator_class = _find_aggregator_class(spec)
    if aggregator_class.needs_in_channels:
        arguments.setdefault("in_channels", in_channels)
        if arguments["in_channels"] < 0:
            raise InputError(f"The {spec} aggregator needs `in_channels`; it cannot be -1.")
    return aggregator_class(**arguments)


def _resolve_multi_aggregator(
    specs: Sequence[str | nn.Module], in_channels: int, options: ModuleOptions
) -> MultiAggregation:
    member_options = options.get("aggrs_kwargs") or [None] * len(specs)
    if not specs or len(member_options) != len(specs):
        raise InputError(
            f"Expected one or more aggregators, and aggrs_kwargs for each; got {specs} and {member_options}."
        )
    if options.get("mode", "cat") != "cat" or options.keys() - {"aggrs_kwargs", "mode"}:
        raise InputError("A list of aggregators is concatenated. For other modes, pass PyG's MultiAggregation.")
    members = [
        resolve_aggregator(spec, in_channels, arguments) for spec, arguments in zip(specs, member_options, strict=True)
    ]
    return MultiAggregation(members)


def resolve_activation(spec: str | ActivationFunction | None, options: ModuleOptions | None) -> ActivationFunction:
    """Build the `torch.nn` activation that `spec` names. A callable is returned as it is, and None is the identity."""
    if not isinstance(spec, str):
        if options:
            raise InputError("`act_kwargs` needs `act` to be a name.")
        return spec or nn.Identity()
    class_names = {_normalize_name(name): name for name in nn.modules.activation.__all__}
    class_names["swish"] = "SiLU"
    class_name = class_names.get(_normalize_name(spec))
    if class_name is None:
        raise InputError(f"There is no activation {spec!r}. Use the name of one in torch.nn, or pass a function.")
    activation_class = getattr(nn, class_name)
    return activation_class(**(options or {}))


def resolve_norm(spec: str | nn.Module | None, channels: int, options: ModuleOptions | None) -> nn.Module:
    """Build the norm that `spec` names. A module is copied, so that layers do not share it; None is the identity."""
    if not isinstance(spec, str):
        if options:
            raise InputError("`norm_kwargs` needs `norm` to be a name.")
        return nn.Identity() if spec is None else copy.deepcopy(spec)
    norm_class = _NORMS.get(_normalize_name(spec).removesuffix("norm"))
    if norm_class is None:
        raise InputError(f"There is no norm {spec!r}. Use 'batch_norm' or 'layer_norm', or pass a module.")
    return norm_class(channels, **(options or {}))
