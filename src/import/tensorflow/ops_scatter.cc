// Operators that send each element to a place that the data gives: scatters, segments and counts.

#include "import/sizes.h"
#include "import/tensorflow/indices.h"
#include "ops/arrange.h"
#include "ops/core/indexing.h"
#include "ops/core/layout.h"
#include "ops/formulas.h"

namespace ferrule::import::tensorflow {
namespace {

Value scatter_coordinates(Node& n, const char* combine, const Value& x, const Value& given,
                          const Value& updates) {
  Value indices =
      strict(given.rank() == 1 && updates.rank() == x.rank() && x.rank() > 0 ? insert_axis(given, 1) : given);
  if (!ignores_bad_indices(n)) return call(ops::ScatterNd{combine}, {x, indices, updates});
  // Bad indices go to a second copy, which is then dropped.
  Value fits = in_range(indices, x.shape());
  indices = concatenate({cast(DType::I64, logical_not(fits)), where(fits, indices, indices.scalar(0.0))},
                        indices.rank() - 1);
  Value both = call(ops::ScatterNd{combine}, {broadcast(x, concat({2}, x.shape())), indices, updates});
  return drop_axes(slice_axis(both, 0, 0, 1), {0});
}

auto tensor_scatter(const char* combine, bool negates = false) {
  return [=](Node& n) {
    return scatter_coordinates(n, combine, n.input(0), n.input(1), negates ? -n.input(2) : n.input(2));
  };
}

Value scatter_into_zeros(Node& n) {
  const Value& updates = n.input(1);
  return scatter_coordinates(n, updates.dtype() == DType::Bool ? "max" : "add",
                             broadcast(updates.scalar(0.0), n.sizes(2)), n.input(0), updates);
}

/// How far each number of a vector is above the one before it, or the first above `start`.
Value rises(const Value& numbers, int64_t start) {
  Value all = concatenate({reshape(numbers.scalar(Dim(start)), {1}), numbers}, 0);
  return numbers - slice_axis(all, 0, 0, numbers.dim(0));
}

Value sparse_to_dense(Node& n) {
  Value indices = strict(n.input(0).rank() < 2 ? reshape(n.input(0), {n.input(0).count(), 1}) : n.input(0));
  Dims shape = n.sizes(1);
  if (int64_t rank = std::ssize(shape); n.flag("validate_indices", true)) {
    // They must be in row-major order, with no repeats.
    Dims strides = map(iota(0, rank), [&](int64_t axis) { return product(sublist(shape, axis + 1, rank)); });
    Value offsets = reduce("add", indices * n.values(DType::I64, {rank}, strides), {1});
    indices = spoiled_unless(insert_axis(0 < rises(drop_axes(offsets, {1}), -1), 1), indices);
  }
  return call(ops::ScatterNd{},
              {broadcast(n.scalar_input(3), shape), indices, broadcast(n.input(2), {indices.dim(0)})});
}

/// One more than the largest of some indices, or 0 if there are none.
Dim rows_for(const Value& indices) {
  return read_integers(maximum(reduce("max", cast(DType::I64, indices), iota(0, indices.rank())), -1) + 1,
                       Sign::NonNegative)[0];
}

Value stitch(Node& n) {
  Values rows, parts;
  for (int64_t i = 0, count = std::max<int64_t>(n.input_count() / 2, 1); i < count; ++i) {
    int64_t rank = n.input(i).rank();
    n.require_rank(n.input(count + i), rank);
    rows.push_back(merge_axes(n.input(i), 0, rank));
    parts.push_back(merge_axes(n.input(count + i), 0, rank));
  }
  Value all_rows = concatenate(rows, 0), all = concatenate(parts, 0);
  return scatter_rows("", broadcast(all.scalar(0.0), with_entry(all.shape(), 0, rows_for(all_rows))),
                      all_rows, all);
}

Values partition(Node& n) {
  int64_t count = n.int_attr("num_partitions"), rank = n.input(1).rank();
  n.require_rank(n.input(0), rank);
  if (count > 1 << 16) throw n.error("num_partitions cannot be {}", count);
  Value rows = merge_axes(n.input(0), 0, rank), numbers = reshape(strict(n.input(1)), {rows.dim(0)});
  require_all(numbers < static_cast<double>(count), "DynamicPartition: a partition's number is out of range");
  return map(iota(0, count), [&](int64_t k) {
    return gather(rows, true_positions(equal(numbers, static_cast<double>(k))), 0);
  });
}

// ---- Segments ----

/// What a segment with no elements gives. For a minimum or maximum that is the last finite number.
Value empty_segment(const std::string& combine, const Value& x) {
  Dim identity = identity_of(ops::combiner_named(combine), x.dtype());
  if (!is_float(x.dtype()) || combine == "add" || combine == "mul") return x.scalar(identity);
  double largest = ops::largest_finite(x.dtype());
  return x.scalar(combine == "min" ? largest : -largest);
}

struct Segments {
  Value data, ids;
  Dim count;

  /// Rows with a negative id are dropped.
  Value combine(const std::string& op, const Value& start) const {
    Dims shape = concat({count + 1}, sublist(data.shape(), std::min(ids.rank(), data.rank()), data.rank()));
    Value rows = maximum(cast(DType::I64, ids), -1) + 1;
    return slice_axis(scatter_rows(op, broadcast(start, shape), rows, data), 0, 1, count);
  }
  Value combine(const std::string& op) const { return combine(op, empty_segment(op, data)); }

  /// How many rows each has, ready to broadcast against `like`.
  Value sizes(const Value& like) const {
    Value sizes =
        Segments{broadcast(Value(ids.builder(), ids.builder().scalar(1)), ids.shape()), ids, count}.combine(
            "add");
    return along_axis(sizes, 0, like.rank());
  }
  Value divisors(const Value& sums) const { return cast(sums.dtype(), maximum(sizes(sums), 1)); }
  Value mean() const {
    Value sums = combine("add");
    return sums / divisors(sums);
  }
  Value sum_over_root() const {
    Value sums = combine("add");
    return sums / sqrt(divisors(sums));
  }
  Value extreme_or_zero(const std::string& op) const {
    Value found = combine(op, data.scalar(identity_of(ops::combiner_named(op), data.dtype())));
    return where(0 < sizes(found), found, found.scalar(0.0));
  }
};

/// The run fails unless they rise from 0.
Value sorted_ids(const Value& ids) {
  return spoiled_unless(0 <= rises(cast(DType::I64, require_axes(ids, 1)), 0), ids);
}

/// The count is an input, or follows from the last of some sorted ids.
Segments plain_segments(Node& n) {
  if (n.input_count() > 2) return {n.input(0), n.input(1), n.size(2)};
  return {n.input(0), sorted_ids(n.input(1)), rows_for(n.input(1))};
}

Segments sparse_segments(Node& n) {
  n.ignore({"sparse_gradient"});
  n.require_rank(n.input(0), 1);
  return {gather(n.input(0), n.input(1), 0), sorted_ids(n.input(2)),
          n.input_count() > 3 ? n.size(3) : rows_for(n.input(2))};
}

auto by_segment(const char* op) {
  return [op](Node& n) { return plain_segments(n).combine(op); };
}

// ---- Counts ----

/// Counts along the last axis of a vector or a matrix. Empty weights are all 1.
Value count_bins(Node& n, const Value& values, bool is_binary) {
  Dim size = n.size(1), count = values.count();
  Value given = reshape(n.input(2), {n.input(2).count()});
  n.builder().require(eq(given.count(), 0) || eq(given.count(), count),
                      "the weights must be empty, or one for each value");
  Value one = given.scalar(1.0), weights = is_binary
                                               ? broadcast(one, {count})
                                               : call(ops::Pad{{0}, {count - given.count()}}, {given, one});
  // Values that are too large go to one more bin, and negative ones fail the run.
  Value bins = with_rank(cast(DType::I64, values), 2), spare = bins.scalar(size);
  bins = where(bins < 0, bins,
               minimum(bins, spare) + ops::positions(n.builder(), bins.dim(0), 0, 2) * (spare + 1));
  Value totals = scatter_rows(is_binary ? "" : "add", broadcast(one.scalar(0.0), {bins.dim(0) * (size + 1)}),
                              reshape(bins, {count}), weights);
  return slice_axis(reshape(totals, with_entry(values.shape(), values.rank() - 1, size + 1)),
                    values.rank() - 1, 0, size);
}

Value dense_bincount(Node& n) {
  n.require_rank(n.input(0), 0, 2);
  return count_bins(n, with_rank(n.input(0), 1), n.flag("binary_output"));
}

Value histogram(Node& n) {
  Value x = cast(DType::F64, reshape(n.input(0), {n.input(0).count()})),
        range = cast(DType::F64, reshape(n.input(1), {2}));
  Dim count = n.size(2);
  Value low = slice_axis(range, 0, 0, 1), step = (slice_axis(range, 0, 1, 1) - low) / x.scalar(count);
  Value bins = cast(DType::I64, clamp((x - low) / step, x.scalar(0.0), x.scalar(count - 1)));
  bins = spoiled_unless((0 < step) & logical_not(is_nan(x)), bins);
  Value one = n.scalar(arith::integer(n.type_attr("dtype", DType::I32), 1));
  return Segments{broadcast(one, x.shape()), bins, count}.combine("add");
}

}  // namespace

Converters scatter_converters() {
  auto sparse_sum = [](Node& n) { return sparse_segments(n).combine("add"); };
  auto sparse_mean = [](Node& n) { return sparse_segments(n).mean(); };
  auto sparse_root = [](Node& n) { return sparse_segments(n).sum_over_root(); };
  return {
      {"Bincount", [](Node& n) { return count_bins(n, reshape(n.input(0), {n.input(0).count()}), false); }},
      {"DenseBincount", dense_bincount},
      {"DynamicPartition", partition},
      {"DynamicStitch", stitch},
      {"HistogramFixedWidth", histogram},
      {"InplaceAdd", [](Node& n) { return scatter_rows("add", n.input(0), n.input(1), n.input(2)); }},
      {"InplaceSub", [](Node& n) { return scatter_rows("add", n.input(0), n.input(1), -n.input(2)); }},
      {"InplaceUpdate", [](Node& n) { return scatter_rows("", n.input(0), n.input(1), n.input(2)); }},
      {"ParallelDynamicStitch", stitch},
      {"ScatterNd", scatter_into_zeros},
      {"ScatterNdNonAliasingAdd", tensor_scatter("add")},
      {"SegmentMax", [](Node& n) { return plain_segments(n).extreme_or_zero("max"); }},
      {"SegmentMaxV2", by_segment("max")},
      {"SegmentMean", [](Node& n) { return plain_segments(n).mean(); }},
      {"SegmentMin", [](Node& n) { return plain_segments(n).extreme_or_zero("min"); }},
      {"SegmentMinV2", by_segment("min")},
      {"SegmentProd", by_segment("mul")},
      {"SegmentProdV2", by_segment("mul")},
      {"SegmentSum", by_segment("add")},
      {"SegmentSumV2", by_segment("add")},
      {"SparseSegmentMean", sparse_mean},
      {"SparseSegmentMeanWithNumSegments", sparse_mean},
      {"SparseSegmentSqrtN", sparse_root},
      {"SparseSegmentSqrtNWithNumSegments", sparse_root},
      {"SparseSegmentSum", sparse_sum},
      {"SparseSegmentSumWithNumSegments", sparse_sum},
      {"SparseToDense", sparse_to_dense},
      {"TensorScatterAdd", tensor_scatter("add")},
      {"TensorScatterMax", tensor_scatter("max")},
      {"TensorScatterMin", tensor_scatter("min")},
      {"TensorScatterSub", tensor_scatter("add", /*negates=*/true)},
      {"TensorScatterUpdate", tensor_scatter("")},
      {"UnsortedSegmentMax", by_segment("max")},
      {"UnsortedSegmentMin", by_segment("min")},
      {"UnsortedSegmentProd", by_segment("mul")},
      {"UnsortedSegmentSum", by_segment("add")},
  };
}

}  // namespace ferrule::import::tensorflow
