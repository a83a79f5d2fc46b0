// Operators that choose elements by their values.

#include <cmath>
#include "import/distinct.h"
#include "import/gather.h"
#include "import/onnx/converters.h"
#include "ops/core/detection.h"
#include "ops/core/indexing.h"
#include "ops/core/order.h"

namespace ferrule::import::onnx {
namespace {

Items top_k(Node& n) {
  Value x = n.input(0);
  int64_t axis = resolve_axis(n.int_attr("axis", -1), x.rank());
  Dim k = n.opset() < 10 ? n.int_attr("k") : n.size(1, "k");
  n.ignore("sorted");  // Sorted is one of the orders that "unsorted" allows.
  Value chosen = slice_axis(call(ops::Argsort{axis, n.flag("largest", true)}, {x}), axis, 0, k);
  return {call(ops::TakeAlong{axis}, {x, chosen}), chosen};
}

/// The first input and its `axis`. Without one, it is flattened.
std::pair<Value, int64_t> input_along_axis(Node& n) {
  Value x = n.input(0);
  if (n.has_attr("axis")) return {x, resolve_axis(n.int_attr("axis"), x.rank())};
  return {reshape(x, {x.count()}), 0};
}

Value compress(Node& n) {
  auto [x, axis] = input_along_axis(n);
  n.require_rank(n.input(1), 1, 1);
  return gather(x, true_positions(n.input(1)), axis);
}

Items unique(Node& n) {
  auto [x, axis] = input_along_axis(n);
  Distinct found = find_distinct(merge_axes(move_axis(x, axis, 0), 1, x.rank()),
                                 {.sorts = n.flag("sorted", true), .merges_nans = true});
  return {gather(x, found.first, axis), found.first, found.numbers, found.counts};
}

Value suppress_boxes(Node& n) {
  Value boxes = n.input(0), scores = n.input(1);
  n.require_rank(boxes, 3, 3);
  n.require_rank(scores, 3, 3);
  if (n.flag("center_point_box")) {
    Values parts = cut(boxes, 2, {2, 2});
    boxes = concatenate({parts[0] - parts[1] / 2, parts[0] + parts[1] / 2}, 2);
  }
  auto setting = [&](size_t i, const char* role, const Value& absent) {
    return n.has_input(i) ? n.scalar_input(i, role) : absent;
  };
  Value zero = scores.scalar(0.0);
  Value chosen =
      call(ops::Nms{}, {insert_axis(boxes, 1), scores, setting(2, "max_output_boxes_per_class", n.scalar(0)),
                        stack({setting(3, "iou_threshold", zero),
                               setting(4, "score_threshold", scores.scalar(-HUGE_VAL)), zero},
                              0)});
  // Only the few that were chosen are sorted: by their scores, and then stably by their batch and class.
  Value places = nonzero(-HUGE_VAL < chosen);
  places = gather(places, call(ops::Argsort{0, true}, {call(ops::GatherNd{}, {chosen, places})}), 0);
  Value group = slice_axis(places, 1, 0, 1) * n.scalar(scores.dim(1)) + slice_axis(places, 1, 1, 1);
  return gather(places, call(ops::Argsort{}, {drop_axes(group, {1})}), 0);
}

}  // namespace

Converters search_converters() {
  return {
      {"Compress", 9, compress},
      {"NonMaxSuppression", 10, suppress_boxes},
      {"NonZero", 9, [](Node& n) { return swap_axes(nonzero(n.input(0)), 0, 1); }},
      {"TopK", 1, top_k},
      {"Unique", 11, unique},
  };
}

}  // namespace ferrule::import::onnx
