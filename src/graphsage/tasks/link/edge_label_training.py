"""Training a model of an edge's label: its trees, its network, their blend, and the diagnostics."""

import logging
import math

from torch import Tensor

from graphsage.data.split import SPLIT_NAMES, Split
from graphsage.diagnostics.comparison import HeldOutOutputs
from graphsage.diagnostics.examples import LabeledExamples
from graphsage.diagnostics.labels import diagnose_labels
from graphsage.features.aggregates.plan import AggregatePlan
from graphsage.features.columns import get_column_spans
from graphsage.runtime.context import suppress_progress
from graphsage.targets.base import Target
from graphsage.tasks.blend import Blend
from graphsage.tasks.ensembling import build_ensemble, create_stop_rule
from graphsage.tasks.importance import measure_importances
from graphsage.tasks.link import edge_prediction
from graphsage.tasks.link.edge_prediction import MAX_SCORED_EDGES, create_label_trainer, load_labeled_examples
from graphsage.tasks.link.edges import EdgeList
from graphsage.tasks.link.models import EdgeLabelPredictor
from graphsage.tasks.link.stages import LATER_EPOCH_FRACTION
from graphsage.tasks.link.train import TrainingResult, TrainingRun
from graphsage.tasks.tree_member import fit_tree_member

logger = logging.getLogger(__name__)

_MAX_TRAINING_EDGES = 500_000  # From which the trees and the baselines draw their samples.


def train_edge_label_model(run: TrainingRun) -> TrainingResult:
    """Fit the trees and train `run.network` in place. Then blend, calibrate, score and diagnose them."""
    network, target = _get_network_and_target(run)
    contexts = run.contexts
    config = run.data.config
    if not run.is_warm_start:
        edge_prediction.fit_input_encodings(network, contexts)
    train = load_labeled_examples(contexts, Split.TRAIN, max_size=_MAX_TRAINING_EDGES)
    validation = load_labeled_examples(contexts, Split.VAL, max_size=MAX_SCORED_EDGES)
    trees = fit_tree_member(
        lambda: _plan_tree_inputs(run), target, config, train=train, validation=validation, base_blend=run.base_blend
    )
    trainer = create_label_trainer(network, network.hyperparameters, contexts, target, run.checkpointer)
    history = trainer.run(create_stop_rule(trees, config)).finalize()

    test = load_labeled_examples(contexts, Split.TEST, max_size=MAX_SCORED_EDGES)
    network_outputs = HeldOutOutputs(
        target, _predict_split(run, Split.VAL, validation), _predict_split(run, Split.TEST, test)
    )
    ensemble = build_ensemble(network_outputs, trees, config, validation=validation, test=test)
    target, validation_outputs, test_outputs = ensemble.outputs
    held_out = ((Split.VAL, validation_outputs, validation), (Split.TEST, test_outputs, test))
    metrics = {
        SPLIT_NAMES[split]: target.compute_metrics(outputs, examples.y_true)
        for split, outputs, examples in held_out
        if len(outputs)
    }

    # In an example's features, the edge's own columns follow those of its two endpoints.
    column_encoders = edge_prediction.get_edge_encoder(contexts.graph_encoder, run.data.relation).column_encoders
    diagnostics = diagnose_labels(
        ensemble.outputs,
        ensemble.members,
        train=train,
        validation=validation,
        test=test,
        column_spans=get_column_spans(column_encoders, 2 * network.shapes.feature_shape[0]),
        compute_layer_outputs=network.backbone.sample_layer_outputs,
        embed_examples=network.embed_for_diagnostics,
    )
    diagnostics["importances"] = measure_importances(
        network, ensemble.blend, contexts.graph_encoder, validation, relation=run.data.relation
    )

    def refit_blend(examples: LabeledExamples) -> Blend | None:
        return ensemble.refit_blend(trees, network_outputs.target, examples)

    return TrainingResult(history, metrics, diagnostics, target, ensemble.blend, refit_blend)


def refit_edge_label_model(run: TrainingRun, result: TrainingResult) -> TrainingResult:
    """Continue the network of `run`, which holds no edge out, and fit the trees of `result` again."""
    network, target = _get_network_and_target(run)
    assert result.refit_blend is not None
    logger.info(f"Training again on all {run.data.edge_split.sizes[Split.TRAIN]:,} labeled edges.")
    examples = load_labeled_examples(run.contexts, Split.TRAIN, max_size=_MAX_TRAINING_EDGES)
    blend = result.refit_blend(examples)
    schedule = network.hyperparameters.override(epochs=math.ceil(LATER_EPOCH_FRACTION * result.history.best_epoch))
    with suppress_progress():
        create_label_trainer(network, schedule, run.contexts, target, run.checkpointer).run().finalize()
    return result._replace(blend=blend)


def _get_network_and_target(run: TrainingRun) -> tuple[EdgeLabelPredictor, Target]:
    assert isinstance(run.network, EdgeLabelPredictor) and run.data.target is not None
    return run.network, run.data.target


def _plan_tree_inputs(run: TrainingRun) -> AggregatePlan | None:
    if run.base_blend is not None:
        return run.base_blend.plan
    if run.network.shapes.aggregate_plan is not None:
        return run.network.shapes.aggregate_plan
    graph = run.contexts.get_context(Split.TRAIN).graph
    window = run.network.hyperparameters.temporal.window
    return edge_prediction.plan_aggregates(run.data, run.contexts.graph_encoder, graph, window)


def _predict_split(run: TrainingRun, split: Split, examples: LabeledExamples) -> Tensor:
    network, _ = _get_network_and_target(run)
    assert examples.edge_features is not None
    edges = EdgeList(examples.members[0].indices, examples.members[1].indices, examples.cutoffs)
    return edge_prediction.predict_edge_outputs(network, run.contexts.get_context(split), edges, examples.edge_features)
