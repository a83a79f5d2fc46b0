// Fake quantisation rounds to levels and gives floats. Here the levels really exist, so integer kernels can
// take them.

#include <cmath>
#include <limits>

#include "import/tensorflow/node.h"
#include "ops/quant/quantize.h"

namespace ferrule::import::tensorflow {
namespace {

DType dtype_of_levels(int64_t bits, bool is_signed) {
  if (bits > 16) return DType::I64;
  return bits > 8 ? (is_signed ? DType::I16 : DType::U16) : is_signed ? DType::I8 : DType::U8;
}

int64_t checked_bits(const Node& n, int64_t bits, int64_t least, int64_t most) {
  if (bits < least || bits > most) throw n.error("num_bits must be from {} to {}, not {}", least, most, bits);
  return bits;
}

/// Rounds to a grid between `low` and `high`, which is first moved so that it holds 0.
Value fake_quantize(Node& n, const Value& low, const Value& high) {
  int64_t bits = checked_bits(n, n.int_attr("num_bits", 8), 2, 16);
  double first = n.flag("narrow_range") ? 1 : 0, last = std::exp2(bits) - 1;
  Value step = (high - low) / (last - first);
  Value zero = clamp(floor(first - low / step + 0.5), low.scalar(first), low.scalar(last));
  Value least = (first - zero) * step, x = clamp(n.input(0), least, (last - zero) * step);
  DType dtype = dtype_of_levels(bits, /*is_signed=*/false);
  return ops::Dequantize()(cast(dtype, floor((x - least) * (1 / step) + 0.5) + first), step,
                           cast(dtype, zero));
}

Value fake_quantize_by_inputs(Node& n) { return fake_quantize(n, n.input(1), n.input(2)); }

/// With no zero point. The end of the range that needs the coarser step decides it.
Value quantize_and_dequantize(Node& n) {
  bool bits_are_input = n.op_type().ends_with("V3"), is_signed = n.flag("signed_input", true);
  int64_t bits =
      checked_bits(n, bits_are_input ? n.integer(3, "num_bits") : n.int_attr("num_bits", 8), 1, 62);
  double highest = std::exp2(is_signed ? bits - 1 : bits) - 1, lowest = !is_signed ? 0
                                                                        : n.flag("narrow_range")
                                                                            ? -highest
                                                                            : -highest - 1;
  n.ignore({"narrow_range"});
  Value x = n.input(0);
  int64_t axis = n.int_attr("axis", -1);
  auto end = [&, is_given = n.flag("range_given", bits_are_input)](int64_t input, const char* extreme) {
    if (is_given) return axis == -1 ? n.scalar_input(input) : along_axis(n.input(input), axis, x.rank());
    Ints others = iota(0, x.rank());
    std::erase(others, axis);
    return reduce(extreme, x, others);
  };
  Value low = end(1, "min"), high = end(2, "max");
  auto density = [&](double level, const Value& bound) {
    return where(0 < level * bound, level / bound, x.scalar(double{std::numeric_limits<float>::max()}));
  };
  Value by_low = density(lowest, low) < density(highest, high);
  Value steps = x * where(by_low, density(lowest, low), density(highest, high));
  bool rounds_up = n.choice("round_mode", {"HALF_TO_EVEN", "HALF_UP"}) == "HALF_UP";
  Value levels = minimum(maximum(rounds_up ? floor(steps + 0.5) : call("round", {steps}), lowest), highest);
  return ops::Dequantize()(cast(dtype_of_levels(bits, is_signed), levels),
                           where(by_low, low / lowest, high / highest), {});
}

}  // namespace

Converters quantized_converters() {
  return {
      {"FakeQuantWithMinMaxArgs",
       [](Node& n) {
         return fake_quantize(n, n.input(0).scalar(n.float_attr("min", -6)),
                              n.input(0).scalar(n.float_attr("max", 6)));
       }},
      {"FakeQuantWithMinMaxVars", fake_quantize_by_inputs},
      {"FakeQuantWithMinMaxVarsPerChannel", fake_quantize_by_inputs},
      {"QuantizeAndDequantizeV2", quantize_and_dequantize},
      {"QuantizeAndDequantizeV3", quantize_and_dequantize},
      {"QuantizeAndDequantizeV4", quantize_and_dequantize},
  };
}

}  // namespace ferrule::import::tensorflow
