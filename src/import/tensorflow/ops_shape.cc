#include "import/sizes.h"
#include "import/tensorflow/node.h"
#include "ops/arrange.h"
#include "ops/core/layout.h"

namespace ferrule::import::tensorflow {
namespace {

Value sizes_of(Node& n, const Value& x) { return cast(n.type_attr("out_type", DType::I32), shape_of(x)); }

Value shape_of_input(Node& n) { return sizes_of(n, n.input(0)); }

Value reshape_to(Node& n) {
  const Value& x = n.input(0);
  Value wanted = cast(DType::I64, n.input(1));
  std::optional<Dims> known = known_elements(wanted);
  if (known && !contains(*known, -1) && contains(*known, Dim())) {
    // The -1 may be among the sizes that come from data.
    Value others = maximum(abs(reduce("mul", wanted, iota(0, wanted.rank()))), 1);
    wanted = where(equal(wanted, -1), wanted.scalar(x.count()) / others, wanted);
  }
  Dims shape = read_integers(wanted, Sign::NonNegative);
  for (size_t axis = 0; known && axis < shape.size(); ++axis) {
    if ((*known)[axis].defined()) shape[axis] = (*known)[axis];
  }
  // Where a size is 0, TensorFlow works out a -1 from the other sizes alone.
  auto without_zeros = [](Dims sizes) {
    std::erase(sizes, 0);
    return sizes;
  };
  if (auto open = std::ranges::find(shape, -1); open != shape.end() && contains(shape, 0))
    *open = product(without_zeros(x.shape())) / -product(without_zeros(shape));
  return reshape(x, ops::complete_shape(shape, x.count()));
}

Value squeeze_axes(Node& n) {
  Ints axes = n.ints_attr("squeeze_dims", Ints());
  return squeeze(n.input(0), axes.empty() ? std::nullopt : std::optional(axes));
}

Value transpose_axes(Node& n) {
  return transpose(n.input(0), resolve_axes(n.integers(1, "permutation"), n.input(0).rank()));
}

Value broadcast_to(Node& n) {
  Dims shape = n.sizes(1);
  return reshape(broadcast(n.input(0), shape), shape);
}

Value broadcast_shapes(Node& n) {
  n.require_rank(n.input(0), 1, 1);
  n.require_rank(n.input(1), 1, 1);
  Value one = n.input(0).scalar(1.0);
  Dims shape = (broadcast(one, n.sizes(0)) + broadcast(one, n.sizes(1))).shape();
  return cast(one.dtype(), n.values(DType::I64, {std::ssize(shape)}, shape));
}

auto filled_like(double value) {
  return [value](Node& n) { return broadcast(n.input(0).scalar(value), n.input(0).shape()); };
}

Value empty(Node& n) {
  n.ignore({"init"});  // Zeros serve either way.
  return broadcast(n.scalar(arith::integer(n.type_attr("dtype"), 0)), n.sizes(0));
}

Value range(Node& n) {
  Value start = n.scalar_input(0), limit = n.scalar_input(1), delta = n.scalar_input(2);
  std::optional<Dims> known = all_elements(ops::stack({start, limit, delta}, 0));
  if (known)
    return progression(start, delta, ops::range_length(n.builder(), (*known)[0], (*known)[1], (*known)[2]));
  auto wide = [](const Value& x) { return cast(DType::I64, x); };
  Value count = is_float(start.dtype()) ? call("ceil", {(limit - start) / delta})
                                        : -call("floordiv", {wide(start) - wide(limit), wide(delta)});
  require_all(logical_not(equal(delta, 0)), "Range: delta is 0");
  require_all(where(0 < delta, start <= limit, limit <= start), "Range: delta leads away from the limit");
  return progression(start, delta, read_integers(maximum(cast(DType::I64, count), 0), Sign::NonNegative)[0]);
}

Value linear_space(Node& n) {
  Value start = n.scalar_input(0), stop = n.scalar_input(1);
  Dim count = n.size(2);
  Value steps = progression(start, (stop - start) / start.scalar(max(count - 1, 1)), count);
  Value places = ops::positions(n.builder(), count);
  return where(places < places.scalar(max(count - 1, 1)), steps, stop);
}

Value one_hot(Node& n) {
  const Value& indices = n.input(0);
  int64_t axis = resolve_axis(n.int_attr("axis", -1), indices.rank() + 1);
  Value places = ops::positions(n.builder(), n.size(1), axis, indices.rank() + 1);
  return where(equal(insert_axis(cast(DType::I64, indices), axis), places), n.scalar_input(2),
               n.scalar_input(3));
}

ops::Pad padding(Node& n) {
  Dims amounts = n.sizes(1);
  if (std::ssize(amounts) != 2 * n.input(0).rank())
    throw n.error("{} paddings were given for {} axes", amounts.size(), n.input(0).rank());
  ops::Pad pad;
  for (size_t i = 0; i < amounts.size(); ++i) {
    n.builder().require(amounts[i] >= 0, "a padding cannot be negative");
    (i % 2 == 0 ? pad.before : pad.after).push_back(amounts[i]);
  }
  return pad;
}

Value mirror_pad(Node& n) {
  Value x = n.input(0);
  ops::Pad pad = padding(n);
  bool reflects = n.choice("mode", {"REFLECT", "SYMMETRIC"}) == "REFLECT";
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Dim &before = pad.before[axis], &after = pad.after[axis];
    n.builder().require(max(before, after) <= max(x.dim(axis) - (reflects ? 1 : 0), 0),
                        fmt::format("MirrorPad: axis {} is too short for its padding", axis));
    if (reflects || (before == 0 && after == 0)) continue;
    x = concatenate({reverse(slice_axis(x, axis, 0, before), axis), x,
                     reverse(slice_axis(x, axis, x.dim(axis) - after, after), axis)},
                    axis);
  }
  pad.mode = "reflect";
  return reflects ? call(pad, {x, x.scalar(0.0)}) : x;
}

Value join_parts(Node& n, const Values& parts, int64_t axis_input) {
  return concatenate(parts, n.axis(axis_input, parts[0].rank()));
}

int64_t piece_count(Node& n, const char* attribute) {
  int64_t count = n.int_attr(attribute);
  if (count < 0 || count > 1 << 16) throw n.error("{} cannot be {}", attribute, count);
  return count;
}

Values split_evenly(Node& n) {
  const Value& x = n.input(1);
  int64_t axis = n.axis(0, x.rank()), count = piece_count(n, "num_split");
  return cut(x, axis, Dims(count, x.dim(axis) / count));
}

Values split_by_sizes(Node& n) {
  const Value& x = n.input(0);
  int64_t axis = n.axis(2, x.rank());
  std::optional<Dims> known = known_elements(n.input(1));
  Dims sizes = known && contains(*known, -1) ? n.sizes(1) : n.signed_sizes(1);
  if (std::ssize(sizes) != piece_count(n, "num_split")) throw n.error("the number of sizes is not num_split");
  Dim rest = x.dim(axis) - std::accumulate(sizes.begin(), sizes.end(), Dim(1));
  return cut(x, axis, map(sizes, [&](const Dim& size) { return select(eq(size, -1), rest, size); }));
}

Values unpack(Node& n) {
  const Value& x = n.input(0);
  int64_t axis = resolve_axis(n.int_attr("axis", 0), x.rank());
  return map(cut(x, axis, Dims(piece_count(n, "num"), 1)),
             [&](const Value& piece) { return drop_axes(piece, {axis}); });
}

}  // namespace

Converters shape_converters() {
  return {
      {"BroadcastArgs", broadcast_shapes},
      {"BroadcastTo", broadcast_to},
      {"Concat", [](Node& n) { return join_parts(n, n.inputs(1), 0); }},
      {"ConcatV2", [](Node& n) { return join_parts(n, n.inputs(0, -1), n.input_count() - 1); }},
      {"ConjugateTranspose", transpose_axes},
      {"Empty", empty},
      {"ExpandDims", [](Node& n) { return insert_axis(n.input(0), n.axis(1, n.input(0).rank() + 1)); }},
      {"Fill", [](Node& n) { return broadcast(n.scalar_input(1), n.sizes(0)); }},
      {"LinSpace", linear_space},
      {"MirrorPad", mirror_pad},
      {"OneHot", one_hot},
      {"OnesLike", filled_like(1)},
      {"Pack",
       [](Node& n) { return stack(n.inputs(), resolve_axis(n.int_attr("axis", 0), n.input(0).rank() + 1)); }},
      {"Pad", [](Node& n) { return call(padding(n), {n.input(0), n.input(0).scalar(0.0)}); }},
      {"PadV2", [](Node& n) { return call(padding(n), {n.input(0), n.scalar_input(2)}); }},
      {"Range", range},
      {"Rank", [](Node& n) { return n.scalar(arith::integer(DType::I32, n.input(0).rank())); }},
      {"Reshape", reshape_to},
      {"Shape", shape_of_input},
      {"ShapeN", [](Node& n) { return map(n.inputs(), [&](const Value& x) { return sizes_of(n, x); }); }},
      {"Size",
       [](Node& n) { return cast(n.type_attr("out_type", DType::I32), n.scalar(n.input(0).count())); }},
      {"Split", split_evenly},
      {"SplitV", split_by_sizes},
      {"Squeeze", squeeze_axes},
      {"Tile", [](Node& n) { return tile(n.input(0), n.sizes(1)); }},
      {"Transpose", transpose_axes},
      {"Unpack", unpack},
      {"VariableShape", shape_of_input},
      {"ZerosLike", filled_like(0)},
  };
}

}  // namespace ferrule::import::tensorflow
