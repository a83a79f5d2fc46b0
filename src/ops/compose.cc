#include "ops/compose.h"

#include <set>

#include "ops/core/elementwise.h"
#include "ops/core/layout.h"
#include "ops/core/order.h"
#include "ops/core/reduce.h"

namespace ferrule::ops {

ir::Exprs atoms_of(const Values& values) {
  return map(values, [](const Value& value) { return value.atom(); });
}

Value Value::scalar(const ir::Dim& value) const {
  ir::Dim own = cast(dtype(), value), wide = cast(accumulator_of(dtype()), value);
  if (!is_half(dtype()) || cast(DType::F32, own) == wide) return {*builder_, builder_->scalar(own)};
  return cast(dtype(), Value(*builder_, builder_->scalar(wide)));
}

Value cast(DType dtype, const Value& x) {
  bool is_finer = x.dtype() == DType::F32 || (is_integer(x.dtype()) && byte_size(x.dtype()) > 1);
  return is_half(dtype) && is_finer ? call(Declare{{dtype}}, {round_to(DType::F32, x)}) : round_to(dtype, x);
}

Value round_to(DType dtype, const Value& x) { return x.dtype() == dtype ? x : call(Cast{dtype}, {x}); }

int64_t resolve_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank)
    throw Error(ErrorKind::Value, "axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Ints resolve_axes(const Ints& axes, int64_t rank) {
  Ints resolved = map(axes, [&](int64_t one) { return resolve_axis(one, rank); });
  if (std::set(resolved.begin(), resolved.end()).size() != axes.size())
    throw Error(ErrorKind::Value, "the axes {} name one twice", bracketed(axes));
  return resolved;
}

const ir::Dim& Value::dim(int64_t axis) const { return shape()[resolve_axis(axis, rank())]; }

Value shape_of(const Value& x) {
  return {x.builder(), x.builder().values(DType::I64, {x.rank()}, x.shape())};
}

Value reshape(const Value& x, ir::Dims shape) {
  if (x.shape() == shape) return x;
  // Only the last of several reshapes counts.
  const ir::OpCall* earlier = x.builder().definition(x.atom());
  if (ir::match<Reshape>(earlier)) return reshape({x.builder(), earlier->args[0]}, std::move(shape));
  return call(Reshape{std::move(shape)}, {x});
}

Value transpose(const Value& x, Ints order) { return call(Transpose{std::move(order)}, {x}); }

Value swap_axes(const Value& x, int64_t a, int64_t b) {
  Ints order = iota(0, x.rank());
  std::swap(order[resolve_axis(a, x.rank())], order[resolve_axis(b, x.rank())]);
  return transpose(x, order);
}

Value channels_last(const Value& x) { return transpose(x, concat(concat({0}, iota(2, x.rank())), {1})); }

Value channels_first(const Value& x) {
  return transpose(x, concat({0, x.rank() - 1}, iota(1, x.rank() - 1)));
}

Value broadcast(const Value& x, ir::Dims shape) { return call(Broadcast{std::move(shape)}, {x}); }

Value with_rank(const Value& x, int64_t rank) {
  return reshape(x, concat(Exprs(std::max<int64_t>(rank - x.rank(), 0), 1), x.shape()));
}

Value along_axis(const Value& vector, int64_t axis, int64_t rank) {
  return reshape(vector, with_entry(Exprs(rank, 1), resolve_axis(axis, rank), vector.count()));
}

Value drop_axes(const Value& x, const Ints& axes) {
  Ints kept = iota(0, x.rank());
  std::erase_if(kept, [&](int64_t axis) { return contains(axes, axis); });
  return reshape(x, permuted(x.shape(), kept));
}

Value slice_axis(const Value& x, int64_t axis, const ir::Dim& start, const ir::Dim& size, int64_t step) {
  axis = resolve_axis(axis, x.rank());
  Slice slice = Slice::whole(x.shape());
  slice.starts[axis] = start;
  slice.sizes[axis] = size;
  slice.steps[axis] = step;
  return call(slice, {x});
}

Value pad_with_zeros(const Value& x, ir::Dims before, ir::Dims after) {
  return call(Pad{std::move(before), std::move(after)}, {x, x.scalar(0.0)});
}

Value pad_axis(const Value& x, int64_t axis, const ir::Dim& before, const ir::Dim& after) {
  axis = resolve_axis(axis, x.rank());
  Exprs none(x.rank(), 0);
  return pad_with_zeros(x, with_entry(none, axis, before), with_entry(none, axis, after));
}

Value dilate(const Value& x, int64_t axis, int64_t dilation) {
  axis = resolve_axis(axis, x.rank());
  Exprs spread = x.shape();
  spread.insert(spread.begin() + axis + 1, 1);
  Value spaced = reshape(pad_axis(reshape(x, spread), axis + 1, 0, dilation - 1),
                         with_entry(x.shape(), axis, x.dim(axis) * dilation));
  return slice_axis(spaced, axis, 0, (x.dim(axis) - 1) * dilation + 1);
}

Value concatenate(Values parts, int64_t axis) {
  while (std::ssize(parts) > Concat::most_operands) {
    Values joined;
    for (int64_t i = 0; i < std::ssize(parts); i += Concat::most_operands) {
      joined.push_back(
          call(Concat{axis}, sublist(parts, i, std::min(i + Concat::most_operands, std::ssize(parts)))));
    }
    parts = std::move(joined);
  }
  return call(Concat{axis}, parts);
}

Value positions(ir::Builder& builder, const ir::Dim& size, int64_t axis, int64_t rank) {
  axis = resolve_axis(axis, rank);
  return {builder, builder.call(Iota{with_entry(Exprs(rank, 1), axis, size), axis}, {})};
}

Value reduce(const std::string& combine, const Value& x, Ints axes) {
  std::ranges::sort(axes);
  return call(Reduce{combine, std::move(axes)}, {x});
}

Value mean(const Value& x, const Ints& axes) {
  ir::Dim count = product(permuted(x.shape(), axes));
  if (!is_integer(x.dtype()) || byte_size(x.dtype()) < 8) {
    Value total = reduce("add", is_integer(x.dtype()) ? cast(DType::I64, x) : widened(x), axes);
    return cast(x.dtype(), total / total.scalar(count));
  }
  // No wider integer could hold the sum, so quotients and remainders are added up apart.
  Value n = x.scalar(max(count, 1)), rest = reduce("add", call("floormod", {x, n}), axes);
  Value below = reduce("add", call("floordiv", {x, n}), axes) + rest / n;
  return where((below < 0) & (0 < call("rem", {rest, n})), below + 1, below);
}

Value running_totals(const std::string& combine, const Value& x, int64_t axis, bool exclusive) {
  if (!exclusive) return call(Scan{combine, axis}, {x});
  Value first =
      broadcast(x.scalar(identity_of(combiner_named(combine), x.dtype())), with_entry(x.shape(), axis, 1));
  return call(Scan{combine, axis}, {slice_axis(concatenate({first, x}, axis), axis, 0, x.dim(axis))});
}

Value nonzero(const Value& x) {
  ir::Builder& b = x.builder();
  Value is_zero = reshape(equal(x, 0), {x.count()});
  Value found = reduce("add", cast(DType::I64, call("not", {is_zero})), {0});
  ir::Dim count = b.read_sizes(found.atom())[0];
  // A stable sort puts them first, in their order.
  Value offsets = reshape(slice_axis(call(Argsort{}, {is_zero}), 0, 0, count), {count, 1});
  if (x.rank() == 0) return broadcast(offsets, {count, 0});
  return concatenate(
      map(iota(0, x.rank()),
          [&](int64_t axis) {
            Value whole =
                call("floordiv", {offsets, offsets.scalar(product(sublist(x.shape(), axis + 1, x.rank())))});
            return axis == 0 ? whole : call("floormod", {whole, offsets.scalar(x.dim(axis))});
          }),
      1);
}

Definition::Definition(const Value& x) : call(x.builder().definition(x.atom())) {
  if (call != nullptr)
    operands = map(call->args, [&](const ir::Expr& arg) { return Value(x.builder(), arg); });
}

std::optional<double> as_number(const Value& x) {
  std::optional<ir::Dim> element = scalar_value(x.atom());
  return element ? as_real(*element) : std::nullopt;
}

Value require_float(const Value& x) {
  if (!is_float(x.dtype())) throw Error(ErrorKind::Type, "the operand must be a float, not {}", x.dtype());
  return x;
}

Value require_integer(const Value& x) {
  if (!is_integer(x.dtype())) throw Error(ErrorKind::Type, "expected integers, but got {}", x.dtype());
  return x;
}

Value require_axes(const Value& x, int64_t least) {
  if (x.rank() < least)
    throw Error(ErrorKind::Value, "the operand needs at least {} axes but has {}", least, x.rank());
  return x;
}

}  // namespace ferrule::ops
