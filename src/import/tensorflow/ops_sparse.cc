// Sparse and ragged values. A graph already holds them as dense tensors of coordinates, splits and values.

#include "import/sizes.h"
#include "import/tensorflow/indices.h"
#include "ops/arrange.h"
#include "ops/core/indexing.h"
#include "ops/core/layout.h"
#include "ops/core/order.h"
#include "ops/formulas.h"

namespace ferrule::import::tensorflow {
namespace {

Value wide_vector(const Value& x) { return cast(DType::I64, reshape(x, {x.count()})); }
Value column(const Value& matrix, int64_t i) { return drop_axes(slice_axis(matrix, 1, i, 1), {1}); }
Value numbers_below(const Value& like, const Dim& count) { return ops::positions(like.builder(), count); }
/// Of a vector, or 0. It keeps its axis.
Value most(const Value& x) { return maximum(reduce("max", x, {0}), 0); }
Dim as_size(const Value& x) { return read_integers(x, Sign::NonNegative)[0]; }

Value strides_of(const Value& shape) {
  return reverse(running_totals("mul", reverse(shape, 0), 0, /*exclusive=*/true), 0);
}

/// Where each row of coordinates is in a dense tensor.
Value offsets_in(const Value& coordinates, const Value& shape) {
  return drop_axes(reduce("add", coordinates * strides_of(shape), {1}), {1});
}

// ---- Sparse: coordinates, values and a shape ----

Values reshape_sparse(Node& n) {
  const Value &old_shape = n.input(1), &wanted = n.input(2);
  Value count = reduce("mul", old_shape, {0});
  Value shape = where(equal(wanted, -1), count / maximum(abs(reduce("mul", wanted, {0})), 1), wanted);
  require_all(equal(reduce("mul", shape, {0}), count), "SparseReshape: the shapes differ in size");
  Value steps =
      call("floordiv", {insert_axis(offsets_in(n.input(0), old_shape), 1), maximum(strides_of(shape), 1)});
  return {call("floormod", {steps, maximum(shape, 1)}), shape};
}

Values reorder_sparse(Node& n) {
  Value order = call(ops::Argsort{}, {offsets_in(n.input(0), n.input(2))});
  return {gather(n.input(0), order, 0), gather(n.input(1), order, 0)};
}

Values fill_empty_rows(Node& n) {
  const Value& given = n.input(0);
  n.require_rank(given, 2, 2);
  Value all_rows = broadcast(n.scalar(arith::boolean(true)), {as_size(slice_axis(n.input(2), 0, 0, 1))});
  Value is_empty = scatter_rows("", all_rows, column(given, 0),
                                broadcast(n.scalar(arith::boolean(false)), {given.dim(0)}));
  Value added = pad_axis(nonzero(is_empty), 1, 0, given.dim(1) - 1),
        coordinates = concatenate({given, added}, 0);
  Value values = concatenate({n.input(1), broadcast(n.scalar_input(3), {added.dim(0)})}, 0);
  Value order = call(ops::Argsort{}, {column(coordinates, 0)});
  return {gather(coordinates, order, 0), gather(values, order, 0), is_empty,
          slice_axis(call(ops::Argsort{}, {order}), 0, 0, given.dim(0))};
}

Value sparse_times_dense(Node& n) {
  n.require_rank(n.input(0), 2, 2);
  n.require_rank(n.input(3), 2, 2);
  int64_t row_axis = n.flag("adjoint_a") ? 1 : 0;
  Value dense = n.flag("adjoint_b") ? swap_axes(n.input(3), 0, 1) : n.input(3);
  Value terms = gather(dense, column(n.input(0), 1 - row_axis), 0) * insert_axis(n.input(1), 1);
  Value zeros = broadcast(dense.scalar(0.0), {as_size(slice_axis(n.input(2), 0, row_axis, 1)), dense.dim(1)});
  return scatter_rows("add", zeros, column(n.input(0), row_axis), terms);
}

// ---- Ragged: values, and for each ragged axis how they divide into rows ----

struct Partition {
  Value numbers;  ///< Where each row starts, and the last ends. Or else each item's row.
  bool are_splits = true;

  /// The row of each of these items, and its place there.
  std::pair<Value, Value> locate(const Value& items) const {
    Value row =
        are_splits ? call(ops::Bisect{/*right=*/true}, {numbers, items}) - 1 : gather(numbers, items, 0);
    return {row, items - (are_splits ? gather(numbers, row, 0) : call(ops::Bisect{}, {numbers, row}))};
  }

  Value longest_row() const {
    if (!are_splits) return most(locate(numbers_below(numbers, numbers.dim(0))).second + 1);
    return most(slice_axis(numbers, 0, 1, numbers.dim(0) - 1) -
                slice_axis(numbers, 0, 0, numbers.dim(0) - 1));
  }
};

struct Ragged {
  Value rows;  ///< How many the outermost axis has.
  std::vector<Partition> partitions;

  void add_splits(const Value& splits) {
    if (partitions.empty())
      rows = reshape(Value(splits.builder(), splits.builder().scalar(max(splits.count() - 1, 0))), {1});
    partitions.push_back({wide_vector(splits)});
  }

  /// A row for each of `count` values.
  Value coordinates(const Dim& count) const {
    Values all = {numbers_below(rows, count)};
    for (size_t i = partitions.size(); i-- > 0;) {
      auto [row, place] = partitions[i].locate(all[0]);
      all[0] = place;
      all.insert(all.begin(), row);
    }
    return stack(all, 1);
  }

  Value bounding_shape() const {
    return concatenate(concat({rows}, map(partitions, std::mem_fn(&Partition::longest_row))), 0);
  }
};

Value ragged_to_dense(Node& n) {
  n.ignore({"num_row_partition_tensors"});
  Ragged ragged;
  Names kinds = n.strings_attr("row_partition_types");
  for (int64_t i = 0; i < std::ssize(kinds); ++i) {
    if (kinds[i] == "ROW_SPLITS") {
      ragged.add_splits(n.input(3 + i));
    } else if (i == 0 && kinds[i] == "FIRST_DIM_SIZE") {
      ragged.rows = wide_vector(n.input(3));
    } else if (i > 0 && kinds[i] == "VALUE_ROWIDS") {
      ragged.partitions.push_back({wide_vector(n.input(3 + i)), false});
    } else {
      throw n.unsupported("the partition " + quote(kinds[i]));
    }
  }
  if (ragged.partitions.empty()) throw n.error("it has no partition");
  Value values = require_axes(n.input(1), 1), wanted = cast(DType::I64, n.input(0));
  Value shape =
      concatenate({ragged.bounding_shape(), slice_axis(shape_of(values), 0, 1, values.rank() - 1)}, 0);
  Dims sizes = read_integers(where(wanted < 0, shape, wanted), Sign::NonNegative);
  int64_t outer = std::ssize(ragged.partitions) + 1;
  if (std::ssize(sizes) != outer + values.rank() - 1) throw n.error("its shape has the wrong length");
  // What is known while compiling stays so, though its neighbours come from data.
  std::optional<Dims> given = wanted.rank() == 1 ? all_elements(wanted) : std::nullopt;
  for (int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
    if (given && given->size() == sizes.size() && is_true((*given)[axis] >= 0)) {
      sizes[axis] = (*given)[axis];
    } else if (axis >= outer && (given || wanted.rank() == 0)) {
      sizes[axis] = values.dim(axis - outer + 1);
    }
  }
  Dims grid = sublist(sizes, 0, outer), item = sublist(sizes, outer, std::ssize(sizes));
  Value is_given = broadcast(n.scalar(arith::boolean(true)), values.shape());
  for (int64_t axis = 1; axis < values.rank(); ++axis) {
    for (Value* x : {&is_given, &values}) *x = pad_axis(*x, axis, 0, item[axis - 1] - x->dim(axis));
  }
  // What the shape crops away goes to one more row.
  Value places = ragged.coordinates(values.dim(0)), spare = n.scalar(product(grid));
  Value offsets = where(drop_axes(in_range(strict(places), grid), {1}),
                        offsets_in(places, n.values(DType::I64, {outer}, grid)), spare);
  Value dense = scatter_rows("", broadcast(n.input(2), concat({product(grid) + 1}, item)), offsets,
                             where(is_given, values, n.input(2)));
  return reshape(slice_axis(dense, 0, 0, product(grid)), sizes);
}

Values ragged_to_sparse(Node& n) {
  Ragged ragged;
  for (const Value& splits : n.inputs(0, -1)) ragged.add_splits(splits);
  n.ignore({"RAGGED_RANK"});
  const Value& values = n.input(n.input_count() - 1);
  if (values.rank() != 1) throw n.unsupported("values with more than one axis");
  return {ragged.coordinates(values.dim(0)), values, ragged.bounding_shape()};
}

/// Rows of given lengths, laid end to end.
struct Runs {
  Value splits, row, place;

  explicit Runs(const Value& lengths) : splits(pad_axis(running_totals("add", lengths, 0, false), 0, 1, 0)) {
    std::tie(row, place) = Partition{splits}.locate(numbers_below(splits, as_size(pick(splits, 0, -1))));
  }
};

Values ragged_range(Node& n) {
  Dims rows = with_rank(n.input(0) + n.input(1) + n.input(2), 1).shape();
  Value start = broadcast(n.input(0), rows), delta = broadcast(n.input(2), rows);
  require_all(logical_not(equal(delta, 0)), "RaggedRange: a delta is 0");
  Value gap = n.input(1) - start;
  Runs runs(maximum(cast(DType::I64, is_float(gap.dtype()) ? call("ceil", {gap / delta})
                                                           : -call("floordiv", {-gap, delta})),
                    0));
  return {cast(n.type_attr("Tsplits", DType::I64), runs.splits),
          gather(start, runs.row, 0) + gather(delta, runs.row, 0) * cast(start.dtype(), runs.place)};
}

Values ragged_gather(Node& n) {
  if (n.int_attr("PARAMS_RAGGED_RANK") != 1 || n.int_attr("OUTPUT_RAGGED_RANK") != 1)
    throw n.unsupported("more than one ragged axis");
  Value splits = wide_vector(n.input(0)), rows = strict(wide_vector(n.input(2))),
        starts = gather(splits, rows, 0);
  Runs runs(gather(splits, rows + 1, 0) - starts);
  return {cast(n.input(0).dtype(), runs.splits),
          gather(n.input(1), gather(starts, runs.row, 0) + runs.place, 0)};
}

/// Its result is sparse.
Values decode_greedily(Node& n) {
  n.require_rank(n.input(0), 3, 3);
  Value scores = swap_axes(n.input(0), 0, 1), best = drop_axes(position_of("max", scores, 2), {2});
  const Dim& steps = scores.dim(1);
  int64_t blank = n.int_attr("blank_index", -1);
  Value is_live = numbers_below(best, steps) < insert_axis(within(n.input(1), steps), 1);
  Value is_kept = is_live & logical_not(equal(best, n.scalar(blank < 0 ? scores.dim(2) + blank : blank)));
  if (n.flag("merge_repeated"))
    is_kept = is_kept & logical_not(equal(best + 1, pad_axis(best + 1, 1, 1, -1)));
  Value counts = cast(DType::I64, is_kept), found = nonzero(is_kept);
  auto kept = [&](const Value& x) { return call(ops::GatherNd{}, {x, found}); };
  Value likelihoods = where(is_live, drop_axes(reduce("max", scores, {2}), {2}), scores.scalar(0.0));
  return {ops::stack({column(found, 0), kept(running_totals("add", counts, 1, true))}, 1), kept(best),
          concatenate(
              {reshape(n.scalar(scores.dim(0)), {1}), most(drop_axes(reduce("add", counts, {1}), {1}))}, 0),
          -reduce("add", likelihoods, {1})};
}

}  // namespace

Converters sparse_converters() {
  return {
      {"CTCGreedyDecoder",
       decode_greedily,
       {"decoded_indices", "decoded_values", "decoded_shape", "log_probability"}},
      {"RaggedGather", ragged_gather, {"output_nested_splits", "output_dense_values"}},
      {"RaggedRange", ragged_range, {"rt_nested_splits", "rt_dense_values"}},
      {"RaggedTensorToSparse", ragged_to_sparse, {"sparse_indices", "sparse_values", "sparse_dense_shape"}},
      {"RaggedTensorToTensor", ragged_to_dense},
      {"SparseFillEmptyRows",
       fill_empty_rows,
       {"output_indices", "output_values", "empty_row_indicator", "reverse_index_map"}},
      {"SparseReorder", reorder_sparse, {"output_indices", "output_values"}},
      {"SparseReshape", reshape_sparse, {"output_indices", "output_shape"}},
      {"SparseTensorDenseAdd",
       [](Node& n) { return call(ops::ScatterNd{"add"}, {n.input(3), strict(n.input(0)), n.input(1)}); }},
      {"SparseTensorDenseMatMul", sparse_times_dense},
  };
}

}  // namespace ferrule::import::tensorflow
