#include <bit>
#include "import/onnx/converters.h"

namespace ferrule::import::onnx {
namespace {

Value place_values(ir::Builder& builder, int64_t radix, int64_t count) {
  Dim place = 1;
  Dims places = map(iota(0, count), [&](int64_t i) { return i == 0 ? place : place = place->value * radix; });
  return {builder, builder.values(DType::I64, {count}, places)};
}

/// Splits each element along the last axis into `count` digits, the least first.
Value split_digits(const Value& x, int64_t radix, int64_t count) {
  if (count == 1) return x;
  Value places = cast(x.dtype(), place_values(x.builder(), radix, count));
  Value shifted = call("floordiv", {insert_axis(require_integer(x), x.rank()), places});
  return merge_axes(call("floormod", {shifted, x.scalar(Dim(radix))}), x.rank() - 1, x.rank() + 1);
}

/// Undoes `split_digits`, in i64. The last number is filled up with zeros.
Value join_digits(const Value& digits, int64_t radix, int64_t count) {
  int64_t last = digits.rank() - 1;
  Dim numbers = ceil_div(digits.dim(last), Dim(count));
  Value padded = pad_axis(cast(DType::I64, digits), last, 0, numbers * count - digits.dim(last));
  padded = reshape(padded, concat(with_entry(digits.shape(), last, numbers), {count}));
  return drop_axes(reduce("add", padded * place_values(digits.builder(), radix, count), {last + 1}),
                   {last + 1});
}

/// A group of digits is one number, and the numbers' bits are laid end to end.
struct Packing {
  int64_t axis, radix, group, width;

  explicit Packing(Node& n) : axis(resolve_axis(n.int_attr("axis", -1), n.input(0).rank())) {
    bool is_binary = n.has_attr("bits");
    radix = is_binary ? int64_t{1} << std::min<int64_t>(n.count_attr("bits"), 9) : n.count_attr("radix");
    group = is_binary ? 1 : n.count_attr("group_size");
    if (radix < 2 || radix > 256) throw n.error("a digit must have from 2 to 256 values");
    int64_t limit = 1;
    for (int64_t i = 0; i < group; ++i) {
      if (__builtin_mul_overflow(limit, radix, &limit))
        throw n.error("a group of {} digits does not fit 63 bits", group);
    }
    width = std::bit_width(static_cast<uint64_t>(limit - 1));
  }
};

Value pack(Node& n) {
  auto [axis, radix, group, width] = Packing(n);
  DType word = dtype_of(n.int_attr("output_type", 2));
  if (word != DType::U8 && word != DType::U32) throw n.error("output_type must be uint8 or uint32");
  Value x = move_axis(n.input(0), axis, n.input(0).rank() - 1);
  Value bits = split_digits(join_digits(x, radix, group), 2, width);
  return move_axis(cast(word, join_digits(bits, 2, int64_t{8} * byte_size(word))), x.rank() - 1, axis);
}

Value unpack(Node& n) {
  auto [axis, radix, group, width] = Packing(n);
  int64_t last = n.input(0).rank() - 1;
  Dim count = n.size(1, "count");
  Value bits = split_digits(move_axis(n.input(0), axis, last), 2, int64_t{8} * byte_size(n.input(0).dtype()));
  Value numbers = join_digits(slice_axis(bits, last, 0, ceil_div(count, Dim(group)) * width), 2, width);
  return move_axis(cast(DType::U8, slice_axis(split_digits(numbers, radix, group), last, 0, count)), last,
                   axis);
}

}  // namespace

Converters packing_converters() { return {{"Pack", 29, pack}, {"Unpack", 29, unpack}}; }

}  // namespace ferrule::import::onnx
