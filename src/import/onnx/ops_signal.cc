#include <numbers>
#include "import/gather.h"
#include "import/onnx/converters.h"
#include "ops/formulas.h"
#include "ops/fourier.h"

namespace ferrule::import::onnx {
namespace {

/// The last axis of `x` holds a real part, and perhaps an imaginary one.
ops::Complex complex_parts(Node& n, const Value& x) {
  int64_t last = x.rank() - 1, parts = n.settle(x.dim(last), "last axis");
  if (parts != 1 && parts != 2) throw n.error("the last axis must have size 1 or 2, not {}", parts);
  auto part = [&](int64_t i) { return drop_axes(slice_axis(x, last, i, 1), {last}); };
  return {part(0), parts == 2 ? part(1) : Value()};
}

/// Transforms the last axis but one.
Value spectrum(Node& n, const Value& x, bool is_inverse, bool is_one_sided) {
  const Dim& length = x.dim(-2);
  Value input = x;
  if (is_inverse && is_one_sided) {
    // Each term also stands for its conjugate, unless it is its own.
    Value twice = ops::positions(n.builder(), length, 0, 2) * 2, end = n.scalar(length);
    input = x * cast(x.dtype(), where(equal(twice, 0) | equal(twice, end), n.scalar(1),
                                      where(twice < end, n.scalar(2), n.scalar(0))));
  }
  auto [re, im] = fourier_transform(complex_parts(n, input),
                                    is_one_sided && !is_inverse ? length / 2 + 1 : length, is_inverse);
  Value y = stack(is_inverse && is_one_sided ? Values{re} : Values{re, im}, re.rank());
  return cast(x.dtype(), is_inverse ? y / y.scalar(length) : y);
}

Value dft(Node& n) {
  Value x = n.input(0);
  n.require_rank(x, 2);
  int64_t axis = n.opset() < 20 ? n.int_attr("axis", 1) : n.has_input(2) ? n.integer(2, "axis") : -2;
  axis = resolve_axis(axis, x.rank());
  if (axis == x.rank() - 1)
    throw n.error("the last axis holds the parts of a number, and cannot be transformed");
  bool is_inverse = n.flag("inverse"), is_one_sided = n.flag("onesided");
  Dim length = n.has_input(1)               ? n.size(1, "dft_length")
               : is_inverse && is_one_sided ? (x.dim(axis) - 1) * 2
                                            : x.dim(axis);
  x = move_axis(pad_axis(x, axis, 0, length - x.dim(axis)), axis, x.rank() - 2);
  return move_axis(spectrum(n, x, is_inverse, is_one_sided), x.rank() - 2, axis);
}

Value stft(Node& n) {
  Value x = n.input(0);
  n.require_rank(x, 2, 3);
  if (x.rank() == 2) x = insert_axis(x, 2);
  Dim step = n.size(1, "frame_step");
  Dim length = n.has_input(2) ? n.input(2).count() : n.has_input(3) ? n.size(3, "frame_length") : x.dim(1);
  n.builder().require(step > 0 && length <= x.dim(1),
                      "STFT: the step must be positive, and a frame must fit the signal");
  if (n.has_input(3))
    n.builder().require(eq(length, n.size(3, "frame_length")), "STFT: the window's size is not frame_length");
  Value starts = ops::positions(n.builder(), (x.dim(1) - length) / step + 1, 0, 2) * n.scalar(step);
  Value frames = gather(x, starts + ops::positions(n.builder(), length), 1);
  if (n.has_input(2)) frames = frames * reshape(n.input(2), {length, 1});
  return spectrum(n, frames, false, n.flag("onesided", true));
}

/// The sum of `terms[k] * cos(k * angle)`.
Value cosine_window(Node& n, const std::vector<double>& terms) {
  Dim size = n.size(0, "size");
  DType dtype = dtype_of(n.int_attr("output_datatype", 1));
  Value steps = cast(DType::F64, ops::positions(n.builder(), size));
  Value angle = steps * (2 * std::numbers::pi) / steps.scalar(n.flag("periodic", true) ? size : size - 1);
  Value sum = steps.scalar(terms[0]);
  for (size_t k = 1; k < terms.size(); ++k)
    sum = sum + terms[k] * call("cos", {angle * static_cast<double>(k)});
  return cast(dtype, sum);
}

Value hamming_window(Node& n) {
  if (n.opset() < 29) return cosine_window(n, {25.0 / 46, -21.0 / 46});
  return cosine_window(n, {n.float_attr("alpha", 0.54), -n.float_attr("beta", 0.46)});
}

/// Triangles whose corners are evenly spaced in mels, and rounded down to whole bins.
Value mel_weights(Node& n) {
  Dim count = n.size(0, "num_mel_bins"), length = n.size(1, "dft_length");
  auto hertz = [&](size_t i) { return cast(DType::F64, n.scalar_input(i, "frequency")); };
  Value low = call("log1p", {hertz(3) / 700}),
        step = (call("log1p", {hertz(4) / 700}) - low) / low.scalar(count + 2);
  Value corners =
      700 * call("expm1", {cast(DType::F64, ops::positions(n.builder(), count + 2)) * step + low});
  corners = floor(corners * low.scalar(length + 1) / hertz(2));
  Value left = slice_axis(corners, 0, 0, count), peak = slice_axis(corners, 0, 1, count),
        right = slice_axis(corners, 0, 2, count);
  Value bins = cast(DType::F64, ops::positions(n.builder(), length / 2 + 1, 0, 2));
  Value slope = where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak));
  return cast(dtype_of(n.int_attr("output_datatype", 1)),
              where((left < bins) & (bins < right), slope, cast(DType::F64, equal(bins, peak))));
}

}  // namespace

Converters signal_converters() {
  return {
      {"BlackmanWindow", 17, [](Node& n) { return cosine_window(n, {0.42, -0.5, 0.08}); }},
      {"DFT", 17, dft},
      {"HammingWindow", 17, hamming_window},
      {"HannWindow", 17, [](Node& n) { return cosine_window(n, {0.5, -0.5}); }},
      {"MelWeightMatrix", 17, mel_weights},
      {"STFT", 17, stft},
  };
}

}  // namespace ferrule::import::onnx
