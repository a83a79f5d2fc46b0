// Complex numbers, which are pairs of real tensors, and Fourier transforms.

#include "import/tensorflow/node.h"
#include "ops/arrange.h"

namespace ferrule::import::tensorflow {
namespace {

Value zeros_like(const Value& x) { return broadcast(x.scalar(0.0), x.shape()); }

/// A real input has no imaginary part.
Complex complex_input(Node& n, int64_t i) {
  const auto* number = n.item(i).as<Complex>();
  return number != nullptr ? *number : Complex{n.input(i), zeros_like(n.input(i))};
}

Complex conjugate(const Complex& z) { return {z.re, -z.im}; }

/// It neither overflows nor underflows on the way.
Value magnitude(const Complex& z) {
  Value large = maximum(abs(z.re), abs(z.im)), ratio = minimum(abs(z.re), abs(z.im)) / large;
  return where(is_nan(ratio), large, large * sqrt(1 + ratio * ratio));
}

/// For a `product` that is linear in each factor.
template <class Product>
Complex multiply(const Complex& a, const Complex& b, const Product& product) {
  return {product(a.re, b.re) - product(a.im, b.im), product(a.re, b.im) + product(a.im, b.re)};
}

Complex times(const Complex& a, const Complex& b) { return multiply(a, b, std::multiplies<Value>()); }

Complex divided(const Complex& a, const Complex& b) {
  Value size = magnitude(b);
  Complex turned = times(a, {b.re / size, -b.im / size});
  return {turned.re / size, turned.im / size};
}

/// The node's own operator, on one part of each complex input.
Items on_part(Node& n, Value Complex::* part) {
  return n.convert_with(map(n.items(), [&](const Item& item) {
    return item.as<Complex>() != nullptr ? Item(item.as<Complex>()->*part) : item;
  }));
}

Items by_parts(Node& n) {
  Items re = on_part(n, &Complex::re), im = on_part(n, &Complex::im);
  return map(iota(0, std::ssize(re)),
             [&](int64_t i) { return Item(Complex{re[i].tensor(), im[i].tensor()}); });
}

Complex matrix_product_of(Node& n) {
  auto operand = [&](int64_t i, const char* adjoint) {
    return n.flag(adjoint) ? conjugate(complex_input(n, i)) : complex_input(n, i);
  };
  return multiply(operand(0, "adj_x"), operand(1, "adj_y"),
                  [&](const Value& a, const Value& b) { return n.convert_with({a, b})[0].tensor(); });
}

Complex complex_formula(Node& n) {
  std::string_view op = n.op_type();
  Complex z = complex_input(n, 0);
  if (op == "Mul") return times(z, complex_input(n, 1));
  if (op == "RealDiv" || op == "Div") return divided(z, complex_input(n, 1));
  if (op == "Square") return times(z, z);
  if (op == "Exp") return {exp(z.re) * call("cos", {z.im}), exp(z.re) * call("sin", {z.im})};
  if (op == "Log") return {log(magnitude(z)), call("atan2", {z.im, z.re})};
  if (op == "ConjugateTranspose") return conjugate(*by_parts(n)[0].as<Complex>());
  return matrix_product_of(n);
}

// ---- Fourier transforms ----

Complex transform_axis(const Complex& z, int64_t axis, const Dim& count, bool is_inverse) {
  int64_t last = z.re.rank() - 1;
  auto to_last = [&](const Value& x) { return x ? move_axis(x, axis, last) : x; };
  auto back = [&](const Value& y) {
    return move_axis(is_inverse ? y / y.scalar(z.re.dim(axis)) : y, last, axis);
  };
  auto [re, im] = ops::fourier_transform({to_last(z.re), to_last(z.im)}, count, is_inverse);
  return {back(re), back(im)};
}

Complex transform_axes(Complex z, const Ints& axes, bool is_inverse) {
  for (int64_t axis : axes) z = transform_axis(z, axis, z.re.dim(axis), is_inverse);
  return z;
}

auto complex_transform(int64_t axes, bool is_inverse) {
  return [=](Node& n) {
    Complex z = complex_input(n, 0);
    n.require_rank(z.re, axes);
    return Item(transform_axes(z, iota(z.re.rank() - axes, z.re.rank()), is_inverse));
  };
}

/// Crops the last axes, or pads them with zeros.
Value with_last_sizes(Value x, const Dims& sizes) {
  for (int64_t i = 0, axis = x.rank() - std::ssize(sizes); axis < x.rank(); ++i, ++axis)
    x = pad_axis(x, axis, 0, sizes[i] - x.dim(axis));
  return x;
}

Dims transform_lengths(Node& n, const Value& x, int64_t axes) {
  n.require_rank(x, axes);
  Dims lengths = n.sizes(1);
  if (std::ssize(lengths) != axes) throw n.error("fft_length must have {} entries", axes);
  return lengths;
}

auto real_transform(int64_t axes) {
  return [=](Node& n) {
    Dims lengths = transform_lengths(n, n.input(0), axes);
    int64_t last = n.input(0).rank() - 1;
    Complex half =
        transform_axis({with_last_sizes(n.input(0), lengths)}, last, lengths.back() / 2 + 1, false);
    return Item(transform_axes(half, iota(last + 1 - axes, last), false));
  };
}

auto inverse_real_transform(int64_t axes) {
  return [=](Node& n) {
    Complex z = complex_input(n, 0);
    Dims lengths = transform_lengths(n, z.re, axes);
    int64_t last = z.re.rank() - 1;
    z = transform_axes({with_last_sizes(z.re, lengths), with_last_sizes(z.im, lengths)},
                       iota(last + 1 - axes, last), true);
    // Each term of the first half also stands for its conjugate, unless it is its own.
    Value twice = ops::positions(n.builder(), lengths.back()) * 2, end = n.scalar(lengths.back());
    Value weights = cast(z.re.dtype(), twice <= end) + cast(z.re.dtype(), (0 < twice) & (twice < end));
    return transform_axis({z.re * weights, z.im * weights}, last, lengths.back(), true).re;
  };
}

}  // namespace

std::optional<Items> convert_complex(Node& n) {
  static const Names linear = {
      "Add",        "AddN",  "AddV2",     "BroadcastTo", "ConcatV2",  "Cumsum",       "EnsureShape",
      "ExpandDims", "Fill",  "GatherNd",  "GatherV2",    "Mean",      "MirrorPad",    "Neg",
      "Pack",       "Pad",   "PadV2",     "Reshape",     "ReverseV2", "Roll",         "Select",
      "SelectV2",   "Slice", "Split",     "SplitV",      "Squeeze",   "StridedSlice", "Sub",
      "Sum",        "Tile",  "Transpose", "Unpack",      "ZerosLike"};
  static const Names formulas = {
      "BatchMatMul", "BatchMatMulV2", "ConjugateTranspose", "Div", "Exp", "Log", "MatMul", "Mul",
      "RealDiv",     "Square"};
  std::string_view op = n.op_type();
  if (std::optional<DType> parts = op == "Cast" ? n.complex_attr("DstT") : std::nullopt) {
    n.ignore({"Truncate"});
    Complex z = complex_input(n, 0);
    return Items{Complex{cast(*parts, z.re), cast(*parts, z.im)}};
  }
  if (std::ranges::none_of(n.items(), [](const Item& item) { return item.as<Complex>() != nullptr; }))
    return std::nullopt;
  if (contains(Names{"Cast", "Rank", "Shape", "ShapeN", "Size"}, op)) return on_part(n, &Complex::re);
  if (contains(linear, op)) return by_parts(n);
  if (contains(formulas, op)) return Items{complex_formula(n)};
  return std::nullopt;
}

Converters complex_converters() {
  return {
      {"Angle", [](Node& n) { return call("atan2", {complex_input(n, 0).im, complex_input(n, 0).re}); }},
      {"Complex",
       [](Node& n) {
         Dims shape = (n.input(0) + n.input(1)).shape();
         return Item(Complex{broadcast(n.input(0), shape), broadcast(n.input(1), shape)});
       }},
      {"ComplexAbs", [](Node& n) { return magnitude(complex_input(n, 0)); }},
      {"Conj", [](Node& n) { return Item(conjugate(complex_input(n, 0))); }},
      {"FFT", complex_transform(1, false)},
      {"FFT2D", complex_transform(2, false)},
      {"FFT3D", complex_transform(3, false)},
      {"IFFT", complex_transform(1, true)},
      {"IFFT2D", complex_transform(2, true)},
      {"IFFT3D", complex_transform(3, true)},
      {"IRFFT", inverse_real_transform(1)},
      {"IRFFT2D", inverse_real_transform(2)},
      {"IRFFT3D", inverse_real_transform(3)},
      {"Imag", [](Node& n) { return complex_input(n, 0).im; }},
      {"RFFT", real_transform(1)},
      {"RFFT2D", real_transform(2)},
      {"RFFT3D", real_transform(3)},
      {"Real", [](Node& n) { return complex_input(n, 0).re; }},
  };
}

}  // namespace ferrule::import::tensorflow
