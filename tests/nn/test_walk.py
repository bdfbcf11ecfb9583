"""The walk over the layers, with an executor whose values are strings that record each step."""

from graphsage.nn.walk import LayerExecutor, walk_layers


class TracingExecutor(LayerExecutor[str]):
    def project_input(self, x):
        return f"project({x})"

    def run_layer(self, depth, x):
        return f"layer{depth}({x})"

    def materialize(self, x):
        return f"[{x}]"

    def select_outputs(self, level, x):
        return f"{x}@{level}"


def test_only_kept_levels_are_materialized_and_selected():
    levels = walk_layers(TracingExecutor(), "x", range(2), keep={0, 2})
    assert levels == {0: "[project(x)]@0", 2: "[layer1(layer0([project(x)]))]@2"}


def test_walk_from_a_later_layer_skips_the_input_projection():
    assert walk_layers(TracingExecutor(), "h", range(1, 3), keep={3}) == {3: "[layer2(layer1(h))]@3"}
