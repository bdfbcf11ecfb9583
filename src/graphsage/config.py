"""The options of training and of a run, with their defaults, limits and help texts.

The command line builds its options from the metadata of these fields.
"""

import codecs
import difflib
import math
import operator
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

from graphsage.errors import InputError, quote_value

COLUMN_TYPES = ("number", "boolean", "category", "date", "vector", "tags", "text")
LABEL_AGGREGATES = ("any", "none", "count", "sum", "mean", "min", "max")

_ON_OFF = ("on", "off")
_MAX_FANOUT = 2**31 - 1  # Kernels hold a fan-out in an int32.
_MIN_MEMORY_BYTES = 1e6
_MEMORY_SIZE_PATTERN = re.compile(r"(?P<amount>\d+\.?\d*) *(?:(?P<prefix>[kmgt])(?P<binary>i?))?b?")
_TIME_LIMIT_PATTERN = re.compile(r"(?P<amount>\d*\.?\d+(?:e[+-]?\d+)?) *(?P<unit>s|m|min|h|d)?")
_UNIT_SECONDS = {None: 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
_PREFIX_EXPONENTS = {None: 0, "k": 1, "m": 2, "g": 3, "t": 4}


def _define_option(
    default: object,
    help_text: str,
    metavar: str | None = None,
    *,
    choices: tuple[str, ...] | None = None,
    bounds: tuple[float, float] | None = None,
) -> Any:
    """Create a dataclass field. `bounds` are inclusive, and integer bounds require an integer value."""
    metadata = {"help": help_text, "metavar": metavar, "choices": choices, "bounds": bounds}
    return field(default=default, metadata=metadata)


def validate_integer(name: str, value: Any, minimum: int, maximum: int) -> int:
    """Return the option `name` as an int, or raise unless it is an integer within the inclusive bounds."""
    try:
        number = operator.index(value)
    except (TypeError, ValueError):
        number = None
    if number is None or not minimum <= number <= maximum:
        raise InputError(f"`{name}` must be an integer from {minimum:,} to {maximum:,}, not {quote_value(value)}.")
    return number


def validate_float(name: str, value: Any, minimum: float, maximum: float) -> float:
    """Return the option `name` as a float, or raise unless it is a number within the inclusive bounds."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not minimum <= number <= maximum:
        raise InputError(f"`{name}` must be a number from {minimum:,} to {maximum:,}, not {quote_value(value)}.")
    return number


def validate_boolean(name: str, value: object) -> bool:
    """Return the option `name` as a bool, or raise unless it is True, False, 1 or 0."""
    if getattr(value, "ndim", 0) or value not in (True, False):
        raise InputError(f"`{name}` must be True or False, not {quote_value(value)}.")
    return bool(value)


@dataclass(frozen=True)
class OptionGroup:
    """A set of options that are validated, and converted to their declared types, on construction."""

    def __post_init__(self) -> None:
        for option in fields(self):
            value = getattr(self, option.name)
            if value is None:
                continue
            if isinstance(option.default, bool):
                self._set_field(option.name, validate_boolean(option.name, value))
            choices = option.metadata["choices"]
            if choices is not None and value not in choices:
                raise InputError(f"`{option.name}` must be one of {', '.join(choices)}, not {quote_value(value)}.")
            if option.metadata["bounds"] is not None:
                minimum, maximum = option.metadata["bounds"]
                validate_number = validate_integer if isinstance(minimum, int) else validate_float
                self._set_field(option.name, validate_number(option.name, value, minimum, maximum))

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """Build the group from the entries of `options` that belong to it. A value of None selects the default."""
        names = {option.name for option in fields(cls)}
        return cls(**{name: value for name, value in options.items() if name in names and value is not None})

    def _set_field(self, name: str, value: object) -> None:
        """Assign to a field of the frozen instance. Only for `__post_init__`."""
        object.__setattr__(self, name, value)


@dataclass(frozen=True)
class ColumnRoles(OptionGroup):
    """The role of each table column. A model saves these, and applies them to later tables."""

    id: str | None = _define_option(None, "Node id column. Default: id or a similar name, else inferred.", "COL")
    source: str | None = _define_option(None, "Edge source column. Default: src, source or from, else inferred.", "COL")
    target: str | None = _define_option(None, "Edge target column. Default: dst, target or to, else inferred.", "COL")
    label: str | None = _define_option(None, "The column to predict. Blank cells are unlabeled.", "COL")
    unlabeled: tuple[str, ...] = _define_option(
        (), "A label value that means no label, such as -1; none if every value is a label. Repeatable.", "VALUE"
    )
    split: str | None = _define_option(
        None, "Column holding train, val or test. Default: drawn at random, or by time.", "COL"
    )
    sample_weight: str | None = _define_option(None, "Column with each example's weight in the loss.", "COL")
    ignore: tuple[str, ...] = _define_option((), "A column to leave out. Repeatable.", "COL")
    column_type: tuple[str, ...] = _define_option(
        (),
        f"Read a column as {', '.join(COLUMN_TYPES)}; the label as category, number or tags. Repeatable.",
        "COL=TYPE",
    )
    text_model: str | None = _define_option(
        None, "A sentence-transformers model for the text columns. Default: hashed words.", "NAME"
    )
    weight: str | None = _define_option(None, "Edge weight column.", "COL")
    edge_feature: tuple[str, ...] = _define_option((), "An edge column to learn from. Repeatable.", "COL")
    directed: bool = _define_option(False, "Keep direction, and aggregate in- and out-neighbors separately.")
    graph_id: str | None = _define_option(
        None, "With `task='graph'`: the node column that names each node's graph.", "COL"
    )
    node_type: str | None = _define_option(
        None, "The type of node to label. Default: the one that has the label.", "TYPE"
    )
    relation: str | None = _define_option(
        None, "The relation whose edges to predict. Default: the first listed.", "NAME"
    )
    time: str | None = _define_option(None, "Edge time column. Every example then sees only earlier edges.", "COL")
    label_time: str | None = _define_option(
        None, "The column with the time as of which each label holds; for an edge, when it became known.", "COL"
    )
    node_time: str | None = _define_option(None, "Node column: when the node was created.", "COL")
    table_time: tuple[str, ...] = _define_option(
        (), "The time column of one node type, or of one TYPE:RELATION:TYPE. Repeatable.", "TABLE=COL"
    )
    label_delay: str | None = _define_option(
        None, "How long after its time a label becomes known, such as 30d or 0.", "SPAN"
    )
    schema: str | None = _define_option(
        None, "With `database`: its keys, times and unused columns, as TOML. Default: declared, else inferred.", "FILE"
    )
    label_event: str | None = _define_option(
        None, "Derive the labels of `node_type` from this table's rows after each cutoff.", "TABLE[.COLUMN]"
    )
    label_aggregate: str | None = _define_option(
        None, f"{', '.join(LABEL_AGGREGATES)}. Default: any. none is churn.", "NAME", choices=LABEL_AGGREGATES
    )
    horizon: str | None = _define_option(None, "The length of time that a label covers, such as 90d.", "SPAN")

    def __post_init__(self) -> None:
        super().__post_init__()
        for role in fields(self):
            value = getattr(self, role.name)
            if role.default is None and value is not None:
                self._set_field(role.name, str(value))  # The column names of a pandas DataFrame may be integers.
        self._set_field("unlabeled", _to_strings(self.unlabeled))
        self._set_field("ignore", _to_strings(self.ignore))
        self._set_field("edge_feature", _to_strings(self.edge_feature))
        self._set_field("column_type", _format_assignments(self.column_type))
        self._set_field("table_time", _format_assignments(self.table_time))
        for assignment in self.table_time:
            if not all(assignment.partition("=")):
                raise InputError(f"`table_time` takes TABLE=COLUMN; got {quote_value(assignment)}.")
        for column_name, column_type in self.column_types.items():
            if not column_name or column_type not in COLUMN_TYPES:
                raise InputError(
                    f"`column_type` takes COLUMN=TYPE, with one of {', '.join(COLUMN_TYPES)}; "
                    f"got {quote_value(column_type)}."
                )

    @property
    def column_types(self) -> dict[str, str]:
        """The entries of `column_type`, as a mapping from column name to type."""
        column_types = {}
        for assignment in self.column_type:
            column_name, _, column_type = assignment.rpartition("=")
            column_types[column_name] = column_type
        return column_types

    @property
    def table_times(self) -> dict[str, str]:
        """The entries of `table_time`, as a mapping from a node type or a relation's full name to its time column."""
        return dict(assignment.split("=", 1) for assignment in self.table_time)

    @property
    def has_time(self) -> bool:
        """Whether the roles name a column that gives edges their times."""
        return bool(self.time or self.table_time)

    def get_edge_time_column(self, relation_name: str) -> str | None:
        """Return the time column of the relation "source:name:target", which its table may lack."""
        return self.table_times.get(relation_name, self.time)

    def get_node_time_column(self, node_type: str) -> str | None:
        """Return the time column of `node_type`, which its table may lack."""
        return self.table_times.get(node_type, self.node_time)

    def with_defaults(self, defaults: "ColumnRoles") -> "ColumnRoles":
        """Return these roles, with each one that is unset taken from `defaults`."""
        merged = {role.name: getattr(self, role.name) or getattr(defaults, role.name) for role in fields(self)}
        return ColumnRoles(**merged)


@dataclass(frozen=True)
class TrainConfig(OptionGroup):
    """The user's training options. Those left as None are chosen from the data."""

    # `tasks.registry` validates the name, so that adding a task needs no change here.
    task: str | None = _define_option(
        None, "node, link, rank, embed, graph. Default: node with `label`, and embed without.", "TASK"
    )
    inductive: bool = _define_option(False, "Keep validation and test nodes, and their edges, out of training.")
    estimator: str | None = _define_option(
        None,
        "auto blends network and trees by validation. Default: auto, or network if an option describes the network.",
        "auto|network|trees",
        choices=("auto", "network", "trees"),
    )
    metric: str | None = _define_option(None, "The metric that selection and early stopping optimize.", "NAME")
    class_weight: str | None = _define_option(
        None, "balanced gives all classes the same total weight.", "balanced", choices=("balanced",)
    )
    time_limit: str | None = _define_option(None, "Stop training after about this long: 90s, 5m, 2h.", "SPAN")
    refit: bool = _define_option(False, "After scoring, train again on all examples.")
    layers: int | None = _define_option(None, "Number of layers.", "N", bounds=(1, 64))
    hidden: int | None = _define_option(None, "Width of each layer.", "N", bounds=(1, 8192))
    aggr: str | None = _define_option(None, "Aggregator. max+sum combines; mean,max is one for each layer.", "NAMES")
    fanout: tuple[int, ...] | None = _define_option(
        None, "Neighbors to sample at each hop, nearest first; -1 is all.", "15,10,5"
    )
    epochs: int | None = _define_option(
        None, "Maximum number of passes over the training examples.", "N", bounds=(1, 10**7)
    )
    patience: int | None = _define_option(
        None, "Stop after this many validations with no improvement.", "N", bounds=(1, 10**7)
    )
    batch_size: int | None = _define_option(None, "Examples in each step.", "N", bounds=(1, 2**31))
    lr: float | None = _define_option(None, "Adam's learning rate.", "RATE", bounds=(1e-12, 1e6))
    weight_decay: float | None = _define_option(None, "Adam's L2 penalty.", "RATE", bounds=(0.0, 1e6))
    dropout: float | None = _define_option(None, "Fraction of hidden values to drop.", "P", bounds=(0.0, 0.99))
    residual: str | None = _define_option(None, "Add each layer's input to its output.", "on|off", choices=_ON_OFF)
    norm: str | None = _define_option(
        None, "layer_norm, batch_norm or none.", "NAME", choices=("layer_norm", "batch_norm", "none")
    )
    jk: str | None = _define_option(
        None, "Jumping knowledge: combine all layers by cat or max.", "MODE", choices=("cat", "max", "none")
    )
    shortcuts: int | None = _define_option(
        None, "Link each node to its top nodes by personalized PageRank within this many hops.", "HOPS", bounds=(0, 16)
    )
    known_labels: str | None = _define_option(
        None,
        "Use other nodes' training labels as inputs. Default: if validation shows a gain.",
        "on|off",
        choices=_ON_OFF,
    )
    node_vectors: str | None = _define_option(
        None,
        "Learn a vector for each node. Default: on where nodes have few features.",
        "on|off",
        choices=_ON_OFF,
    )
    window: str | None = _define_option(None, "With `time`: see only edges at most this old, such as 30d.", "SPAN")
    recent: int | None = _define_option(
        None, "With `time`: see only each node's newest edges. Default: 20.", "K", bounds=(1, 10**6)
    )
    sample: int | None = _define_option(
        None, "Train on a well-connected sample of this many nodes.", "N", bounds=(2, 2**31)
    )
    sampler: str | None = _define_option(
        None,
        "uniform; labor: a batch's nodes share their random draws; none: the whole graph. Default: the fastest.",
        "NAME",
        choices=("uniform", "labor", "none"),
    )
    precision: str | None = _define_option(
        None,
        "fp32 or bf16. Default: bf16 for sampled training on hardware that has it.",
        "TYPE",
        choices=("fp32", "bf16"),
    )
    seed: int = _define_option(0, "The same seed gives the same model.", "N", bounds=(0, 2**63 - 1))

    def __post_init__(self) -> None:
        for option in fields(self):
            value = getattr(self, option.name)
            if option.metadata["choices"] == _ON_OFF and not isinstance(value, str | None):
                self._set_field(option.name, "on" if validate_boolean(option.name, value) else "off")
        if self.window is not None:
            self._set_field("window", str(self.window))
        super().__post_init__()
        if self.aggr is not None:
            self._set_field("aggr", "+".join(_to_strings(self.aggr)))
        if self.fanout is not None:
            self._set_field("fanout", _parse_fanouts(self.fanout))
        if self.time_limit is not None:
            self._set_field("time_limit", f"{_parse_time_limit(self.time_limit):g}s")

    @property
    def time_limit_seconds(self) -> float:
        """The value of `time_limit`, which is infinite by default."""
        return math.inf if self.time_limit is None else _parse_time_limit(self.time_limit)


@dataclass(frozen=True)
class RuntimeConfig(OptionGroup):
    """The device, resources and verbosity of a run. None of this is saved with a model."""

    device: str | None = _define_option(
        None, "auto, cpu, cuda, cuda:N or mps. Default: a CUDA GPU if there is one.", "NAME"
    )
    memory: str | None = _define_option(None, "Memory budget, such as 2GB. The rest spills to disk.", "SIZE")
    threads: int | None = _define_option(
        None, "Number of compute threads. Default: PyTorch's number.", "N", bounds=(1, 1024)
    )
    quiet: bool = _define_option(False, "Print no progress.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.memory is not None:
            _parse_memory_size(self.memory)

    @property
    def memory_bytes(self) -> int | None:
        return None if self.memory is None else _parse_memory_size(self.memory)


@dataclass(frozen=True)
class TextDialect(OptionGroup):
    """How text files are parsed. It applies to every text file of a call, and is not saved with a model."""

    delimiter: str | None = _define_option(
        None, "The separator in text files, such as ; or tab. Default: inferred.", "TEXT"
    )
    encoding: str | None = _define_option(None, "The encoding of text files, such as cp1252. Default: UTF-8.", "NAME")
    header: str | None = _define_option(
        None, "Whether the first row names the columns. Default: inferred.", "on|off", choices=_ON_OFF
    )
    quoting: str | None = _define_option(
        None,
        "Whether double quotes enclose cells. Default: on, with a check for stray ones.",
        "on|off",
        choices=_ON_OFF,
    )

    def __post_init__(self) -> None:
        for name in ("header", "quoting"):
            if isinstance(getattr(self, name), bool):
                self._set_field(name, "on" if getattr(self, name) else "off")
        super().__post_init__()
        if self.delimiter is not None:
            self._set_field("delimiter", _parse_delimiter(self.delimiter))
        if self.encoding is not None:
            self._set_field("encoding", _parse_encoding(self.encoding))


def _parse_delimiter(value: object) -> str:
    if not isinstance(value, str) or not value or not set(value).isdisjoint('"\r\n\0'):
        raise InputError(f"`delimiter` must be text without a quote or a line break, not {quote_value(value)}.")
    return "\t" if value in ("tab", "\\t") else value


def _parse_encoding(value: object) -> str:
    try:
        "".encode(str(value))  # Unlike `codecs.lookup`, this also rejects codecs that are not for text.
    except (LookupError, ValueError):
        raise InputError(f"`encoding` takes a name such as cp1252 or utf-16, not {quote_value(value)}.") from None
    return codecs.lookup(str(value)).name


def validate_option_names(names: Iterable[str], *groups: type[OptionGroup]) -> None:
    """Raise for the first name that is a field of none of the `groups`, suggesting the closest one that is."""
    valid_names = [option.name for group in groups for option in fields(group)]
    for name in names:
        if name in valid_names:
            continue
        close_matches = difflib.get_close_matches(name, valid_names, n=1)
        hint = f"Did you mean {close_matches[0]!r}?" if close_matches else f"Known: {', '.join(valid_names)}."
        raise InputError(f"There is no option {name!r}. {hint}")


def _to_strings(value: object) -> tuple[str, ...]:
    """Convert a single value, or an iterable of values, to a tuple of strings."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        return tuple(str(element) for element in value)
    return (str(value),)


def _format_assignments(value: object) -> tuple[str, ...]:
    """Convert a mapping, or one or more "NAME=VALUE" strings, to a tuple of such strings."""
    if isinstance(value, Mapping):
        return tuple(f"{name}={assigned}" for name, assigned in value.items())
    return _to_strings(value)


def _parse_fanouts(value: object) -> tuple[int, ...]:
    """Parse an integer, a sequence of integers or a string such as "15,10,5"."""
    try:
        fanouts = tuple(int(token) for text in _to_strings(value) for token in text.split(","))
    except ValueError:
        fanouts = ()
    if not fanouts or not all(0 < fanout <= _MAX_FANOUT or fanout == -1 for fanout in fanouts):
        raise InputError(
            f"`fanout` takes a count for each hop, such as 15,10,5, or -1 for all; got {quote_value(value)}."
        )
    return fanouts


def _parse_time_limit(value: object) -> float:
    """Parse a number of seconds, or a span such as "5m"."""
    match = _TIME_LIMIT_PATTERN.fullmatch(str(value).strip().lower())
    if match is None or not 0 < float(match["amount"]) < math.inf:
        raise InputError(f"`time_limit` takes seconds or a span such as 90s, 5m or 2h, not {quote_value(value)}.")
    return float(match["amount"]) * _UNIT_SECONDS[match["unit"]]


def _parse_memory_size(value: object) -> int:
    """Parse a size such as "2GB" (powers of 1000) or "512MiB" (powers of 1024) to a number of bytes."""
    match = _MEMORY_SIZE_PATTERN.fullmatch(str(value).strip().lower())
    if match is not None:
        base = 1024 if match["binary"] else 1000
        num_bytes = float(match["amount"]) * base ** _PREFIX_EXPONENTS[match["prefix"]]
        if num_bytes >= _MIN_MEMORY_BYTES:
            return int(num_bytes)
    raise InputError(f"`memory` takes a size of at least 1MB, such as 2GB or 512MiB, not {quote_value(value)}.")
