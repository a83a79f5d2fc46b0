"""Each ONNX operator alone, at the sizes that it has in real models."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

Shape = tuple[int, ...]
Generator = np.random.Generator

# A large feature map, a small one, and a transformer's activations.
IMAGE, SMALL_IMAGE, TOKENS = (1, 64, 112, 112), (1, 256, 14, 14), (1, 128, 768)
SIZES = IMAGE, TOKENS

NOT_TIMED = {
    "no tensor is computed": """Constant If Loop Optional OptionalGetElement OptionalHasElement Scan
        SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength SequenceMap
        ConcatFromSequence SplitToSequence Shape Size""",
    "it gives a constant": "BlackmanWindow HammingWindow HannWindow MelWeightMatrix",
    "a later operator has replaced it": """Affine ConstantFill Crop DynamicSlice ImageScaler
        ParametricSoftplus Scale ScaledTanh Scatter Upsample""",
    "ONNX Runtime does not run it on a CPU": """CausalConvWithState Expm1 GeGLU GroupedMatMul
        LinearAttention Log1p LogCumSumExp Pack SwiGLU Unpack ai.onnx.preview.FlexAttention
        com.microsoft.BiasAdd com.microsoft.BiasSplitGelu com.microsoft.GroupNorm com.microsoft.NhwcConv
        com.microsoft.SkipGroupNorm""",
}


@dataclass(frozen=True)
class Operand:
    """Its elements are made only when they are needed."""

    shape: Shape
    make: Callable[[Generator], np.ndarray]
    is_fed: bool = True

    def then(self, change: Callable[[np.ndarray], np.ndarray]) -> "Operand":
        return Operand(self.shape, lambda rng: change(self.make(rng)), self.is_fed)

    def fixed(self) -> "Operand":
        return Operand(self.shape, self.make, is_fed=False)


def normal(*shape: int) -> Operand:
    return Operand(shape, lambda rng: rng.standard_normal(shape, np.float32))


def uniform(low: float, high: float, *shape: int) -> Operand:
    return Operand(shape, lambda rng: rng.uniform(low, high, shape).astype(np.float32))


def integers(high: int, *shape: int, dtype: Any = np.int64) -> Operand:
    return Operand(shape, lambda rng: rng.integers(0, high, shape).astype(dtype))


def flags(share: float, *shape: int) -> Operand:
    return Operand(shape, lambda rng: rng.random(shape) < share)


def levels(*shape: int) -> Operand:
    return integers(256, *shape, dtype=np.uint8)


def weights(*shape: int) -> Operand:
    return normal(*shape).then(lambda w: w / np.float32(np.sqrt(np.prod(shape) / max(shape)))).fixed()


def level_weights(*shape: int) -> Operand:
    """Of 7 bits, since ONNX Runtime saturates with 8 on some CPUs."""
    return integers(128, *shape, dtype=np.int8).then(lambda w: w - 64).fixed()


def boxes(side: float, *shape: int) -> Operand:
    def make(rng: Generator) -> np.ndarray:
        corner = rng.uniform(0, side * 0.75, (*shape, 2))
        return np.concatenate([corner, corner + rng.uniform(side / 40, side / 4, corner.shape)], -1)

    return Operand((*shape, 4), make).then(np.float32)


def distinct_rows(high: int, count: int) -> Operand:
    return Operand((count, 1), lambda rng: rng.permutation(high)[:count, None])


@dataclass(frozen=True)
class Case:
    op: str
    operands: tuple[Any, ...]
    """An `Operand`, a constant, or None for one that is left out. A Python float is an f32."""
    attributes: dict[str, Any] = field(default_factory=dict)
    results: int = 1
    is_random: bool = False

    @property
    def label(self) -> str:
        def show(x: Any) -> str:
            return "x".join(map(str, x.shape)) if isinstance(x, Operand) else str(x).replace(" ", "")

        shown = [show(x) for x in self.operands[:3] if x is not None]
        return " ".join([*shown, *(f"{name}={show(value)}" for name, value in self.attributes.items())])

    def build(self) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
        rng, names, feeds, constants = np.random.default_rng(0), [], {}, []
        for i, x in enumerate(self.operands):
            names.append("" if x is None else f"x{i}")
            if isinstance(x, Operand) and x.is_fed:
                feeds[names[i]] = np.asarray(x.make(rng))
            elif x is not None:
                array = np.asarray(x.make(rng) if isinstance(x, Operand) else x)
                is_plain_float = array.dtype == np.float64 and not isinstance(x, Operand)
                constants.append(
                    numpy_helper.from_array(np.float32(array) if is_plain_float else array, names[i])
                )
        domain, _, op = self.op.rpartition(".")
        outputs = [f"y{i}" for i in range(self.results)]
        graph = helper.make_graph(
            [helper.make_node(op, names, outputs, domain=domain, **self.attributes)],
            op,
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
                for name, x in feeds.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            constants,
        )
        version = 16 if domain else VERSIONS.get(op, 24)
        opsets = [helper.make_opsetid("", version), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=11), feeds


# Where ONNX Runtime has no kernel for opset 24's form of an operator, or that opset lacks it.
VERSIONS = dict.fromkeys(
    [
        "Bernoulli",
        "GlobalLpPool",
        "MaxRoiPool",
        "Multinomial",
        "RandomNormal",
        "RandomNormalLike",
        "RandomUniform",
        "RandomUniformLike",
        "RoiAlign",
        "SimplifiedLayerNormalization",
    ],
    16,
) | {"BitCast": 26, "CumProd": 26}


def case(op: str, *operands: Any, results: int = 1, is_random: bool = False, **attributes: Any) -> Case:
    return Case(op, operands, attributes, results, is_random)


def elementwise() -> Iterator[Case]:
    anywhere = """Abs Asinh Atan Ceil Celu Cos Cosh Dropout Elu Erf Exp Floor Gelu HardSigmoid HardSwish
        Identity IsInf IsNaN LeakyRelu Mish Neg Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh
        Softplus Softsign Swish Tanh ThresholdedRelu com.microsoft.FastGelu com.microsoft.Gelu
        com.microsoft.QuickGelu"""
    domains = {anywhere: (-4, 4), "Acos Asin Atanh Tan": (-0.99, 0.99), "Acosh Log Sqrt": (1, 50)}
    for shape in SIZES:
        x, positive, words, mask = (
            normal(*shape),
            uniform(0.1, 4, *shape),
            integers(999, *shape),
            flags(0.5, *shape),
        )
        row = normal(shape[1], 1, 1) if shape == IMAGE else normal(shape[-1])
        for ops, limits in domains.items():
            yield from (case(op, uniform(*limits, *shape)) for op in ops.split())
        for op in [
            "Add",
            "Sub",
            "Mul",
            "Div",
            "Max",
            "Min",
            "Equal",
            "Greater",
            "GreaterOrEqual",
            "Less",
            "LessOrEqual",
            "PRelu",
        ]:
            yield case(op, x, x if shape == TOKENS and op != "PRelu" else row)
        yield from (case(op, x, x, x) for op in ("Sum", "Mean"))
        yield from (case(op, mask, mask) for op in ("And", "Or", "Xor"))
        yield from (case(op, words, words) for op in ("BitwiseAnd", "BitwiseOr", "BitwiseXor"))
        yield case("Not", mask)
        yield case("BitwiseNot", words)
        yield case("BitShift", levels(*shape), np.uint8(4), direction="RIGHT")
        yield case("BitCast", x, to=TensorProto.INT32)
        yield case("Gelu", x, approximate="tanh")
        yield case("Clip", x, 0.0, 6.0)
        yield case("Where", mask, x, x)
        yield from (case("Pow", positive, exponent) for exponent in (2.0, 0.3, x))
        yield from (case(op, words, 7) for op in ("Mod", "Div"))
        yield case("Mod", x, positive, fmod=1)
        yield from (
            case("Cast", x, to=to) for to in (TensorProto.FLOAT16, TensorProto.INT64, TensorProto.BOOL)
        )
        yield case("CastLike", levels(*shape), 0.0)
    for shape in (TOKENS, (1, 1024, 2560)):
        x, bias = normal(*shape), weights(shape[-1])
        yield case("com.microsoft.BiasGelu", x, bias)


def reductions() -> Iterator[Case]:
    layouts = (TOKENS, [-1]), (IMAGE, [2, 3]), (IMAGE, [1])
    for op in ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]:
        yield from (case(f"Reduce{op}", uniform(0.99, 1.01, *shape), axes) for shape, axes in layouts)
    yield from (case(op, normal(4_000_000)) for op in ("ReduceSum", "ReduceMax"))
    yield case("ReduceSum", normal(4096, 512), [0])
    yield case("ReduceSum", normal(100_000, 3), [1])
    for shape, axis in (((1, 150_000), 1), ((8400, 80), 1), ((1, 21, 256, 256), 1)):
        for op in ("ArgMax", "ArgMin", "Hardmax", "LogSoftmax", "Softmax"):
            yield case(op, normal(*shape), axis=axis)
    yield case("Softmax", normal(12, 128, 128))
    for op in ("CumSum", "CumProd"):
        yield from (case(op, uniform(0.99, 1.01, 64, 4000), axis) for axis in (0, 1))
    yield case("CumSum", integers(2, 8, 512), 1)
    for shape in (IMAGE, (1, 2048, 7, 7)):
        yield from (case(op, normal(*shape)) for op in ("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool"))
    for rows, classes in ((128, 30_000), (4096, 10)):
        for op in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"):
            yield case(op, normal(rows, classes), integers(classes, rows))


def norms() -> Iterator[Case]:
    for shape in (IMAGE, SMALL_IMAGE):
        x, each = normal(*shape), uniform(0.5, 2, shape[1]).fixed()
        yield case("BatchNormalization", x, each, each, each, each)
        yield case("InstanceNormalization", x, each, each)
        yield case("GroupNormalization", x, each, each, num_groups=32)
        yield case("MeanVarianceNormalization", x)
        yield case("LRN", x, size=5)
        yield case("LpNormalization", x, axis=1)
    for shape in (TOKENS, (1, 3136, 96)):
        x, each = normal(*shape), weights(shape[-1])
        yield case("LayerNormalization", x, each, each)
        yield from (case(op, x, each) for op in ("RMSNormalization", "SimplifiedLayerNormalization"))
        yield case("LpNormalization", x)
        yield case("com.microsoft.SkipLayerNormalization", x, x, each, each)
        yield case("com.microsoft.SkipSimplifiedLayerNormalization", x, x, each)


def rearrangements() -> Iterator[Case]:
    for shape in SIZES:
        x, rank = normal(*shape), len(shape)
        yield from (case(op, x, [0]) for op in ("Squeeze", "Unsqueeze"))
        yield case("Flatten", x)
        yield case("Reshape", x, [-1, 16])
        yield from (case("Concat", x, x, axis=axis) for axis in (1, -1))
        yield from (case("Split", x, axis=axis, num_outputs=2, results=2) for axis in (1, -1))
        yield case("Slice", x, [1], [-1], [-1])
        yield case("Slice", x, [0], [1 << 30], [-1], [2])
        yield case("Tile", x, [2] + [1] * (rank - 2) + [2])
        yield case("Expand", normal(*shape[:-1], 1), list(shape))
        yield case("Trilu", x)
        yield case("CenterCropPad", x, [100, 100], axes=[-2, -1])
        for mode in ("constant", "reflect", "edge", "wrap"):
            yield case("Pad", x, ([0] * (rank - 2) + [3, 3]) * 2, mode=mode)
    yield case("Transpose", normal(2048, 2048))
    yield from (
        case("Transpose", normal(*shape), perm=[0, 2, 3, 1])
        for shape in (IMAGE, SMALL_IMAGE, (1, 3, 512, 512))
    )
    yield case("Transpose", normal(1, 512, 512, 3), perm=[0, 3, 1, 2])
    yield from (
        case("Transpose", normal(1, 128, 12, 64), perm=order) for order in ([0, 2, 1, 3], [0, 2, 3, 1])
    )
    for mode in ("DCR", "CRD"):
        yield case("DepthToSpace", normal(*IMAGE), blocksize=2, mode=mode)
    yield from (case("SpaceToDepth", normal(*shape), blocksize=2) for shape in (IMAGE, (1, 3, 640, 640)))
    for side in (128, 1024):
        size = Operand((2,), lambda _, side=side: np.array([side, side]))
        yield case("ConstantOfShape", size)
        yield case("EyeLike", normal(side, side))
        yield case("Range", 0, Operand((), lambda _, side=side: np.array(side * side)), 1)


def indexing() -> Iterator[Case]:
    for rows, width, count in ((30_000, 768, 128), (50_000, 64, 20_000)):
        table = normal(rows, width)
        yield case("Gather", table, integers(rows, count))
        yield case("GatherND", table, integers(rows, count, 1))
    yield case("Gather", normal(*TOKENS), integers(768, 300), axis=2)
    yield case("GatherND", normal(512, 512), integers(512, 50_000, 2))
    for rows, width, count in ((8400, 4, 300), (5000, 64, 4000)):
        table, places = normal(rows, width), integers(rows, count, width)
        yield case("GatherElements", table, places)
        yield case("ScatterElements", table, places, normal(count, width), reduction="add")
        yield case("ScatterND", table, distinct_rows(rows, count), normal(count, width))
    yield case("GatherElements", normal(512, 1000), integers(1000, 512, 500), axis=1)
    for count, depth in ((128, 1000), (100_000, 10)):
        yield case("OneHot", integers(depth, count), depth, [0.0, 1.0])
    for steps, batch, width in ((100, 8, 256), (1000, 32, 16)):
        yield case(
            "ReverseSequence", normal(steps, batch, width), integers(steps, batch).then(lambda n: n + 1)
        )
    for written in (1, 128):
        yield case("TensorScatter", normal(1, 8, 1024, 64), normal(1, 8, written, 64), integers(512, 1))


def searches() -> Iterator[Case]:
    for shape, k in (
        ((1, 672_000), 300),
        ((512, 1000), 5),
        ((1, 50_000), 50),
        ((1, 50_000), 50_000),
        ((8400, 80), 1),
    ):
        yield case("TopK", normal(*shape), [k], results=2)
    for share in (0.01, 0.5):
        yield case("NonZero", flags(share, 1000, 1000))
        yield case("Compress", normal(8400, 84), flags(share, 8400), axis=0)
    yield case("Compress", normal(500_000), flags(0.2, 500_000))
    yield from (case("Unique", integers(high, 100_000), results=4) for high in (20, 50_000))
    for classes, count, power in ((80, 8400, 200), (1, 1000, 1), (1, 8400, 20)):
        scores = uniform(0, 1, 1, classes, count).then(lambda x, power=power: x**power)
        yield case("NonMaxSuppression", boxes(640, 1, count), scores, [100], [0.5], [0.25])


def windows() -> Iterator[Case]:
    for op in ("MaxPool", "AveragePool", "LpPool"):
        yield case(op, normal(*IMAGE), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        yield case(op, normal(*IMAGE), kernel_shape=[2, 2], strides=[2, 2])
        yield case(op, normal(1, 256, 20, 20), kernel_shape=[5, 5], pads=[2] * 4)
        yield case(op, normal(1, 64, 8000), kernel_shape=[4], strides=[4])
    for channels, side in ((64, 56), (256, 7)):
        shape = 1, channels, side, side
        places = Operand(shape, lambda _, shape=shape: np.arange(np.prod(shape)).reshape(shape) * 4)
        yield case("MaxUnpool", normal(*shape), places, kernel_shape=[2, 2], strides=[2, 2])
        yield case("Col2Im", normal(1, channels * 9, side * side), [side, side], [3, 3], pads=[1] * 4)
        offsets = normal(1, 18, side, side)
        yield case("DeformConv", normal(*shape), weights(channels, channels, 3, 3), offsets, pads=[1] * 4)
    for shape, scale in ((SMALL_IMAGE, 2.0), ((1, 21, 128, 128), 4.0), ((1, 3, 720, 1280), 0.5)):
        for mode in ("nearest", "linear", "cubic"):
            yield case("Resize", normal(*shape), None, [1.0, 1.0, scale, scale], mode=mode)
    for shape, grid in (((8, 32, 64, 64), (8, 900, 4, 2)), ((1, 3, 256, 256), (1, 256, 256, 2))):
        for mode in ("nearest", "linear"):
            yield case("GridSample", normal(*shape), uniform(-1, 1, *grid), mode=mode)
    for side in (32, 256):
        yield case("AffineGrid", normal(4, 2, 3), [4, 3, side, side])
    for count in (10, 300):
        image, regions = normal(1, 256, 50, 50), boxes(50, count)
        yield case(
            "RoiAlign", image, regions, integers(1, count), output_height=7, output_width=7, sampling_ratio=2
        )
        yield case("MaxRoiPool", image, regions.then(lambda x: np.insert(x, 0, 0, 1)), pooled_shape=[7, 7])


def convolutions() -> Iterator[Case]:
    def conv(shape: Shape, filters: int, *window: int, op: str = "Conv", **more: Any) -> Case:
        kernel = weights(filters, shape[1] // more.get("group", 1), *window)
        return case(op, normal(*shape), kernel, **{"pads": [taps // 2 for taps in window] * 2} | more)

    yield conv((1, 3, 224, 224), 64, 7, 7, strides=[2, 2])
    yield conv((1, 3, 224, 224), 32, 3, 3, strides=[2, 2])
    yield conv((1, 3, 224, 224), 384, 16, 16, strides=[16, 16], pads=[0] * 4)
    yield conv((1, 64, 56, 56), 64, 3, 3)
    yield conv((1, 512, 7, 7), 512, 3, 3)
    yield conv((1, 8, 180, 150), 128, 1, 1)
    yield conv(SMALL_IMAGE, 1024, 1, 1)
    yield from (conv((1, 32, 256, 256), filters, 3, 3) for filters in (1, 3))
    yield from (conv((1, 128, 56, 56), 128, 3, 3, group=group) for group in (16, 32, 128))
    yield conv((1, 384, 14, 14), 384, 7, 7, group=384)
    yield conv((1, 32, 112, 112), 64, 3, 3, group=32)
    yield conv((1, 64, 8000), 64, 7, dilations=[3], pads=[9, 9])
    yield conv((1, 1, 16_000), 512, 10, strides=[5], pads=[0, 0])
    yield conv((1, 256, 400), 256, 31, group=256)
    yield conv((1, 16, 16, 48, 48), 32, 3, 3, 3)
    yield conv(SMALL_IMAGE, 256, 3, 3, op="com.microsoft.FusedConv", activation="Relu")
    yield case("ConvTranspose", normal(1, 128, 32, 32), weights(128, 64, 4, 4), strides=[2, 2], pads=[1] * 4)
    yield case("ConvTranspose", normal(1, 24, 160, 160), weights(24, 1, 2, 2), strides=[2, 2])
    yield case("ConvTranspose", normal(1, 256, 300), weights(256, 128, 16), strides=[8], pads=[4, 4])


def products() -> Iterator[Case]:
    for rows in (1, 128):
        x = normal(rows, 768)
        yield case("MatMul", x, weights(768, 3072))
        yield case("MatMul", x, normal(768, 3072))
        yield from (
            case("Gemm", x, w, weights(3072), transB=1) for w in (weights(3072, 768), normal(3072, 768))
        )
        yield case("com.microsoft.FusedGemm", x, weights(768, 768), activation="Relu")
        yield case("com.microsoft.FusedMatMul", x, normal(768, 768), transB=1, alpha=0.5)
    yield case("Gemm", normal(4, 2048), normal(2048, 2048), transB=1)
    yield case("MatMul", normal(4, 2048), normal(2048, 2048))
    yield case("MatMul", normal(4096, 768), normal(768, 1))
    yield case("MatMul", normal(12, 128, 64), normal(12, 64, 128))
    yield case("MatMul", normal(4096, 8, 8), normal(4096, 8, 8))
    yield case("MatMul", normal(100_000, 3), weights(3, 3))
    yield case("MatMul", normal(256, 512).then(np.float64), weights(512, 512).then(np.float64))
    yield case("Einsum", normal(1, 100, 256), normal(1, 256, 64, 64), equation="bqc,bchw->bqhw")
    yield case("Einsum", normal(8, 12, 64), normal(8, 128, 12, 64), equation="bhd,bnhd->bhn")
    yield from (case("Det", normal(*shape)) for shape in ((10_000, 3, 3), (8, 32, 32)))


def sequences() -> Iterator[Case]:
    for op, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
        for steps, batch, size, ways in ((100, 1, 128, 1), (80, 4, 256, 2)):
            w = weights(ways, gates * size, size).then(lambda w: w / 2)
            direction = "bidirectional" if ways == 2 else "forward"
            yield case(op, normal(steps, batch, size), w, w, hidden_size=size, direction=direction)
    for queries, keys in ((128, 128), (1, 1024)):
        q, kv = normal(1, 12, queries, 64), normal(1, 12, keys, 64)
        yield case("Attention", q, kv, kv, is_causal=int(queries > 1))
        q, kv = normal(1, queries, 768), normal(1, keys, 768)
        yield case("com.microsoft.MultiHeadAttention", q, kv, kv, num_heads=12)
    for length in (16, 512):
        x, table, places = normal(1, 12, length, 64), weights(2048, 32), integers(2048, 1, length)
        yield case("RotaryEmbedding", x, table, table, places)
        yield case("com.microsoft.RotaryEmbedding", x, places, table, table)
        yield case(
            "com.microsoft.Attention", normal(1, length, 768), weights(768, 2304), weights(2304), num_heads=12
        )
    for rows, length in ((300, 512), (300, 400), (1, 65_536)):
        yield case("DFT", normal(rows, length, 1), onesided=1)
    yield case("DFT", normal(64, 1024, 2), inverse=1)
    for length, step in ((512, 160), (2048, 512)):
        yield case("STFT", normal(1, 160_000, 1), step, weights(length))


def quantised() -> Iterator[Case]:
    middle, centre, step = np.uint8(128), np.int8(0), 0.02
    for shape in SIZES:
        x = levels(*shape)
        yield case("QuantizeLinear", normal(*shape), step, middle)
        yield case("DequantizeLinear", x, step, middle)
        yield case("DynamicQuantizeLinear", normal(*shape), results=3)
        for op in ("Add", "Mul"):
            yield case(f"com.microsoft.QLinear{op}", x, step, middle, x, step, middle, 0.05, middle)
        for op in ("LeakyRelu", "Sigmoid"):
            yield case(f"com.microsoft.QLinear{op}", x, step, middle, step, middle)
    for rows in (1, 128):
        x, w = levels(rows, 768), level_weights(768, 3072)
        yield case("MatMulInteger", x, w, middle)
        yield case("QLinearMatMul", x, step, middle, w, step, centre, 1.0, middle)
        yield case("com.microsoft.DynamicQuantizeMatMul", normal(rows, 768), w, step)
        yield case("com.microsoft.MatMulIntegerToFloat", x, w, step, step, middle)
        packed, sizes = levels(3072, 24, 16).fixed(), {"K": 768, "N": 3072, "bits": 4, "block_size": 32}
        yield case("com.microsoft.MatMulNBits", normal(rows, 768), packed, weights(3072 * 24), **sizes)
    for shape, taps in (((1, 64, 56, 56), 3), (SMALL_IMAGE, 1)):
        x, w, pads = levels(*shape), level_weights(shape[1], shape[1], taps, taps), [taps // 2] * 4
        yield case("ConvInteger", x, w, middle, pads=pads)
        yield case("QLinearConv", x, step, middle, w, step, centre, 1.0, middle, pads=pads)


def fused_by_optimisers() -> Iterator[Case]:
    """What ONNX Runtime's own tools write into a file."""

    def ms(op: str, *operands: Any, **attributes: Any) -> Case:
        return case(f"com.microsoft.{op}", *operands, **attributes)

    step, middle, centre, each = 0.02, np.uint8(128), np.int8(0), weights(768)
    for shape in (IMAGE, SMALL_IMAGE):
        x = levels(*shape), step, middle
        yield ms("QuantizeLinear", normal(*shape), step, middle)
        yield ms("DequantizeLinear", *x)
        yield ms("QLinearAveragePool", *x, step, middle, kernel_shape=[2, 2], strides=[2, 2])
        yield ms("QLinearGlobalAveragePool", *x, step, middle)
        yield ms("QLinearConcat", 0.05, middle, *x, *x, axis=1)
        yield ms("QLinearSoftmax", *x, 1 / 256, np.uint8(0), axis=-1, opset=13)
        yield ms("QLinearWhere", flags(0.5, *shape), *x, *x, 0.05, middle)
    for length in (16, 256):
        ids, x = integers(30_000, 1, length, dtype=np.int32), levels(1, length, 768)
        yield ms(
            "EmbedLayerNormalization",
            ids,
            None,
            weights(30_000, 768),
            weights(512, 768),
            None,
            each,
            each,
            results=2,
        )
        yield ms("GatherBlockQuantized", levels(30_000, 384).fixed(), ids, weights(30_000, 24), block_size=32)
        yield ms("QGemm", levels(length, 768), step, middle, level_weights(768, 3072), step, centre)
        yield ms(
            "QAttention",
            x,
            level_weights(768, 2304),
            weights(2304),
            0.01,
            1e-3,
            None,
            middle,
            centre,
            num_heads=12,
        )
        kv, last = normal(1, length, 256), np.int32([length - 1])
        heads = {"num_heads": 12, "kv_num_heads": 4, "results": 3}
        yield ms(
            "GroupQueryAttention", normal(1, length, 768), kv, kv, None, None, last, np.int32(length), **heads
        )
        w, scaling = level_weights(1, 256, 1024), (np.float32([1e-3]), np.int8([0]))
        yield ms(
            "DynamicQuantizeLSTM", normal(length, 1, 256), w, w, *[None] * 5, *scaling * 2, hidden_size=256
        )


def draws() -> Iterator[Case]:
    for shape in SIZES:
        for op in ("RandomNormal", "RandomUniform"):
            yield case(op, shape=list(shape), is_random=True)
            yield case(f"{op}Like", normal(*shape), is_random=True)
        yield case("Bernoulli", uniform(0, 1, *shape), is_random=True)
    yield from (case("Multinomial", normal(*shape), is_random=True) for shape in ((1, 50_000), (256, 100)))


FAMILIES = (
    *(elementwise, reductions, norms, rearrangements, indexing, searches),
    *(windows, convolutions, products, sequences, quantised, fused_by_optimisers, draws),
)
CASES = [each for family in FAMILIES for each in family()]
