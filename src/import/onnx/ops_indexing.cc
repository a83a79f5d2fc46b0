#include "import/gather.h"
#include "import/onnx/converters.h"
#include "ops/core/indexing.h"
#include "ops/core/layout.h"
#include "ops/formulas.h"

namespace ferrule::import::onnx {
namespace {

Value slice(Node& n) {
  Value x = n.input(0);
  bool are_attributes = n.opset() < 10 && n.op_type() == "Slice";
  Dims starts = are_attributes ? ir::to_dims(n.ints_attr("starts")) : n.sizes(1, "starts", Sign::Any);
  Dims ends = are_attributes ? ir::to_dims(n.ints_attr("ends")) : n.sizes(2, "ends", Sign::Any);
  Ints axes = resolve_axes(n.attr_or_input("axes", 3).value_or(iota(0, std::ssize(starts))), x.rank());
  Ints steps = n.has_input(4) ? n.integers(4, "steps") : Ints(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size()) {
    throw n.error("starts, ends, axes and steps differ in length");
  }
  ops::Slice op = ops::Slice::whole(x.shape());
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim& size = x.dim(axes[i]);
    // Going backward, ONNX takes a start before the first element for the first element.
    Dim start = starts[i];
    if (steps[i] < 0) start = is_index(start) ? max(start, -size) : select(start < 0, 0, start);
    ops::Span span = ops::span_of(start, ends[i], steps[i], size);
    op.starts[axes[i]] = span.start;
    op.sizes[axes[i]] = span.count;
    op.steps[axes[i]] = span.step;
  }
  return call(op, {x});
}

Value take(Node& n) {
  Value x = n.input(0), indices = n.input(1);
  int64_t axis = resolve_axis(n.int_attr("axis", 0), x.rank());
  // One known index is a slice, which other passes see through.
  std::optional<Dims> known = indices.count() == 1 && is_signed(indices.dtype())
                                  ? n.builder().contents(indices.atom())
                                  : std::nullopt;
  if (!known) return call(ops::Take{axis}, {x, indices});
  Value one = pick(x, axis, cast(DType::I64, (*known)[0]));
  return reshape(one, concat(concat(sublist(x.shape(), 0, axis), indices.shape()),
                             sublist(x.shape(), axis + 1, x.rank())));
}

Value scatter(Node& n, const Value& coordinates) {
  Value x = n.input(0), updates = n.input(2);
  std::string reduction = n.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (reduction != "mean")
    return call(ops::ScatterNd{reduction == "none" ? "" : reduction}, {x, coordinates, updates});
  DType wide = is_float(x.dtype()) ? DType::F64 : DType::I64;
  Value sums = call(ops::ScatterNd{"add"}, {cast(wide, x), coordinates, cast(wide, updates)}),
        one = sums.scalar(1.0);
  Value counts =
      call(ops::ScatterNd{"add"}, {broadcast(one, x.shape()), coordinates, broadcast(one, updates.shape())});
  return cast(x.dtype(), call(is_float(wide) ? "div" : "floordiv", {sums, counts}));
}

Value scatter_elements(Node& n) {
  int64_t rank = n.input(0).rank();
  n.require_rank(n.input(1), rank, rank);
  return scatter(n, coordinates_along(n.input(1), resolve_axis(n.int_attr("axis", 0), rank)));
}

Value one_hot(Node& n) {
  Value indices = cast(DType::I64, n.input(0)), choices = reshape(n.input(2), {2});
  Dim depth = n.size(1, "depth");
  int64_t axis = resolve_axis(n.int_attr("axis", -1), indices.rank() + 1);
  Value wanted = insert_axis(where(indices < 0, indices + n.scalar(depth), indices), axis);
  return where(equal(wanted, ops::positions(n.builder(), depth, axis, wanted.rank())),
               slice_axis(choices, 0, 1, 1), slice_axis(choices, 0, 0, 1));
}

Value reverse_sequences(Node& n) {
  Value x = n.input(0);
  Ints axes = resolve_axes({n.int_attr("batch_axis", 1), n.int_attr("time_axis", 0)}, x.rank());
  return reverse_prefixes(x, along_axis(n.input(1), axes[0], x.rank()), axes[1]);
}

Value write_cache(Node& n) {
  Value cache = n.input(0), update = n.input(1);
  int64_t axis = resolve_axis(n.int_attr("axis", -2), cache.rank());
  n.require_rank(update, cache.rank(), cache.rank());
  if (axis == 0) throw n.error("axis 0 is that of the batch");
  Dims written = {update.dim(0), update.dim(axis), 1};
  Value places = ops::positions(n.builder(), written[1], 1, 3);
  if (n.has_input(2)) places = places + along_axis(n.input(2), 0, 3);
  if (n.choice("mode", {"linear", "circular"}) == "circular")
    places = floor_mod(places, n.scalar(cache.dim(axis)));
  Value coordinates = concatenate(
      {broadcast(ops::positions(n.builder(), written[0], 0, 3), written), broadcast(strict(places), written)},
      2);
  return call(ops::ScatterNd{"", {0, axis}}, {cache, coordinates, move_axis(update, axis, 1)});
}

}  // namespace

Converters indexing_converters() {
  return {
      {"Gather", 1, moving(take)},
      {"GatherElements", 11,
       [](Node& n) {
         return call(ops::TakeAlong{resolve_axis(n.int_attr("axis", 0), n.input(0).rank())}, n.inputs());
       }},
      {"GatherND", 11, [](Node& n) { return call(ops::GatherNd{n.int_attr("batch_dims", 0)}, n.inputs()); }},
      {"OneHot", 9, one_hot},
      {"ReverseSequence", 10, reverse_sequences},
      {"Scatter", 9, scatter_elements},
      {"ScatterElements", 11, scatter_elements},
      {"ScatterND", 11, [](Node& n) { return scatter(n, n.input(1)); }},
      {"Slice", 1, moving(slice)},
      {"TensorScatter", 24, moving(write_cache)},
  };
}

}  // namespace ferrule::import::onnx
