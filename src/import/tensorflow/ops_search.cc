// Operators that sort, search or select by value.

#include <bit>

#include "import/distinct.h"
#include "import/tensorflow/indices.h"
#include "ops/arrange.h"
#include "ops/core/indexing.h"
#include "ops/core/order.h"
#include "ops/formulas.h"

namespace ferrule::import::tensorflow {
namespace {

auto extreme_position(const char* extreme) {
  return [extreme](Node& n) {
    int64_t axis = n.axis(1, n.input(0).rank());
    return cast(n.type_attr("output_type", DType::I64),
                drop_axes(position_of(extreme, n.input(0), axis), {axis}));
  };
}

Values largest(Node& n, const Dim& k) {
  n.ignore({"sorted"});  // Sorted is one of the orders that "unsorted" allows.
  const Value& x = n.input(0);
  int64_t last = resolve_axis(-1, x.rank());
  Value chosen = slice_axis(call(ops::Argsort{last, true}, {x}), last, 0, k);
  return {call(ops::TakeAlong{last}, {x, chosen}), cast(n.type_attr("index_type", DType::I32), chosen)};
}

Value nth_element(Node& n) {
  const Value& x = n.input(0);
  int64_t last = resolve_axis(-1, x.rank());
  Value chosen = gather(call(ops::Argsort{last, n.flag("reverse")}, {x}), reshape(n.input(1), {1}), last);
  return drop_axes(call(ops::TakeAlong{last}, {x, chosen}), {last});
}

/// False where the target is no class, or a prediction is not finite.
Value among_largest(Node& n, const Value& k) {
  const Value& scores = n.input(0);
  n.require_rank(scores, 2, 2);
  Value targets = reshape(strict(n.input(1)), {scores.dim(0), 1});
  Value own = call(ops::TakeAlong{1}, {scores, clamped_indices(targets, scores.dim(1))});
  Value better = reduce("add", cast(DType::I64, own < scores), {1});
  return drop_axes((better < cast(DType::I64, k)) & (targets < targets.scalar(scores.dim(1))) &
                       reduce("min", is_finite(scores), {1}),
                   {1});
}

enum class Bound : uint8_t { Lower, Upper };

/// How many elements of each sorted row come before each value, by bisection. As in C++, only `<` is asked,
/// which decides where a NaN goes.
Value count_before(const Value& sorted, const Value& values, Bound bound) {
  int64_t last = sorted.rank() - 1;
  Value padded = pad_axis(sorted, last, 1, 0);
  Value length(sorted.builder(), sorted.builder().scalar(sorted.dim(last))),
      count = broadcast(length.scalar(0.0), values.shape());
  for (uint64_t step = std::bit_floor<uint64_t>(as_int(sorted.dim(last)).value_or(INT32_MAX)); step > 0;
       step /= 2) {
    Value probe = minimum(count + static_cast<double>(step), length);
    Value element = call(ops::TakeAlong{last}, {padded, probe});
    count =
        bound == Bound::Lower ? where(element < values, probe, count) : where(values < element, count, probe);
  }
  return count;
}

auto bound_in_rows(Bound bound) {
  return [=](Node& n) {
    n.require_rank(n.input(0), 2, 2);
    return cast(n.type_attr("out_type", DType::I32), count_before(n.input(0), n.input(1), bound));
  };
}

Value bucketize(Node& n) {
  const Value& x = n.input(0);
  Value values = cast(x.dtype() == DType::F64 ? DType::F64 : DType::F32, reshape(x, {x.count()}));
  Dims boundaries =
      map(n.floats_attr("boundaries"), [&](double at) { return arith::real(values.dtype(), at); });
  Value sorted = n.values(values.dtype(), {std::ssize(boundaries)}, boundaries);
  return cast(DType::I32, reshape(count_before(sorted, values, Bound::Upper), x.shape()));
}

Value invert_permutation(Node& n) {
  const Value& order = n.input(0);
  n.require_rank(order, 1, 1);
  // If a number comes twice, another is missing, and its place keeps the -1.
  Value places = ops::positions(n.builder(), order.dim(0));
  Value inverse = scatter_rows("", broadcast(n.scalar(-1), order.shape()), order, places);
  return cast(order.dtype(), within(inverse, order.dim(0)));
}

/// In the order of first appearance.
Values unique(Node& n) {
  const Value& x = n.input(0);
  if (x.rank() != 1) throw n.unsupported("anything but a vector");
  auto [first, numbers, counts] = find_distinct(insert_axis(x, 1), {});
  DType dtype = n.type_attr("out_idx", DType::I32);
  return {gather(x, first, 0), cast(dtype, numbers), cast(dtype, counts)};
}

Values list_difference(Node& n) {
  const Value& x = n.input(0);
  n.require_rank(x, 1, 1);
  n.require_rank(n.input(1), 1, 1);
  Value kept =
      true_positions(logical_not(drop_axes(reduce("max", equal(insert_axis(x, 1), n.input(1)), {1}), {1})));
  return {gather(x, kept, 0), cast(n.type_attr("out_idx", DType::I32), kept)};
}

}  // namespace

Converters search_converters() {
  return {
      {"ArgMax", extreme_position("max")},
      {"ArgMin", extreme_position("min")},
      {"Bucketize", bucketize},
      {"InTopK", [](Node& n) { return among_largest(n, n.scalar(n.int_attr("k"))); }},
      {"InTopKV2", [](Node& n) { return among_largest(n, n.scalar_input(2)); }},
      {"InvertPermutation", invert_permutation},
      {"ListDiff", list_difference, {"out", "idx"}},
      {"LowerBound", bound_in_rows(Bound::Lower)},
      {"NthElement", nth_element},
      {"TopK", [](Node& n) { return largest(n, n.int_attr("k")); }, {"values", "indices"}},
      {"TopKV2", [](Node& n) { return largest(n, n.size(1)); }, {"values", "indices"}},
      {"Unique", unique, {"y", "idx"}},
      {"UniqueV2", unique, {"y", "idx"}},
      {"UniqueWithCounts", unique, {"y", "idx", "count"}},
      {"UniqueWithCountsV2", unique, {"y", "idx", "count"}},
      {"UpperBound", bound_in_rows(Bound::Upper)},
      {"Where", [](Node& n) { return nonzero(n.input(0)); }},
  };
}

}  // namespace ferrule::import::tensorflow
