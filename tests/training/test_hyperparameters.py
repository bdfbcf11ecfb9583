"""Reading and replacing the fields of nested hyperparameters."""

from dataclasses import fields

import pytest

from graphsage.training.hyperparameters import ArchitectureParams, Hyperparameters, OptimizationParams

HYPERPARAMETERS = Hyperparameters(
    architecture=ArchitectureParams(num_layers=2, hidden_channels=8, dropout=0.5),
    optimization=OptimizationParams(lr=0.01, epochs=10, patience=3),
)


def test_field_names_are_unique_across_groups():
    field_count = sum(len(fields(group)) for group in vars(HYPERPARAMETERS).values())
    assert len(HYPERPARAMETERS.to_flat_dict()) == field_count


def test_override_replaces_only_the_named_fields():
    changes = {"num_layers": 3, "lr": 0.1, "fanout": (5, 5, 5)}
    assert HYPERPARAMETERS.override(**changes).to_flat_dict() == HYPERPARAMETERS.to_flat_dict() | changes


def test_override_rejects_an_unknown_field():
    with pytest.raises(TypeError, match="Unknown hyperparameters: layers"):
        HYPERPARAMETERS.override(layers=3)
