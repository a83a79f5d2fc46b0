#include "import/sizes.h"
#include "import/tensorflow/indices.h"
#include "import/tensorflow/node.h"
#include "ops/arrange.h"
#include "ops/core/indexing.h"
#include "ops/core/layout.h"

namespace ferrule::import::tensorflow {
namespace {

Value entry_of(const Value& vector, int64_t i) {
  return slice_axis(reshape(vector, {vector.count()}), 0, i, 1);
}

/// Python's `x[1:, ..., None, -1]`, as StridedSlice's inputs and five masks spell it.
class Subscript {
 public:
  explicit Subscript(Node& n) : begin_(n.input(1)), end_(n.input(2)) {
    Ints strides = n.integers(3, "strides");
    int64_t count = std::ssize(strides), rank = n.input(0).rank();
    if (begin_.count() != count || end_.count() != count || count > 63)
      throw n.error("begin, end and strides must have one fixed length");
    auto has = [&](const char* mask, int64_t i) { return (n.int_attr(mask, 0) >> i & 1) != 0; };
    n.ignore({"begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"});

    int64_t ellipsis = -1, consumed = 0;
    for (int64_t i = 0; i < count; ++i) {
      if (has("ellipsis_mask", i)) {
        if (ellipsis >= 0) throw n.error("there can be only one ellipsis");
        ellipsis = std::ssize(entries_);
      } else if (has("new_axis_mask", i)) {
        entries_.push_back({Entry::NewAxis});
      } else {
        ++consumed;
        entries_.push_back({has("shrink_axis_mask", i) ? Entry::Index : Entry::Range, i, strides[i],
                            !has("begin_mask", i), !has("end_mask", i)});
      }
    }
    if (consumed > rank) throw n.error("{} indices were given for {} axes", consumed, rank);
    entries_.insert(ellipsis >= 0 ? entries_.begin() + ellipsis : entries_.end(), rank - consumed, Entry{});
  }

  Value apply(Value x) const {
    Dims shape;
    ops::Slice slice = ops::Slice::whole(x.shape());
    int64_t axis = 0;
    for (const Entry& entry : entries_) {
      if (entry.kind == Entry::NewAxis) {
        shape.emplace_back(1);
        continue;
      }
      if (entry.kind == Entry::Index) {
        // An index from data needs no size to be read, so the slice stays in one kernel with its users.
        Value index = cast(DType::I64, entry_of(begin_, entry.position));
        std::optional<Dims> known = all_elements(index);
        x = known ? pick(x, axis, (*known)[0]) : call(ops::Take{axis}, {x, index});
        slice.sizes[axis] = 1;
      } else {
        ops::Span span = span_in(entry, x.dim(axis));
        slice.starts[axis] = span.start;
        slice.sizes[axis] = shape.emplace_back(span.count);
        slice.steps[axis] = span.step;
      }
      ++axis;
    }
    return reshape(call(slice, {x}), shape);
  }

 private:
  struct Entry {
    enum Kind : uint8_t { Range, Index, NewAxis } kind = Range;
    int64_t position = 0, step = 1;
    bool has_begin = false, has_end = false;
  };

  ops::Span span_in(const Entry& entry, const Dim& size) const {
    auto bound = [&](bool is_given, const Value& bounds, bool is_high) {
      return is_given  ? read_integers(entry_of(bounds, entry.position), Sign::Any)[0]
             : is_high ? INT64_MAX
                       : INT64_MIN;
    };
    return ops::span_of(bound(entry.has_begin, begin_, entry.step < 0),
                        bound(entry.has_end, end_, entry.step > 0), entry.step, size);
  }

  Value begin_, end_;
  std::vector<Entry> entries_;
};

/// The same slice of the elements' offsets says where each update goes.
Value update_slice(Node& n) {
  const Value& x = n.input(0);
  Value offsets = Subscript(n).apply(reshape(ops::positions(n.builder(), x.count()), x.shape()));
  return reshape(scatter_rows("", reshape(x, {x.count()}), offsets, broadcast(n.input(4), offsets.shape())),
                 x.shape());
}

Value slice_by_sizes(Node& n) {
  Value x = n.input(0);
  Dims sizes = n.signed_sizes(2);
  if (n.input(1).count() != x.rank() || std::ssize(sizes) != x.rank())
    throw n.error("begin and size must have an entry for each of {} axes", x.rank());
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    Value begin = cast(DType::I64, entry_of(n.input(1), axis));
    const Dim& size = sizes[axis];
    if (is_true(size >= 0) && !all_elements(begin)) {
      x = gather(x, ops::positions(n.builder(), size) + begin, axis);
    } else {
      Dim start = read_integers(begin, Sign::NonNegative)[0];
      x = slice_axis(x, axis, start, select(eq(size, -1), x.dim(axis) - start, size));
    }
  }
  return x;
}

/// The first `batch_dims` axes of `x` and of the indices go together.
Value gather_batched(Node& n, std::optional<int64_t> given_axis) {
  n.ignore({"validate_indices", "dtype"});  // Indices are always checked.
  const Value &x = n.input(0), &indices = n.input(1);
  int64_t batch = n.int_attr("batch_dims", 0);
  if (batch < 0) batch += indices.rank();
  int64_t axis = resolve_axis(given_axis.value_or(batch), x.rank());
  if (batch == 0) return gather(x, indices, axis);
  if (batch < 0 || batch > std::min(axis, indices.rank())) throw n.error("batch_dims cannot be {}", batch);
  // This has the axes between the batch and `axis` after those of the indices.
  Value y =
      call(ops::GatherNd{batch}, {move_axis(x, axis, batch), insert_axis(strict(indices), indices.rank())});
  int64_t rest = indices.rank() + axis - batch;
  return transpose(y, concat(concat(iota(0, batch), iota(indices.rank(), rest)),
                             concat(iota(batch, indices.rank()), iota(rest, y.rank()))));
}

Value gather_coordinates(Node& n) {
  n.ignore({"dtype"});
  const Value& x = n.input(0);
  Value indices = strict(n.input(1));
  if (!ignores_bad_indices(n)) return call(ops::GatherNd{}, {x, indices});
  Value fits = in_range(indices, x.shape());
  Value y = call(ops::GatherNd{}, {x, where(fits, indices, indices.scalar(0.0))});
  fits = drop_axes(fits, {fits.rank() - 1});
  return where(reshape(fits, concat(fits.shape(), Dims(y.rank() - fits.rank(), 1))), y, y.scalar(0.0));
}

Value reverse_axes(Value x, const Ints& axes) {
  for (int64_t axis : resolve_axes(axes, x.rank())) x = reverse(x, axis);
  return x;
}

Value reverse_by_flags(Node& n) {
  Ints flags = n.integers(1, "dims"), axes = iota(0, std::ssize(flags));
  std::erase_if(axes, [&](int64_t axis) { return flags[axis] == 0; });
  return reverse_axes(n.input(0), axes);
}

Value reverse_sequences(Node& n) {
  const Value& x = n.input(0);
  Ints axes = resolve_axes({n.int_attr("seq_dim"), n.int_attr("batch_dim", 0)}, x.rank());
  return reverse_prefixes(x, along_axis(reshape(n.input(1), {x.dim(axes[1])}), axes[1], x.rank()), axes[0]);
}

Value roll(Node& n) {
  Value x = n.input(0);
  Ints axes = n.integers(2, "axes");
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    int64_t axis = resolve_axis(axes[i], x.rank());
    Value shift = cast(DType::I64, entry_of(n.input(1), i));
    Dim size = x.dim(axis);
    if (std::optional<Dims> known = all_elements(shift)) {
      Dim moved = (*known)[0] % max(size, 1);
      x = reshape(
          concatenate({slice_axis(x, axis, size - moved, moved), slice_axis(x, axis, 0, size - moved)}, axis),
          x.shape());
    } else {
      x = gather(x, call("floormod", {ops::positions(n.builder(), size) - shift, shift.scalar(size)}), axis);
    }
  }
  return x;
}

}  // namespace

Converters slicing_converters() {
  auto gather_rows = [](Node& n) { return gather_batched(n, std::nullopt); };
  return {
      {"Gather", gather_rows},
      {"GatherNd", gather_coordinates},
      {"GatherV2", [](Node& n) { return gather_batched(n, n.integer(2, "axis")); }},
      {"ResourceGather", gather_rows},
      {"ResourceGatherNd", gather_coordinates},
      {"Reverse", reverse_by_flags},
      {"ReverseSequence", reverse_sequences},
      {"ReverseV2", [](Node& n) { return reverse_axes(n.input(0), n.integers(1, "axes")); }},
      {"Roll", roll},
      {"Slice", slice_by_sizes},
      {"StridedSlice", [](Node& n) { return Subscript(n).apply(n.input(0)); }},
      {"TensorStridedSliceUpdate", update_slice},
  };
}

}  // namespace ferrule::import::tensorflow
