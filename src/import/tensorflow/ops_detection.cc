// What object detectors end in: choosing boxes, and cutting them out.

#include <cmath>

#include "import/sizes.h"
#include "import/tensorflow/indices.h"
#include "ops/arrange.h"
#include "ops/core/detection.h"
#include "ops/core/indexing.h"
#include "ops/core/layout.h"
#include "ops/core/order.h"

namespace ferrule::import::tensorflow {
namespace {

/// The boxes that suppression has left, best first along the last axis, in a list of some `length`.
struct Ranking {
  Value order, scores, is_chosen;

  Ranking(const Value& chosen, const Dim& length) {
    int64_t last = chosen.rank() - 1;
    Value padded = call(
        ops::Pad{Dims(last + 1, 0), with_entry(Dims(last + 1, 0), last, max(length - chosen.dim(last), 0))},
        {chosen, chosen.scalar(-HUGE_VAL)});
    order = slice_axis(call(ops::Argsort{last, true}, {padded}), last, 0, length);
    scores = call(ops::TakeAlong{last}, {padded, order});
    is_chosen = -HUGE_VAL < scores;
    order = or_zero(order);
    scores = or_zero(scores);
  }

  Value or_zero(const Value& x) const { return where(is_chosen, x, x.scalar(0.0)); }
};

Value count_chosen(const Value& is_chosen) {
  return drop_axes(reduce("add", cast(DType::I32, is_chosen), {is_chosen.rank() - 1}),
                   {is_chosen.rank() - 1});
}

Value suppress(const Value& boxes, const Value& scores, const Value& limit, const Values& settings) {
  Values scalars = map(settings, [](const Value& setting) { return cast(DType::F32, reshape(setting, {})); });
  return call(ops::Nms{}, {cast(DType::F32, boxes), cast(DType::F32, scores), limit, stack(scalars, 0)});
}

/// Each version adds an input to the last, and the fifth also gives the scores.
Values suppress_overlaps(Node& n) {
  n.require_rank(n.input(1), 1, 1);
  auto setting = [&](int64_t i, double absent) {
    return i < n.input_count() ? n.input(i) : n.scalar(arith::real(DType::F32, absent));
  };
  Value chosen =
      suppress(n.input(0), n.input(1), n.input(2),
               {setting(3, n.float_attr("iou_threshold", 0.5)), setting(4, -HUGE_VAL), setting(5, 0)});
  Value count = count_chosen(-HUGE_VAL < chosen);
  Ranking ranking(chosen,
                  n.flag("pad_to_max_output_size") ? n.size(2) : read_integers(count, Sign::NonNegative)[0]);
  Value order = cast(DType::I32, ranking.order);
  return n.input_count() > 5 ? Values{order, cast(n.input(1).dtype(), ranking.scores), count}
                             : Values{order, count};
}

/// The boxes are [batch, box, class or 1, 4], and the scores [batch, box, class].
Values suppress_by_class(Node& n) {
  n.require_rank(n.input(0), 4, 4);
  n.require_rank(n.input(1), 3, 3);
  Value scores = swap_axes(n.input(1), 1, 2),
        boxes = broadcast(swap_axes(n.input(0), 1, 2), concat(scores.shape(), {4}));
  Value chosen = suppress(boxes, scores, n.input(2), {n.input(4), n.input(5), scores.scalar(0.0)});
  Ranking ranking(merge_axes(chosen, 1, 3),
                  n.flag("pad_per_class") ? min(n.size(3), n.size(2) * scores.dim(1)) : n.size(3));
  // One more box keeps the index 0 in range when there are none.
  Value found =
      call(ops::GatherNd{1}, {pad_axis(merge_axes(boxes, 1, 3), 1, 0, 1), insert_axis(ranking.order, 2)});
  if (n.flag("clip_boxes", true)) found = maximum(minimum(found, 1), 0);
  return {where(insert_axis(ranking.is_chosen, 2), found, found.scalar(0.0)), ranking.scores,
          cast(DType::F32, ranking.order / ranking.order.scalar(scores.dim(2))),
          count_chosen(ranking.is_chosen)};
}

Value crop_and_resize(Node& n) {
  const Value& image = n.input(0);
  n.require_rank(image, 4, 4);
  n.require_rank(n.input(1), 2, 2);
  Dims sizes = n.sizes(3);
  if (sizes.size() != 2) throw n.error("its crop_size must be a height and a width");
  // Everything is laid out as [box, row, column, 1].
  Values corners = map(cut(n.input(1), 1, {1, 1, 1, 1}),
                       [](const Value& corner) { return along_axis(corner, 0, 4); }),
         places;
  Value inside = n.scalar(arith::boolean(true));
  for (int64_t axis : {0, 1}) {
    const Value &from = corners[axis], &to = corners[axis + 2];
    Value last = from.scalar(image.dim(axis + 1) - 1),
          steps = cast(DType::F32, ops::positions(n.builder(), sizes[axis], axis + 1, 4));
    Value place = where(n.scalar(sizes[axis] > 1),
                        from * last + steps * ((to - from) * last / from.scalar(sizes[axis] - 1)),
                        0.5 * (from + to) * last);
    inside = inside & (0 <= place) & (place <= last);
    places.push_back(place);
  }
  Dims grid = {n.input(1).dim(0), sizes[0], sizes[1], 1};
  auto pixel = [&](const Value& y, const Value& x) {
    Values coordinates = {along_axis(strict(n.input(2)), 0, 4), clamped_indices(y, image.dim(1)),
                          clamped_indices(x, image.dim(2))};
    return cast(
        DType::F32,
        call(ops::GatherNd{},
             {image, concatenate(map(coordinates, [&](const Value& c) { return broadcast(c, grid); }), 3)}));
  };
  auto blend = [](const Value& place, const auto& at) {
    Value low = at(floor(place));
    return low + (at(call("ceil", {place})) - low) * (place - floor(place));
  };
  Value crops = n.choice("method", {"bilinear", "nearest"}) == "nearest"
                    ? pixel(floor(places[0] + 0.5), floor(places[1] + 0.5))
                    : blend(places[0], [&](const Value& y) {
                        return blend(places[1], [&](const Value& x) { return pixel(y, x); });
                      });
  return where(inside, crops, crops.scalar(n.float_attr("extrapolation_value", 0)));
}

}  // namespace

Converters detection_converters() {
  return {
      {"CombinedNonMaxSuppression",
       suppress_by_class,
       {"nmsed_boxes", "nmsed_scores", "nmsed_classes", "valid_detections"}},
      {"CropAndResize", crop_and_resize},
      {"NonMaxSuppression", suppress_overlaps},
      {"NonMaxSuppressionV2", suppress_overlaps},
      {"NonMaxSuppressionV3", suppress_overlaps},
      {"NonMaxSuppressionV4", suppress_overlaps, {"selected_indices", "valid_outputs"}},
      {"NonMaxSuppressionV5", suppress_overlaps, {"selected_indices", "selected_scores", "valid_outputs"}},
  };
}

}  // namespace ferrule::import::tensorflow
