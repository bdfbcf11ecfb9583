"""The public API shows its real keywords, and documents them."""

import inspect
import re
from dataclasses import fields

import pytest

import graphsage as gs
from graphsage.config import ColumnRoles, RuntimeConfig, TrainConfig


def list_public_callables():
    """Return the public functions and classes, and the classes' public methods, by name."""
    objects = {name: getattr(gs, name) for name in gs.__all__}
    objects |= {f"nn.{name}": getattr(gs.nn, name) for name in gs.nn.__all__}
    for cls in (gs.Model, gs.Graph):
        methods = inspect.getmembers(cls, inspect.isroutine)
        objects |= {f"{cls.__name__}.{name}": method for name, method in methods if not name.startswith("_")}
    return {name: value for name, value in objects.items() if callable(value) and name not in ("InputError", "Model")}


PUBLIC_CALLABLES = list_public_callables()


@pytest.mark.parametrize("name", PUBLIC_CALLABLES)
def test_every_parameter_is_documented(name):
    public_callable = PUBLIC_CALLABLES[name]
    docstring = inspect.getdoc(public_callable)
    assert docstring
    parameter_names = set(inspect.signature(public_callable).parameters) - {"self", "args", "kwargs"}
    assert parameter_names <= set(re.findall(r"\w+", docstring))


def test_fit_has_a_keyword_for_every_option():
    option_names = {field.name for group in (ColumnRoles, TrainConfig, RuntimeConfig) for field in fields(group)}
    assert option_names <= set(inspect.signature(gs.fit).parameters)


def test_a_model_exposes_no_internals(shop_model):
    attributes = [name for name in dir(shop_model) if not name.startswith("_")]
    data_attributes = [name for name in attributes if not callable(getattr(shop_model, name))]
    assert data_attributes == ["feature_importances", "metrics", "options", "split", "threshold"]
