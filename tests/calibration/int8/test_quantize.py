import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from earedge.calibration.int8.graph import INPUT, Filters, Graph, Op
from earedge.calibration.int8.quantize import RULES, quantize
from earedge.calibration.int8.ranges import combine_ranges, find_ranges, save_ranges
from earedge.calibration.int8.recipe import MIN_CHANNEL_RANGE_FRACTION, equalize


def run_graph(graph, pixels):
    """Return every tensor of a graph of 1×1 convolutions, sums and concatenations, on N×3 pixels."""
    values = {INPUT: pixels}
    for op in graph.ops:
        inputs = [values[name] for name in op.inputs]
        if op.filters:
            result = inputs[0] @ op.filters.weight[:, :, 0, 0].T + op.filters.bias
            values[op.output] = np.maximum(result, 0) if op.relu else result
        else:
            values[op.output] = sum(inputs) if op.kind == "add" else np.hstack(inputs)
    return values


def build_unequalized_network(seed, decades):
    rng = np.random.default_rng(seed)

    def build_conv(source, name, inputs, relu):
        gains = 10 ** rng.uniform(-decades, 0, (4, 1, 1, 1))
        return Op(
            "conv",
            (source,),
            name,
            Filters(rng.normal(size=(4, inputs, 1, 1)) * gains, rng.normal(size=4)),
            relu,
        )

    ops = [build_conv(INPUT, "a", 3, True), build_conv("a", "b", 4, False), Op("add", ("a", "b"), "sum")]
    ops += [
        build_conv("sum", "c", 4, True),
        Op("concat", ("sum", "c"), "both"),
        build_conv("both", "out", 8, False),
    ]
    pixels = rng.uniform(0, 255, (50, 3))
    values = run_graph(Graph(ops, {}, []), pixels)
    graph = Graph(ops, {name: (one.shape[1], 1, 1) for name, one in values.items()}, ["out"])
    return (
        graph,
        {name: np.stack([one.min(0), one.max(0), one.mean(0)]) for name, one in values.items()},
        pixels,
    )


@given(seed=st.integers(0, 10**6), decades=st.floats(0, 4))
def test_equalize_preserves_outputs_and_equalizes_channel_ranges(seed, decades):
    graph, ranges, pixels = build_unequalized_network(seed, decades)
    equalized_graph, equalized_ranges = equalize(graph, ranges)
    values = run_graph(equalized_graph, pixels / 255)
    np.testing.assert_allclose(values["out"], run_graph(graph, pixels)["out"], rtol=1e-6, atol=1e-8)
    np.testing.assert_allclose(values["both"].max(axis=0), equalized_ranges["both"][1], atol=1e-9)
    is_active = ranges["c"][1] > max(2 * MIN_CHANNEL_RANGE_FRACTION * ranges["c"][1].max(), 0.01)
    if ranges["c"][1].max() > np.abs(ranges["sum"]).max():
        np.testing.assert_allclose(equalized_ranges["c"][1][is_active], 1, rtol=1e-3)
    assert np.abs(equalized_ranges["both"]).max() <= 1


@pytest.mark.parametrize("format", RULES)
@given(seed=st.integers(0, 10**6), decades=st.floats(0, 12))
def test_quantize_keeps_integers_and_rescales_within_runtime_limits(format, seed, decades):
    graph, ranges, _ = build_unequalized_network(seed, decades)
    quantized = quantize(graph, ranges, RULES[format])
    assert all(-128 <= params.zero_point <= 127 for params in quantized.quant_params.values())
    for name, filters in quantized.filters.items():
        assert np.abs(filters.bias.astype(np.int64)).max() < 2**30
        assert np.abs(filters.weight.astype(int)).max() <= (63 if RULES[format].reduces_weight_range else 127)
        if name in quantized.quant_params:
            rescales = filters.bias_scales / quantized.quant_params[name].scale
            assert rescales.min() >= 2**-32 and rescales.max() < 256


def test_combine_ranges_ignores_one_outlier_image():
    typical = {"x": np.array([[-1.0], [2.0], [0.5]])}
    assert combine_ranges([typical] * 40 + [{"x": 100 * typical["x"]}])["x"][:2].tolist() == [[-1], [2]]


def test_find_ranges_matches_only_the_weights_hash(tmp_path):
    save_ranges(tmp_path / "net.ranges.npz", {"x": np.ones((3, 2))}, "abc")
    assert find_ranges(tmp_path, "abc")["x"].tolist() == [[1, 1]] * 3
    assert find_ranges(tmp_path, "abd") is None
