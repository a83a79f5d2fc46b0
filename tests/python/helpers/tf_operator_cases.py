"""Calls of TensorFlow's operators, by their raw names. An array is an input, and anything else a constant."""

import itertools
from dataclasses import dataclass, field

import numpy as np

from tf_checks import bools, floats, ints

CASES = []
NAN, INF = np.nan, np.inf


@dataclass
class Case:
    op: str
    inputs: tuple
    attributes: dict
    options: dict = field(default_factory=dict)

    def but(self, **options):
        """`graph=False` where a size depends on data, `symbolic=False` where a size decides structure,
        `xla=True` where only XLA runs it on a CPU, and `outputs` where the others are not defined."""
        self.options.update(options)


def case(op, *inputs, **attributes):
    CASES.append(Case(op, inputs, attributes))
    return CASES[-1]


def f32(*values):
    return np.float32(values)


def i32(*values):
    return np.int32(values)


# ---- Element-wise ----

SPECIAL = np.concatenate([floats(20) * 3, f32(0, 1, -1, 0.5, 1.5, 2.5, -2.5, INF, -INF, NAN)]).reshape(3, 10)
FINITE = floats(3, 11) * 4
for op in [
    "Abs",
    "Acos",
    "Acosh",
    "Asin",
    "Asinh",
    "Atan",
    "Atanh",
    "Ceil",
    "Cos",
    "Erf",
    "Erfc",
    "Floor",
    "Inv",
    "IsFinite",
    "IsInf",
    "IsNan",
    "Log",
    "Log1p",
    "Neg",
    "Reciprocal",
    "Rint",
    "Round",
    "Rsqrt",
    "Sign",
    "Sin",
    "Sqrt",
    "Square",
    "Tanh",
    "Sigmoid",
    "Identity",
    "StopGradient",
    "Snapshot",
    "DeepCopy",
    "GuaranteeConst",
    "PreventGradient",
    "OnesLike",
    "ZerosLike",
]:
    case(op, SPECIAL)
for op in [
    "Cosh",
    "Elu",
    "Exp",
    "Expm1",
    "Lgamma",
    "Relu",
    "Relu6",
    "Selu",
    "Sinh",
    "Softplus",
    "Softsign",
    "LeakyRelu",
]:
    case(op, FINITE)
case("Tan", floats(3, 5, low=-1.4, high=1.4))
case("LeakyRelu", FINITE, alpha=1.7)
for op in ["Abs", "Neg", "Sign", "Square", "Round", "Relu", "Relu6", "Invert"]:
    case(op, ints(4, 5))
for op in ["Sigmoid", "Softplus", "Rsqrt", "Erfc"]:
    case(op, floats(9, dtype=np.float64)).but(tolerance=1e-12)
    case(op, floats(9, dtype=np.float16)).but(tolerance=2e-3)  # Two units in the last place.

WHOLE = ints(3, 1, 4, low=-3, high=4).astype(np.float32)
for op in [
    "Add",
    "AddV2",
    "Atan2",
    "Div",
    "DivNoNan",
    "Equal",
    "FloorDiv",
    "FloorMod",
    "Greater",
    "GreaterEqual",
    "Less",
    "LessEqual",
    "Maximum",
    "Minimum",
    "Mod",
    "Mul",
    "MulNoNan",
    "NotEqual",
    "Pow",
    "RealDiv",
    "SquaredDifference",
    "Sub",
    "TruncateDiv",
    "TruncateMod",
    "Xdivy",
    "Xlog1py",
    "Xlogy",
]:
    case(op, np.concatenate([WHOLE, floats(2, 1, 4)]), np.concatenate([WHOLE[:, 0], floats(2, 4)]))
for op in [
    "AddV2",
    "BitwiseAnd",
    "BitwiseOr",
    "BitwiseXor",
    "Div",
    "FloorDiv",
    "FloorMod",
    "Maximum",
    "Mod",
    "Mul",
    "TruncateDiv",
    "TruncateMod",
]:
    case(op, ints(5, 4, low=-99, high=99), i32(7, -7, 1, -3))
for op in ("LeftShift", "RightShift"):
    case(op, ints(2, 5), i32(-1, 0, 3, 31, 40))
    case(op, ints(5, low=0, high=255, dtype=np.uint8), np.uint8([0, 1, 7, 8, 200]))
case("Pow", i32(-3, 2, 7, 0, -1, -1, 1), i32(5, 30, 0, 0, 101, 100, 999))
case("MulNoNan", f32(NAN, INF, 2), f32(0, 0, 3))
case("Equal", ints(2), ints(3), incompatible_shape_error=False).but(symbolic=False)
case("NotEqual", ints(3), ints(2, 3), incompatible_shape_error=False)
case("ApproximateEqual", floats(40), floats(40), tolerance=0.7)
for op in ("LogicalAnd", "LogicalOr"):
    case(op, bools(1, 4, 4, 3), bools(4, 3))
case("LogicalNot", bools(1, 4, 4, 3))
case("AddN", (floats(2, 3), floats(2, 3), floats(2, 3)))
case("AccumulateNV2", (floats(2, 3), floats(2, 3)), shape=[2, 3])
case("ClipByValue", FINITE, np.float32(-1), np.float32(2))
case("Select", bools(4), floats(4, 4), floats(4, 4))
case("Select", bools(), floats(2, 3), floats(2, 3))
case("SelectV2", bools(4), floats(4, 4), floats(4, 1))
for source, to in itertools.permutations(["bool", "int8", "uint8", "int64", "float16", "float32"], 2):
    case("Cast", floats(13, low=0 if "u" in source + to else -9, high=9).astype(source), DstT=to).but(
        tolerance=0
    )
for source, to in (("float32", "bfloat16"), ("float32", "float16"), ("float64", "float32")):
    case("Cast", floats(40, dtype=source), DstT=to, Truncate=True).but(tolerance=0)
for x, to in ((floats(3, 2), "int32"), (floats(3), "uint8"), (ints(3, 4, dtype=np.int16), "int64")):
    case("Bitcast", x, type=to)
case("FakeQuantWithMinMaxArgs", FINITE)
case("FakeQuantWithMinMaxArgs", FINITE, min=-1.3, max=4.1, num_bits=4, narrow_range=True)
case("FakeQuantWithMinMaxVars", FINITE, np.float32(0.5), np.float32(3), num_bits=5)
case("FakeQuantWithMinMaxVarsPerChannel", floats(5, 3), f32(-1, -2, -0.1), f32(1, 0.3, 2))
case("FakeQuantWithMinMaxVars", FINITE, np.float32(0), np.float32(0))
case("FakeQuantWithMinMaxVars", FINITE, np.float32(-2), np.float32(3), num_bits=12)
case("QuantizeAndDequantizeV2", floats(5, 3), np.float32(0), np.float32(0))
case("QuantizeAndDequantizeV3", floats(5, 3), np.float32(0), np.float32(1.5), 4, signed_input=False)
case(
    "QuantizeAndDequantizeV4",
    floats(5, 3),
    f32(0, 0, 0),
    f32(0, 0, 0),
    narrow_range=True,
    round_mode="HALF_UP",
    axis=1,
)
case("EnsureShape", floats(2, 3), shape=[None, 3])
case("PlaceholderWithDefault", floats(2, 3), shape=[None, 3])
case("CheckNumerics", FINITE, message="bad").but(graph=False)
case("CheckNumericsV2", FINITE, message="bad").but(graph=False)
case("Print", floats(2), (ints(1),), message="", first_n=0)
case("IdentityN", (floats(2), ints(3)))

# ---- Shapes ----

for op in ("Shape", "Size"):
    case(op, floats(2, 0, 3))
    case(op, floats(2, 3), out_type="int64")
case("ShapeN", (floats(2, 3), floats()))
case("Rank", floats(2, 3))
for shape in ([1, 2, 15], [-1, 5], [30], [3, -1, 2]):
    case("Reshape", floats(1, 30), shape)
case("Reshape", floats(1), [])
case("Reshape", floats(0, 6), [0, -1, 2]).but(symbolic=False)
case("Reshape", floats(4, 6), i32(3, -1, 2)).but(graph=False, symbolic=False)
for axis in (0, 2, -1, -3):
    case("ExpandDims", floats(1, 30), axis)
case("Squeeze", floats(1, 3, 1, 2)).but(symbolic=False)
case("Squeeze", floats(1, 3, 1, 2), axis=[-2])
case("Transpose", floats(2, 3, 4), [0, 2, 1])
case("ConjugateTranspose", floats(2, 3, 4), [2, 0, 1])
case("BroadcastTo", floats(3, 1), [2, 3, 4])
case("BroadcastArgs", [3, 1], i32(2, 1, 5)).but(graph=False, symbolic=False)
case("Tile", floats(2, 3), [2, 3])
case("Tile", floats(2, 3), i32(0, 2)).but(graph=False, symbolic=False)
case("Fill", [2, 3], floats())
case("Fill", i32(2, 3), ints()).but(graph=False, symbolic=False)
case("Empty", [2, 3], dtype="int32", init=True)
for bounds in ((2, 11, 3), (5, -4, -2), (0.5, 3.1, 0.25), (3, 3, 1)):
    case("Range", *bounds)
    case("Range", *(np.array(b, np.float32 if isinstance(b, float) else np.int32) for b in bounds)).but(
        graph=False
    )
for count in (1, 7):
    case("LinSpace", floats(), floats(), count)
for axis in (-1, 0, 1):
    case("OneHot", ints(2, 5, low=-1, high=6), 4, floats(), floats(), axis=axis)
for first, second, axis in (
    ((2, 3), (2, 3), 0), ((10, 3, 5), (2, 3, 5), 0), ((2, 3), (2, 3), 1), ((5, 8), (5, 4), 1),
    ((2, 8, 5), (2, 8, 6), -1), ((0,), (0,), 0),
):  # fmt: skip
    case("ConcatV2", (floats(*first), floats(*second)), axis)
case("Concat", 1, tuple(ints(2, k % 3) for k in range(40)))
for shape in ((3, 2, 1), (3,), ()):
    for axis in range(-len(shape) - 1, len(shape) + 1):
        case("Pack", (floats(*shape), floats(*shape)), axis=axis)
for axis, count in ((0, 2), (-1, 4), (1, 1)):
    case("Unpack", floats(2, 1, 4), num=count, axis=axis)
for axis, count in ((0, 1), (1, 3), (-1, 2)):
    case("Split", axis, floats(2, 6, 4), num_split=count)
case("SplitV", floats(2, 7), [1, -1, 0, 2], -1, num_split=4)
case("SplitV", floats(7, 2), i32(3, -1), 0, num_split=2).but(graph=False, symbolic=False)
case("Pad", floats(2, 3), [[1, 1], [2, 2]])
case("Pad", floats(2, 3), i32([0, 3], [2, 1])).but(graph=False, symbolic=False)
case("PadV2", floats(2, 3), [[1, 1], [2, 2]], floats())
for mode, amounts in (("REFLECT", [[1, 2], [0, 3]]), ("SYMMETRIC", [[3, 1], [4, 0]])):
    case("MirrorPad", floats(3, 4), amounts, mode=mode)
case("SpaceToBatchND", floats(2, 5, 4, 3), [3, 2], [[1, 0], [0, 2]])
case("SpaceToBatchND", floats(2, 6), [3], [[0, 0]])
case("BatchToSpaceND", floats(12, 2, 3, 2), [3, 2], [[1, 0], [0, 2]])
case("SpaceToBatch", floats(2, 3, 4, 2), [[1, 0], [0, 2]], block_size=2)
case("BatchToSpace", floats(8, 2, 3, 2), [[1, 0], [0, 2]], block_size=2)
case("SpaceToDepth", floats(2, 4, 6, 3), block_size=2)
case("DepthToSpace", floats(2, 2, 3, 18), block_size=3)
case("SpaceToDepth", floats(2, 3, 4, 6), block_size=2, data_format="NCHW").but(xla=True)
case("DepthToSpace", floats(2, 8, 2, 3), block_size=2, data_format="NCHW").but(xla=True)

# ---- Slices and gathers ----

case("Slice", floats(4, 5, 6), [1, 0, 2], [2, -1, 0])
case("Slice", floats(4, 5), i32(1, 2), [2, 3]).but(symbolic=False)
case("Slice", floats(4, 5), i32(1, 2), i32(-1, 2)).but(graph=False, symbolic=False)
case("StridedSlice", floats(6, 5), i32(-4, 4), i32(99, -9), [2, -1]).but(graph=False, symbolic=False)
case("StridedSlice", floats(6, 5), i32(-2), i32(-1), [1], shrink_axis_mask=1).but(symbolic=False)
case(
    "TensorStridedSliceUpdate", floats(4, 5), [0, 4], [0, 0], [2, -2], floats(2, 2), begin_mask=1, end_mask=1
)
for shape, indices, axis in (
    ((4,), (1,), 0), ((1, 4), (1,), 0), ((4,), (1, 2, 2), 0), ((2, 2), (1, 2, 2), 0), ((2, 2), (1, 2, 2), 1),
    ((3, 3, 3), (1, 1, 2), 0), ((3, 3, 3), (1, 1, 2), 2), ((4, 3, 5, 6), (1, 4), 0), ((4, 3), (), -1),
):  # fmt: skip
    for data in (floats, ints):
        case("GatherV2", data(*shape), ints(*indices, low=0, high=shape[axis]), axis)
case("GatherV2", floats(2, 3, 4, 5), ints(2, 6, 2, low=0, high=4), 2, batch_dims=1)
case("GatherV2", floats(2, 3, 4), ints(2, 3, 5, low=0, high=4, dtype=np.int64), -1, batch_dims=-1)
case("Gather", floats(4, 3), ints(1, 2, 2, low=0, high=4))
case("GatherNd", floats(2, 2), [[1, 0], [0, 1]])
case("GatherNd", floats(3, 4, 2), ints(5, 2, 2, low=0, high=3)).but(symbolic=False)
case("GatherNd", floats(3, 4, 2), ints(9, 2, low=-1, high=5), bad_indices_policy="IGNORE").but(symbolic=False)
case("ReverseV2", floats(2, 3, 4), [0, -1])
case("Reverse", floats(2, 3, 4), [False, True, True])
case("ReverseSequence", floats(5, 3, 2), i32(5, 0, 2), seq_dim=0, batch_dim=1)
case("Roll", floats(3, 5), [2, -7, 1], [0, 1, 0])
case("Roll", floats(3, 5), np.int32(-2), -1)

# ---- Scatters, segments and counts ----

PLACES = i32([0, 1], [2, 3], [0, 1], [1, 0])
for op in [
    "TensorScatterAdd",
    "TensorScatterMax",
    "TensorScatterMin",
    "TensorScatterSub",
    "TensorScatterUpdate",
    "ScatterNdNonAliasingAdd",
]:
    case(op, floats(3, 4, 2), PLACES, floats(4, 2)).but(symbolic=False)
case("TensorScatterAdd", floats(2, 3), PLACES - 1, floats(4), bad_indices_policy="IGNORE").but(symbolic=False)
case("ScatterNd", PLACES, floats(4, 2), [3, 4, 2]).but(symbolic=False)
case("SparseToDense", i32([0, 1], [2, 3]), [3, 4], floats(2), floats()).but(symbolic=False)
case("SparseToDense", i32(3, 1), [5], ints(), ints(), validate_indices=False)
for op in ("InplaceAdd", "InplaceSub", "InplaceUpdate"):
    case(op, floats(4, 3), i32(2, 0), floats(2, 3))
for op in ("DynamicStitch", "ParallelDynamicStitch"):
    case(op, (i32(4, 0), i32([1, 3], [5, 2])), (floats(2, 3), floats(2, 2, 3))).but(graph=False)
case("DynamicStitch", [[2, 0], [1, 0]], (floats(2), floats(2)))
case("DynamicPartition", floats(6, 2), i32(0, 2, 2, 0, 0, 2), num_partitions=3).but(graph=False)
SORTED = i32(0, 0, 2, 2, 2, 5)
for kind in ("Sum", "Prod", "Min", "Max"):
    case(f"Segment{kind}", floats(6, 3), SORTED).but(graph=False)
    case(f"Segment{kind}V2", floats(6, 3), SORTED, 7).but(xla=True)
    case(f"UnsortedSegment{kind}", floats(2, 3, 2), i32([3, -1, 0], [0, 3, 1]), 5).but(tolerance=0)
case("SegmentMean", floats(6, 3), SORTED).but(graph=False)
for kind in ("Sum", "Mean", "SqrtN"):
    case(f"SparseSegment{kind}", floats(4, 3), ints(6, low=0, high=4), SORTED).but(graph=False)
    case(f"SparseSegment{kind}WithNumSegments", floats(4, 3), ints(6, low=0, high=4), SORTED, 8)
case("Bincount", ints(3, 20, low=0, high=9), 6, floats(3, 20))
case("Bincount", ints(20, low=0, high=9), np.int32(12), ints(0)).but(graph=False)
case("DenseBincount", ints(3, 20, low=0, high=9), 6, floats(3, 20))
case("DenseBincount", ints(3, 5, low=0, high=9), 7, floats(0), binary_output=True)
case("HistogramFixedWidth", floats(5, 9), f32(-1, 1.5), 6, dtype="int64")

# ---- Searches ----

for op, axis in itertools.product(("ArgMax", "ArgMin"), (0, 1, -1)):
    case(op, ints(8, 4, 9), axis, output_type="int32" if axis else "int64")
case("TopKV2", ints(3, 9), 4)
case("TopKV2", floats(9), np.int32(3), index_type="int64").but(graph=False)
case("NthElement", floats(3, 9), np.int32(2), reverse=True)
case("InTopK", floats(8, 5), ints(8, low=0, high=5), k=2)
case("InTopKV2", np.concatenate([floats(7, 3), f32([0, NAN, 1])]), i32(0, 1, 2, 3, -1, 0, 1, 2), np.int32(2))
for op in ("LowerBound", "UpperBound"):
    case(op, np.sort(ints(2, 11)), ints(2, 20, low=-11, high=12), out_type="int64")
case("Bucketize", WHOLE, boundaries=[-2, 0, 0.5, 2])
case("InvertPermutation", i32(3, 0, 2, 1))
case("ListDiff", ints(12), ints(9)).but(graph=False)
for op in ("Unique", "UniqueWithCounts"):
    case(op, ints(30)).but(graph=False)
    case(f"{op}V2", ints(30).astype(np.float32), [0], out_idx="int64").but(graph=False)
case("Where", bools(3, 4)).but(graph=False)
case("Where", WHOLE).but(graph=False)

# ---- Reductions ----

for op in ["Sum", "Prod", "Min", "Max", "Mean", "EuclideanNorm"]:
    case(op, floats(8, 4, 9), [0, -2] if op != "Prod" else [1])
    case(op, ints(3, 4), 1, keep_dims=True)
    case(op, floats(3, 2), np.zeros(0, np.int32)).but(symbolic=False)
case("Max", floats(0, 3), 0)
case("All", bools(9, 2), 1)
case("Any", bools(2, 9), 0, keep_dims=True)
for op, exclusive, reverse in itertools.product(("Cumsum", "Cumprod"), (False, True), (False, True)):
    case(op, floats(3, 5), -1 if reverse else 0, exclusive=exclusive, reverse=reverse)
for op in ("Softmax", "LogSoftmax", "L2Loss"):
    case(op, floats(2, 3, 7) * 9)
case("SoftmaxCrossEntropyWithLogits", floats(4, 5), floats(4, 5, low=0, high=1))
case("SparseSoftmaxCrossEntropyWithLogits", floats(4, 5), i32(0, 4, 2, 2))

# ---- Matrices ----

for first, second in itertools.product((False, True), repeat=2):
    a, b = floats(*(3, 5)[:: -1 if first else 1]), floats(*(5, 4)[:: -1 if second else 1])
    case("MatMul", a, b, transpose_a=first, transpose_b=second)
case("BatchMatMul", floats(2, 5, 3), floats(2, 5, 4), adj_x=True)
case("BatchMatMulV2", floats(2, 1, 3, 5), floats(3, 4, 5), adj_y=True)
case("BatchMatMulV3", ints(2, 3, 5, dtype=np.int8) * 9, ints(5, 4, dtype=np.int8), Tout="int32")
for equation, shapes in (
    ("abc,cde->abde", [(2, 3, 4), (4, 2, 5)]),
    ("...qd,...kd->...qk", [(2, 3, 4), (1, 5, 4)]),
    ("ij->j", [(2, 3)]),
):
    case("Einsum", tuple(floats(*shape) for shape in shapes), equation=equation)
case("Cross", floats(4, 3), floats(4, 3))
for below, above in ((-1, 0), (1, 2)):
    case("MatrixBandPart", floats(2, 4, 5), np.int32(below), np.int32(above))
case("Diag", floats(2, 3))
case("DiagPart", floats(2, 3, 2, 3))
case("MatrixDiag", floats(2, 3))
case("MatrixDiagPart", floats(2, 3, 4))
case("MatrixSetDiag", floats(2, 3, 4), floats(2, 3))
case("MatrixDiagV3", floats(2, 3), -2, -1, -1, floats())
for version, align in (
    ("V2", {}),
    ("V3", {}),
    *(("V3", {"align": a}) for a in ("LEFT_RIGHT", "RIGHT_RIGHT")),
):
    case(f"MatrixDiag{version}", floats(2, 4, 3), [-1, 2], 3, 4, floats(), **align)
    case(f"MatrixDiagPart{version}", floats(2, 3, 4), [-2, 2], floats(), **align)
    case(f"MatrixSetDiag{version}", floats(2, 3, 4), floats(2, 4, 3), [-1, 2], **align)

# ---- Windows ----

for padding, strides, dilations in itertools.product(("SAME", "VALID"), ((1, 1), (2, 3)), ((1, 1), (2, 1))):
    if strides == (1, 1) or dilations == (1, 1):
        placed = {"padding": padding, "strides": [1, *strides, 1], "dilations": [1, *dilations, 1]}
        first = {
            "padding": padding,
            "strides": [1, 1, *strides],
            "dilations": [1, 1, *dilations],
            "data_format": "NCHW",
        }
        case("Conv2D", floats(2, 9, 8, 3), floats(3, 2, 3, 5), **placed)
        case("Conv2D", floats(2, 3, 9, 8), floats(3, 2, 3, 5), **first).but(xla=True)
for shape, weights in (((4, 8, 8, 176), (1, 1, 176, 32)), ((1, 17, 17, 19), (3, 3, 19, 19))):
    case("Conv2D", floats(*shape), floats(*weights), padding="SAME", strides=[1, 1, 1, 1])
EXPLICIT = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 0, 0, 1, 0, 0], "strides": [1, 2, 2, 1]}
SAME = {"padding": "SAME", "strides": [1, 2, 2, 1]}
case("Conv2D", floats(1, 5, 6, 3), floats(2, 2, 3, 4), **EXPLICIT)
case("Conv2D", floats(1, 5, 6, 4), floats(2, 2, 2, 6), **SAME).but(symbolic=False, xla=True)
case("Conv", floats(2, 3, 5, 6, 2), floats(2, 3, 2, 4), batch_dims=2, **SAME)
case("Conv3D", floats(1, 4, 5, 6, 2), floats(2, 3, 2, 2, 3), padding="SAME", strides=[1, 2, 1, 3, 1])
case(
    "Conv3D",
    floats(1, 2, 6, 7, 6),
    floats(2, 3, 2, 2, 3),
    padding="VALID",
    strides=[1] * 5,
    dilations=[1, 1, 2, 2, 3],
    data_format="NCDHW",
).but(xla=True)
for multiplier, placed in itertools.product((1, 2), (SAME, EXPLICIT)):
    weights = floats(3, 3, 4, multiplier)
    case("DepthwiseConv2dNative", floats(2, 7, 6, 4), weights, **placed).but(symbolic=False)
    case(
        "DepthwiseConv2dNativeBackpropInput", [2, 6, 6, 4], weights, floats(2, 3, 3, 4 * multiplier), **placed
    ).but(symbolic=False)
for size, padding, stride, given in (
    (7, "SAME", 2, 4),
    (8, "SAME", 2, 4),
    (8, "VALID", 2, 3),
    (9, "SAME", 4, 3),
    (5, "VALID", 1, 3),
):
    case(
        "Conv2DBackpropInput",
        [2, size, size, 3],
        floats(3, 3, 3, 4),
        floats(2, given, given, 4),
        padding=padding,
        strides=[1, stride, stride, 1],
    )
case("Conv2DBackpropInput", [6, 6], floats(3, 3, 3, 4), floats(2, 3, 3, 4), **EXPLICIT)
case(
    "Conv2DBackpropInput",
    [1, 4, 6, 5],
    floats(2, 3, 2, 6),
    floats(1, 6, 6, 5),
    padding="SAME",
    strides=[1] * 4,
    dilations=[1, 1, 3, 1],
    data_format="NCHW",
).but(xla=True, symbolic=False)
case(
    "Conv3DBackpropInputV2",
    [1, 4, 5, 6, 2],
    floats(2, 3, 2, 2, 3),
    floats(1, 2, 5, 2, 3),
    padding="SAME",
    strides=[1, 2, 1, 3, 1],
)
for op in ("MaxPool", "AvgPool"):
    for padding in ("SAME", "VALID"):
        case(op, floats(2, 10, 9, 2) - 9, ksize=[1, 2, 3, 1], strides=[1, 2, 1, 1], padding=padding)
        case(
            f"{op}3D",
            floats(1, 4, 5, 6, 2) - 9,
            ksize=[1, 3, 2, 3, 1],
            strides=[1, 1, 2, 2, 1],
            padding=padding,
        )
    case(
        op, floats(2, 3, 7, 6), ksize=[1, 1, 3, 3], strides=[1, 1, 2, 2], padding="SAME", data_format="NCHW"
    ).but(xla=True)
case("MaxPool", floats(1, 5, 6, 3) - 9, ksize=[1, 2, 2, 1], **EXPLICIT)
case("MaxPool", floats(1, 2, 3, 6), ksize=[1, 1, 1, 3], strides=[1, 1, 1, 3], padding="VALID")
case("MaxPoolV2", floats(1, 5, 6, 3), [1, 3, 2, 1], [1, 2, 1, 1], padding="SAME")
for counts_batch in (False, True):
    case(
        "MaxPoolWithArgmax",
        floats(2, 5, 6, 3),
        ksize=[1, 3, 2, 1],
        include_batch_in_index=counts_batch,
        **SAME,
    )
case("Dilation2D", floats(1, 7, 6, 2), floats(2, 3, 2), rates=[1, 2, 1, 1], **SAME).but(symbolic=False)
case("ExtractImagePatches", floats(2, 7, 6, 2), ksizes=[1, 2, 3, 1], rates=[1, 2, 1, 1], **SAME)

# ---- Norms ----

case("BiasAdd", floats(2, 3, 4), floats(4))
case("BiasAdd", floats(2, 3, 4, 5), floats(3), data_format="NCHW")
case("BiasAddV1", floats(2, 4), floats(4))
STATISTICS = (floats(3), floats(3), floats(3), floats(3, low=0.1, high=2))
for op in ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"):
    case(op, floats(2, 4, 5, 3), *STATISTICS, is_training=False).but(outputs=3)
    case(op, floats(2, 3, 4, 5), *STATISTICS, data_format="NCHW", epsilon=0.1).but(outputs=5)
case(
    "FusedBatchNormV3", floats(2, 2, 4, 5, 3), *STATISTICS, data_format="NDHWC", exponential_avg_factor=0.25
).but(outputs=3)
case("LRN", floats(1, 3, 4, 20))
case("LRN", floats(1, 3, 20, 20), depth_radius=3, bias=2.0, alpha=0.3, beta=0.75)
case("AdjustContrastv2", floats(2, 4, 5, 3), np.float32(1.7))

# ---- Images ----

PICTURE = floats(2, 7, 10, 3)
for size in ([11, 4], [1, 23]):
    for op in ("ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic"):
        for grid in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
            case(op, PICTURE, size, **grid)
    for aligned in (False, True):
        case("ResizeArea", PICTURE, size, align_corners=aligned)
case("ResizeBilinear", ints(1, 4, 5, 3, low=0, high=255, dtype=np.uint8), i32(6, 3)).but(
    graph=False, symbolic=False
)
for kernel in [
    "lanczos1",
    "lanczos3",
    "lanczos5",
    "gaussian",
    "box",
    "triangle",
    "keyscubic",
    "mitchellcubic",
]:
    case(
        "ScaleAndTranslate",
        PICTURE,
        [12, 5],
        [1.3, 0.4],
        [1.5, -0.3],
        kernel_type=kernel,
        antialias=kernel != "lanczos1",
    )
case("ScaleAndTranslate", PICTURE, [3, 5], f32(0.3, 0.6), f32(0, 0.5)).but(graph=False)
for method, size in (("bilinear", [3, 4]), ("nearest", [1, 5])):
    case(
        "CropAndResize",
        PICTURE,
        floats(5, 4, low=-0.2, high=1.2),
        i32(0, 1, 1, 0, 1),
        size,
        method=method,
        extrapolation_value=-7.0,
    )

BOXES, SCORES = floats(40, 4, low=0, high=1), floats(40)
case("NonMaxSuppression", BOXES, SCORES, 30, iou_threshold=0.2).but(graph=False)
case("NonMaxSuppressionV2", BOXES, np.round(SCORES), np.int32(7), np.float32(0.1)).but(graph=False)
case("NonMaxSuppressionV3", BOXES, SCORES, 99, 0.3, np.float32(-0.5)).but(graph=False)
case("NonMaxSuppressionV3", BOXES[:0], SCORES[:0], 5, 0.3, 0.0).but(graph=False)
case("NonMaxSuppressionV4", BOXES, SCORES, 50, 0.3, 0.0, pad_to_max_output_size=True)
for sigma in (0.0, 0.4):
    case("NonMaxSuppressionV5", BOXES, abs(SCORES), 25, 0.3, 0.2, sigma).but(graph=False)
for sets, flag in ((1, False), (3, True)):
    case(
        "CombinedNonMaxSuppression",
        floats(2, 12, sets, 4, low=-0.2, high=1.2),
        floats(2, 12, 3),
        4,
        15,
        0.3,
        0.1,
        pad_per_class=flag,
        clip_boxes=flag,
    )

# ---- Recurrent cells ----

LSTM = (floats(2, 4), floats(2, 4), floats(7, 16), floats(4), floats(4), floats(4), floats(16))
for options in ({}, {"forget_bias": 0.0, "cell_clip": -1.0}, {"cell_clip": 0.4, "use_peephole": True}):
    case("LSTMBlockCell", floats(2, 3), *LSTM, **options)
    case("BlockLSTM", np.int64(5), floats(5, 2, 3), *LSTM, **options)
case("BlockLSTMV2", np.int64(5), floats(5, 2, 3), *LSTM, use_peephole=True)
case("BlockLSTM", np.int64(17), floats(20, 2, 3), *LSTM).but(graph=False, outputs=(1, 6))
case("GRUBlockCell", floats(2, 3), floats(2, 4), floats(7, 8), floats(7, 4), floats(8), floats(4))


# ---- Linear systems ----

SQUARES = floats(2, 4, 4) + 3 * np.eye(4, dtype=np.float32)[::-1]
case("MatrixInverse", SQUARES)
case("MatrixInverse", SQUARES.astype(np.float64), adjoint=True)
case("MatrixSolve", SQUARES, floats(2, 4, 3), adjoint=True)
case("MatrixTriangularSolve", SQUARES[:, ::-1], floats(4, 2), lower=False)
case("MatrixDeterminant", SQUARES)
case("LogMatrixDeterminant", SQUARES)

# ---- Warps ----

WARPS = np.float32(
    [[0.9, 0.21, -3.3, -0.23, 1.3, 1.11, 0.01, 0.02], [3.1, 0.13, -9.27, 0.3, -2.7, 7.43, 0, 0]]
)
case(
    "ImageProjectiveTransformV2",
    ints(2, 5, 6, 3, low=0, dtype=np.uint8),
    WARPS[:1],
    [4, 7],
    interpolation="NEAREST",
)
for mode in ("CONSTANT", "REFLECT", "WRAP", "NEAREST"):
    case(
        "ImageProjectiveTransformV3",
        floats(2, 5, 6, 3),
        WARPS,
        [7, 8],
        0.5,
        interpolation="BILINEAR",
        fill_mode=mode,
    )

# ---- Sparse and ragged values ----

COORDINATES, DENSE_SHAPE = np.int64([[0, 1], [3, 2], [0, 0], [3, 0]]), np.int64([5, 4])
SPLITS = np.int64([0, 3, 3, 4, 6])
case("SparseReshape", COORDINATES, DENSE_SHAPE, [2, -1, 2]).but(graph=False)
case("SparseReorder", COORDINATES, floats(4), DENSE_SHAPE).but(symbolic=False)
case("SparseFillEmptyRows", COORDINATES, floats(4), DENSE_SHAPE, np.float32(7)).but(graph=False)
case("SparseTensorDenseAdd", COORDINATES, floats(4), DENSE_SHAPE, floats(5, 4)).but(symbolic=False)
case("SparseTensorDenseMatMul", COORDINATES, floats(4), DENSE_SHAPE, floats(4, 3)).but(graph=False)
case(
    "SparseTensorDenseMatMul",
    COORDINATES,
    floats(4),
    DENSE_SHAPE,
    floats(3, 5),
    adjoint_a=True,
    adjoint_b=True,
).but(graph=False)
for shape in (-1, [3, 2, 2], [-1, 5, -1]):
    case(
        "RaggedTensorToTensor",
        shape,
        floats(6, 2),
        np.float32(9),
        (SPLITS,),
        row_partition_types=["ROW_SPLITS"],
    ).but(graph=False)
case(
    "RaggedTensorToTensor",
    -1,
    floats(5),
    0.0,
    (np.int64(4), np.int64([0, 0, 2]), np.int64([0, 1, 1, 1, 2])),
    row_partition_types=["FIRST_DIM_SIZE", "VALUE_ROWIDS", "VALUE_ROWIDS"],
).but(graph=False)
case("RaggedTensorToSparse", (np.int64([0, 1, 4]), SPLITS), floats(6))
case("RaggedRange", i32(0, 5, 3, 9), i32(3, 5, 10, 2), i32(1, 1, 3, -2)).but(graph=False)
case("RaggedRange", np.float32(0), f32(1, 2.6), np.float32(0.5)).but(graph=False)
case("RaggedGather", (SPLITS,), floats(6, 2), i32(3, 1, 0, 3), OUTPUT_RAGGED_RANK=1).but(graph=False)
case("CTCGreedyDecoder", floats(9, 3, 3), i32(9, 0, 6), merge_repeated=True).but(graph=False)
case("CTCGreedyDecoder", floats(9, 3, 3), i32(9, 4, 6), blank_index=0).but(graph=False)
