"""Whole models, against ONNX Runtime."""

import onnx
import pytest

import ferrule
import zoo
from devices import compile_for
from graphs import run_peer
from measure import TOLERANCE, open_peer, relative_error


def assert_matches(path, all_feeds, target="cpu", **options):
    model, peer = compile_for(path, target, **options), open_peer(path, threads=2)
    for feeds in all_feeds:
        assert relative_error(model.run(feeds)[0], peer.run(None, feeds)[0]) <= TOLERANCE


@pytest.mark.parametrize("name", ["resnet50", "mobilenet_v2"])
def test_image_classifier(target, name):
    assert_matches(zoo.ALL[name].path(), [zoo.ALL[name].feeds()], target=target)


QUANTISED = ["resnet50_int8", "mobilenet_v2_int8", "efficientnet_b0_int8"]
TILINGS = ["x86-64-v2", "x86-64-v3", "x86-64-v4", "x86-64-v4+vnni", "aarch64", "aarch64+dotprod"]


@pytest.mark.parametrize("name", QUANTISED)
def test_quantised_classifier(name, request):
    """One level that rounds the other way moves all after it, so the bound is how far the peer's own
    optimisations move its result."""
    path, feeds = zoo.ALL[name].path(), zoo.ALL[name].feeds()
    (want,) = run_peer(onnx.load(path), feeds)
    bound = 2 * relative_error(open_peer(path, threads=2).run(None, feeds)[0], want)
    own = TILINGS[QUANTISED.index(name) :: len(QUANTISED)]
    for tiles in TILINGS if request.config.getoption("thorough") else own:
        assert relative_error(compile_for(path, f"cpu/tiles={tiles}").run(feeds)[0], want) <= bound, tiles


def test_minilm_compiled_once_for_every_size(target):
    sizes = [(batch, length) for batch in (1, 3) for length in (1, 17, 128)]
    assert_matches(
        zoo.minilm(), [zoo.tokens(length, batch, segments=True) for batch, length in sizes], target=target
    )


def test_resnet50_freed_from_its_exported_size():
    path = zoo.ALL["resnet50"].path()
    model = ferrule.compile(path, shapes={"pixel_values": ("n", 3, "h", "w")}, cache=False)
    source = onnx.load(path)
    for port in (source.graph.input[0], source.graph.output[0]):
        port.type.tensor_type.ClearField("shape")
    for feeds in (zoo.pixels(97, 131, 2), zoo.pixels(33, 32)):
        assert relative_error(model.run(feeds)[0], run_peer(source, feeds)[0]) <= TOLERANCE


TRANSFORMER = {
    "hidden_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 72,
    "vocab_size": 1000,
}
SMALL = {
    "bert": TRANSFORMER,
    "llama": TRANSFORMER | {"num_key_value_heads": 2},
    "convnext": {"hidden_sizes": [12, 20, 28, 36], "depths": [1, 1, 1, 1], "layer_scale_init_value": 0.5},
}


@pytest.mark.parametrize(
    ("family", "opset", "dynamo"),
    [
        ("bert", 14, False),
        ("bert", 18, True),
        ("llama", 23, True),
        ("convnext", 11, False),
        ("convnext", 21, True),
    ],
)
def test_both_of_pytorchs_exporters(tmp_path, family, opset, dynamo):
    if family == "convnext":
        axes, all_feeds = {0: "batch", 2: "height", 3: "width"}, [zoo.pixels(64, 96, 2), zoo.pixels(67, 101)]
    else:
        axes, all_feeds = {0: "batch", 1: "length"}, [zoo.tokens(9, 2), zoo.tokens(1), zoo.tokens(37, 3)]
    module = zoo.seeded(family, all_feeds[0], **SMALL[family])
    path = zoo.export(module, all_feeds[0], tmp_path / "m.onnx", opset=opset, dynamo=dynamo, dynamic=axes)
    if opset == 23:  # ONNX Runtime's RotaryEmbedding cannot broadcast its tables over a batch.
        all_feeds = [zoo.tokens(1), zoo.tokens(37)]
    assert_matches(path, all_feeds)
    assert_matches(path, all_feeds, executor="debug")
