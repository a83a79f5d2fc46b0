#include "import/distinct.h"

#include "import/control.h"
#include "import/gather.h"
#include "ops/core/order.h"

namespace ferrule::import {
namespace {

/// The sort is stable, so sorting by each column, from the last to the first, sorts by all of them.
Value lexical_order(const Value& rows) {
  Value places = ops::positions(rows.builder(), rows.dim(0)), columns = places.scalar(rows.dim(1));
  auto by_column = [&](const Value& done, const Items& state) {
    const Value& order = state[0].tensor();
    Value keys = gather(gather(rows, columns - 1 - done, 1), order, 0);
    return Items{gather(order, call(ops::Argsort{}, {keys}), 0)};
  };
  return write_counted_loop(columns, /*most_unrolled=*/2, {places}, by_column)[0].tensor();
}

}  // namespace

Distinct find_distinct(const Value& rows, DistinctOptions options) {
  Value places = ops::positions(rows.builder(), rows.dim(0)), order = lexical_order(rows);
  Value sorted = gather(rows, order, 0), previous = gather(sorted, maximum(places - 1, 0), 0);
  Value same = equal(sorted, previous);
  if (options.merges_nans) same = same | (is_nan(sorted) & is_nan(previous));
  Value starts_run = equal(places, 0) | logical_not(drop_axes(reduce("min", same, {1}), {1}));
  Value first = gather(order, true_positions(starts_run), 0);
  Value numbers =
      scatter_rows("", places, order, running_totals("add", cast(DType::I64, starts_run), 0, false) - 1);
  if (!options.sorts) {
    Value by_appearance = call(ops::Argsort{}, {first});
    first = gather(first, by_appearance, 0);
    numbers = gather(call(ops::Argsort{}, {by_appearance}), numbers, 0);
  }
  return {first, numbers,
          scatter_rows("add", broadcast(places.scalar(0.0), first.shape()), numbers,
                       broadcast(places.scalar(1.0), numbers.shape()))};
}

}  // namespace ferrule::import
