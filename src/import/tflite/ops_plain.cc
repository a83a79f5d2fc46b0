// Operators that are TensorFlow's under other names, or short formulas.

#include <set>

#include "import/gather.h"
#include "import/sizes.h"
#include "import/tflite/node.h"
#include "ops/arrange.h"
#include "ops/core/indexing.h"
#include "ops/core/reduce.h"
#include "ops/formulas.h"

namespace ferrule::import::tflite {
namespace {

/// An attribute, and the field of the options that holds it.
struct Option {
  enum Type : uint8_t { Flag, Integer, Real };
  std::string_view name;
  int field;
  Type type = Flag;
};

auto same_as(std::string_view op, const std::vector<Option>& options = {}) {
  return [=](Node& n) {
    return n.as_tensorflow(op, n.items(), map(options, [&](const Option& option) -> Attribute {
                             if (option.type == Option::Flag) return {option.name, n.flag(option.field)};
                             if (option.type == Option::Integer)
                               return {option.name, n.int_option(option.field)};
                             return {option.name, n.options().number<float>(option.field)};
                           }));
  };
}

auto with_activation(std::string_view op) {
  return [op](Node& n) { return n.activated(n.as_tensorflow(op, n.items())[0].tensor(), 0); };
}

auto clipped(double low, double high) {
  return [=](Node& n) { return minimum(maximum(n.input(0), low), high); };
}

/// An axis may be named twice.
auto reducing(std::string_view op) {
  return [op](Node& n) {
    std::optional<Ints> given = ir::to_ints(all_elements(n.input(1)).value_or(Dims{arith::size_var("")}));
    if (!given) throw n.unsupported("a choice of axes that depends on data");
    std::set<int64_t> axes;
    for (int64_t axis : *given) axes.insert(resolve_axis(axis, n.input(0).rank()));
    return n.as_tensorflow(op, {n.item(0), n.vector(Ints(axes.begin(), axes.end()))},
                           {{"keep_dims", n.flag(0)}});
  };
}

Items reshape_as_given(Node& n) {
  bool is_input = n.has_input(1) && n.stored(1).rank() == 1;
  return n.as_tensorflow("Reshape",
                         {n.item(0), is_input ? n.stored(1) : n.vector(n.options().numbers<int32_t>(0))});
}

Items join_inputs(Node& n) {
  if (n.flag(1)) throw n.unsupported("a fused activation");
  return n.as_tensorflow("ConcatV2", concat(n.items(), {n.scalar(n.int_option(0))}));
}

Items pad_with_real_zeros(Node& n) {
  return n.as_tensorflow("PadV2",
                         {n.item(0), n.item(1), n.moves_levels() ? n.zero_of(0) : n.input(0).scalar(0.0)});
}

Items strided_slice(Node& n) {
  auto mask = [&](std::string_view name, int field) { return Attribute{name, n.int_option(field)}; };
  Value end = n.flag(5) ? n.input(1) + n.input(2) : n.input(2);
  return n.as_tensorflow("StridedSlice", {n.item(0), n.item(1), end, n.item(3)},
                         {mask("begin_mask", 0), mask("end_mask", 1), mask("ellipsis_mask", 2),
                          mask("new_axis_mask", 3), mask("shrink_axis_mask", 4)});
}

/// The start moves so that the update fits.
Value update_block(Node& n) {
  Value x = n.input(0), update = n.input(1);
  n.require_rank(update, x.rank(), x.rank());
  if (x.rank() == 0) return update;
  Values starts = cut(cast(DType::I64, reshape(n.input(2), {x.rank()})), 0, Dims(x.rank(), 1));
  Values coordinates = map(iota(0, x.rank()), [&](int64_t axis) {
    Value start = clamp(starts[axis], n.scalar(0), n.scalar(x.dim(axis) - update.dim(axis)));
    return broadcast(start + ops::positions(n.builder(), update.dim(axis), axis, x.rank()), update.shape());
  });
  return call(ops::ScatterNd{}, {x, stack(coordinates, x.rank()), update});
}

Value normalize_last_axis(Node& n) {
  Value x = n.input(0);
  return n.activated(x / maximum(sqrt(reduce("add", x * x, {resolve_axis(-1, x.rank())})), 1e-6), 0);
}

auto suppressing(std::string_view op) {
  return [op](Node& n) { return n.as_tensorflow(op, n.items(), {{"pad_to_max_output_size", true}}); };
}

Converters renamed_converters() {
  using Pairs = std::vector<std::pair<std::string_view, std::string_view>>;
  const Pairs computing = {{"ABS", "Abs"},
                           {"ADD_N", "AddN"},
                           {"ARG_MAX", "ArgMax"},
                           {"ARG_MIN", "ArgMin"},
                           {"ATAN2", "Atan2"},
                           {"BITWISE_XOR", "BitwiseXor"},
                           {"BROADCAST_ARGS", "BroadcastArgs"},
                           {"CEIL", "Ceil"},
                           {"COMPLEX_ABS", "ComplexAbs"},
                           {"COS", "Cos"},
                           {"ELU", "Elu"},
                           {"EQUAL", "Equal"},
                           {"EXP", "Exp"},
                           {"FLOOR", "Floor"},
                           {"FLOOR_DIV", "FloorDiv"},
                           {"FLOOR_MOD", "FloorMod"},
                           {"GREATER", "Greater"},
                           {"GREATER_EQUAL", "GreaterEqual"},
                           {"IMAG", "Imag"},
                           {"LESS", "Less"},
                           {"LESS_EQUAL", "LessEqual"},
                           {"LOG", "Log"},
                           {"LOGICAL_AND", "LogicalAnd"},
                           {"LOGICAL_NOT", "LogicalNot"},
                           {"LOGICAL_OR", "LogicalOr"},
                           {"LOGISTIC", "Sigmoid"},
                           {"LOG_SOFTMAX", "LogSoftmax"},
                           {"MATRIX_DIAG", "MatrixDiag"},
                           {"MATRIX_SET_DIAG", "MatrixSetDiag"},
                           {"NEG", "Neg"},
                           {"NOT_EQUAL", "NotEqual"},
                           {"POW", "Pow"},
                           {"RANGE", "Range"},
                           {"RANK", "Rank"},
                           {"REAL", "Real"},
                           {"RELU", "Relu"},
                           {"RELU6", "Relu6"},
                           {"RFFT2D", "RFFT2D"},
                           {"RIGHT_SHIFT", "RightShift"},
                           {"ROUND", "Round"},
                           {"RSQRT", "Rsqrt"},
                           {"SCATTER_ND", "ScatterNd"},
                           {"SEGMENT_SUM", "SegmentSum"},
                           {"SHAPE", "Shape"},
                           {"SIGN", "Sign"},
                           {"SIN", "Sin"},
                           {"SPACE_TO_BATCH_ND", "SpaceToBatchND"},
                           {"SQRT", "Sqrt"},
                           {"SQUARE", "Square"},
                           {"SQUARED_DIFFERENCE", "SquaredDifference"},
                           {"TANH", "Tanh"},
                           {"UNIQUE", "Unique"},
                           {"UNSORTED_SEGMENT_MAX", "UnsortedSegmentMax"},
                           {"UNSORTED_SEGMENT_MIN", "UnsortedSegmentMin"},
                           {"UNSORTED_SEGMENT_PROD", "UnsortedSegmentProd"},
                           {"UNSORTED_SEGMENT_SUM", "UnsortedSegmentSum"},
                           {"WHERE", "Where"},
                           {"ZEROS_LIKE", "ZerosLike"}};
  const Pairs moving = {{"BATCH_TO_SPACE_ND", "BatchToSpaceND"},
                        {"BROADCAST_TO", "BroadcastTo"},
                        {"EXPAND_DIMS", "ExpandDims"},
                        {"FILL", "Fill"},
                        {"GATHER_ND", "GatherNd"},
                        {"MAXIMUM", "Maximum"},
                        {"MINIMUM", "Minimum"},
                        {"PADV2", "PadV2"},
                        {"REVERSE_V2", "ReverseV2"},
                        {"SELECT", "Select"},
                        {"SELECT_V2", "SelectV2"},
                        {"SLICE", "Slice"},
                        {"TILE", "Tile"},
                        {"TOPK_V2", "TopKV2"},
                        {"TRANSPOSE", "Transpose"}};
  Converters all;
  for (auto [name, op] : computing) all.emplace_back(name, same_as(op));
  for (auto [name, op] : moving) all.emplace_back(name, same_as(op), Converter::Moving);
  return all;
}

}  // namespace

Converters plain_converters() {
  constexpr Converter::Kind moving = Converter::Moving;
  constexpr Option::Type integer = Option::Integer, real = Option::Real;
  auto itself = [](Node& n) { return n.item(0); };
  return concat(
      renamed_converters(),
      {
          {"ADD", with_activation("AddV2")},
          {"BATCH_MATMUL", same_as("BatchMatMulV2", {{"adj_x", 0}, {"adj_y", 1}})},
          {"CAST", itself, Converter::Raw},
          {"CONCATENATION", join_inputs, moving},
          {"CUMSUM", same_as("Cumsum", {{"exclusive", 0}, {"reverse", 1}})},
          {"DEPTH_TO_SPACE", same_as("DepthToSpace", {{"block_size", 0, integer}}), moving},
          {"DEQUANTIZE", itself},
          {"DIV", with_activation("Div")},
          {"DYNAMIC_UPDATE_SLICE", update_block, moving},
          {"EMBEDDING_LOOKUP", [](Node& n) { return gather(n.input(1), n.input(0), 0); }, moving},
          {"GATHER",
           [](Node& n) {
             return n.as_tensorflow("GatherV2", {n.item(0), n.item(1), n.scalar(n.int_option(0))},
                                    {{"batch_dims", n.int_option(1)}});
           },
           moving},
          {"GELU", [](Node& n) { return gelu(n.input(0), n.flag(0)); }},
          {"HARD_SWISH",
           [](Node& n) { return n.input(0) * minimum(maximum(n.input(0) + 3, 0), 6) * (1.0 / 6); }},
          {"L2_NORMALIZATION", normalize_last_axis},
          {"LEAKY_RELU", same_as("LeakyRelu", {{"alpha", 0, real}})},
          {"LOCAL_RESPONSE_NORMALIZATION",
           same_as("LRN",
                   {{"depth_radius", 0, integer}, {"bias", 1, real}, {"alpha", 2, real}, {"beta", 3, real}})},
          {"MEAN", reducing("Mean")},
          {"MIRROR_PAD",
           [](Node& n) {
             return n.as_tensorflow("MirrorPad", n.items(), {{"mode", n.flag(0) ? "SYMMETRIC" : "REFLECT"}});
           },
           moving},
          {"MUL", with_activation("Mul")},
          {"NON_MAX_SUPPRESSION_V4", suppressing("NonMaxSuppressionV4")},
          {"NON_MAX_SUPPRESSION_V5", suppressing("NonMaxSuppressionV5")},
          {"ONE_HOT", same_as("OneHot", {{"axis", 0, integer}})},
          {"PACK", same_as("Pack", {{"axis", 1, integer}}), moving},
          {"PAD", pad_with_real_zeros, moving},
          {"PRELU", [](Node& n) { return where(n.input(0) < 0, n.input(0) * n.input(1), n.input(0)); }},
          {"QUANTIZE", itself},
          {"REDUCE_ALL", reducing("All")},
          {"REDUCE_ANY", reducing("Any")},
          {"REDUCE_MAX", reducing("Max"), moving},
          {"REDUCE_MIN", reducing("Min"), moving},
          {"REDUCE_PROD", reducing("Prod")},
          {"RELU_0_TO_1", clipped(0, 1)},
          {"RELU_N1_TO_1", clipped(-1, 1)},
          {"RESHAPE", reshape_as_given, moving},
          {"RESIZE_BILINEAR", same_as("ResizeBilinear", {{"align_corners", 2}, {"half_pixel_centers", 3}})},
          {"RESIZE_NEAREST_NEIGHBOR",
           same_as("ResizeNearestNeighbor", {{"align_corners", 0}, {"half_pixel_centers", 1}}), moving},
          {"REVERSE_SEQUENCE",
           same_as("ReverseSequence", {{"seq_dim", 0, integer}, {"batch_dim", 1, integer}}), moving},
          {"SOFTMAX",
           [](Node& n) {
             return call(ops::Softmax{resolve_axis(-1, n.input(0).rank())},
                         {n.input(0) * n.options().number<float>(0)});
           }},
          {"SPACE_TO_DEPTH", same_as("SpaceToDepth", {{"block_size", 0, integer}}), moving},
          {"SPARSE_TO_DENSE", same_as("SparseToDense", {{"validate_indices", 0}})},
          {"SPLIT", same_as("Split", {{"num_split", 0, integer}}), moving},
          {"SPLIT_V", same_as("SplitV", {{"num_split", 0, integer}}), moving},
          {"SQUEEZE",
           [](Node& n) {
             return n.as_tensorflow("Squeeze", n.items(),
                                    {{"squeeze_dims", n.options().numbers<int32_t>(0)}});
           },
           moving},
          {"STRIDED_SLICE", strided_slice, moving},
          {"SUB", with_activation("Sub")},
          {"SUM", reducing("Sum")},
          {"UNPACK", same_as("Unpack", {{"num", 0, integer}, {"axis", 1, integer}}), moving},
      });
}

}  // namespace ferrule::import::tflite
