"""The operators of ai.onnx.ml, at their edges."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import ferrule
from devices import GPUS
from graphs import Graph, assert_close, normal, run_peer
from ml_checks import assert_same, check

X = normal(np.random.default_rng(0), 203, 6)
EDGES = [np.nan, -np.inf, np.inf, -0.0, 0.0, 1e-45, -1e-45, 0.1, -2.5, 3]
MODES = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]


def stumps(g, x, modes, bounds, nan_is_true, **attributes):
    """Each tree is one test, and has a target of its own."""
    count, trees = len(modes), np.arange(len(modes))
    return g.TreeEnsembleRegressor(
        x,
        domain="ai.onnx.ml",
        **{
            "n_targets": count,
            "nodes_treeids": trees.repeat(3),
            "nodes_nodeids": [0, 1, 2] * count,
            "nodes_featureids": [0] * 3 * count,
            "nodes_modes": [name for mode in modes for name in (f"BRANCH_{mode}", "LEAF", "LEAF")],
            "nodes_values": np.float32(bounds).repeat(3),
            "nodes_missing_value_tracks_true": np.repeat(nan_is_true, 3),
            "nodes_truenodeids": [1, 0, 0] * count,
            "nodes_falsenodeids": [2, 0, 0] * count,
            "target_treeids": trees.repeat(2),
            "target_nodeids": [1, 2] * count,
            "target_ids": trees.repeat(2),
            "target_weights": np.arange(2 * count, dtype=np.float32) - 3,
            **attributes,
        },
    )


@pytest.mark.parametrize("target", ["cpu", *GPUS])
def test_every_test_at_its_edges(target):
    g, x = Graph(), np.float32(EDGES)[:, None]
    tests = [(mode, bound, nan) for mode in MODES for bound in EDGES for nan in (0, 1)]
    check(g.model(stumps(g, g.input(x, ["n", 1]), *zip(*tests, strict=True))), x, target)


@pytest.mark.parametrize("how", ["AVERAGE", "MIN", "MAX"])
def test_ways_to_combine_trees(how):
    g, x = Graph(), X[:, :1]
    options = {
        "aggregate_function": how,
        "n_targets": 2,
        "target_ids": [0, 0, 1, 1, 0, 0],
        "base_values": [1.0, 2],
    }
    check(g.model(stumps(g, g.input(x, ["n", 1]), MODES[:3], [0, 1, -1], [0] * 3, **options)), x)


def test_bounds_that_are_finer_than_the_input():
    g, x = Graph(), np.float32([[0.1], [np.nextafter(np.float32(0.1), 0)]])
    bounds = numpy_helper.from_array(np.full(18, 0.1))
    y = stumps(g, g.input(x), MODES, [0] * 6, [0] * 6, nodes_values_as_tensor=bounds)
    wide = x.astype(np.float64)
    holds = np.hstack([wide <= 0.1, wide < 0.1, wide >= 0.1, wide > 0.1, wide == 0.1, wide != 0.1])
    assert_close([ferrule.compile(g.model(y))(x)], [np.float32(np.arange(6) * 2 - 2 - holds)])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "leads back"),
        ({"nodes_truenodeids": [7, 0, 0]}, "tree 0 has no node 7"),
        ({"nodes_featureids": [1, 0, 0]}, "reads feature 1"),
        ({"nodes_nodeids": [0, 1]}, "differ in length"),
        ({"target_ids": [0, 1]}, "for target 1, of 1"),
        ({"post_transform": "PROBIT"}, "PROBIT.* is not supported"),
    ],
)
def test_a_bad_forest_is_refused(change, message):
    g = Graph()
    with pytest.raises(ferrule.Error, match=message):
        ferrule.compile(g.model(stumps(g, g.input(X[:, :1]), ["LT"], [0], [0], **change)))


def test_the_operators_that_converters_seldom_write():
    g, ml = Graph(), {"domain": "ai.onnx.ml"}
    x, whole = g.input(X[:3]), g.input(np.int64([[4, -1], [7, 4], [0, 7]]))
    categories = {"cats_strings": ["a", "b"], "cats_int64s": [7, 4], **ml}
    words = g.CategoryMapper(whole, default_string="?", **categories)
    outputs = [
        words,
        g.CategoryMapper(words, default_int64=9, **categories),
        g.LabelEncoder(words, classes_strings=["b", "?"], default_int64=5, **ml),
        g.FeatureVectorizer(x, x, inputdimensions=[6, 6], **ml),
        g.Imputer(whole, imputed_value_int64s=[8, 9], replaced_value_int64=4, **ml),
        g.OneHotEncoder(whole, cats_int64s=[7, 4], **ml),
        g.Normalizer(x, norm="MAX", **ml),
    ]
    model = g.model(*outputs)
    assert_same(ferrule.compile(model).run(g.feeds), run_peer(model, g.feeds))


def test_arithmetic_on_strings_is_refused():
    g = Graph()
    g.inputs.append(helper.make_tensor_value_info("x", TensorProto.STRING, [2]))
    for y in (g.Add("x", "x"), g.Cast("x", to=TensorProto.FLOAT)):
        with pytest.raises(
            ferrule.UnsupportedError, match="strings can only be moved, compared or looked up"
        ):
            ferrule.compile(g.model(y))
