// Composites for the layers of neural networks.

#include "ops/conv_transpose.h"
#include "ops/einsum.h"
#include "ops/formulas.h"

namespace ferrule::ops {
namespace {

struct LogSoftmax {
  static constexpr const char* name = "log_softmax";
  int64_t axis = -1;
  static void fields(auto&& f) { f("axis", &LogSoftmax::axis); }

  Value formula(const Values& x) const {
    return log_softmax(require_float(x[0]), resolve_axis(axis, x[0].rank()));
  }
};
FERRULE_COMPOSITE(LogSoftmax, 1, 1);

/// What layer, instance and group norms share. Unless it `centres`, it divides by the root mean square.
struct Standardize {
  static constexpr const char* name = "standardize";
  Ints axis;
  double epsilon = 1e-5;
  bool centres = true;
  static void fields(auto&& f) {
    f("axis", &Standardize::axis);
    f("epsilon", &Standardize::epsilon);
    f("centres", &Standardize::centres);
  }

  Value formula(const Values& operands) const {
    Value x = require_float(operands[0]);
    Ints axes = resolve_axes(axis, x.rank());
    if (centres) return standardize(x, axes, epsilon).values;
    return cast(x.dtype(), widened(x) * inverse_rms(x, axes, epsilon));
  }
};
FERRULE_COMPOSITE(Standardize, 1, 1);

/// The operands are the data, and then a scale, a shift, a mean and a variance for each position of `axis`.
struct BatchNorm {
  static constexpr const char* name = "batch_norm";
  int64_t axis = -1;
  double epsilon = 1e-5;
  static void fields(auto&& f) {
    f("axis", &BatchNorm::axis);
    f("epsilon", &BatchNorm::epsilon);
  }

  Value formula(const Values& operands) const {
    Value x = widened(require_float(operands[0]));
    const Expr& channels = x.dim(resolve_axis(axis, x.rank()));
    auto parameter = [&](size_t i) {
      Value given = require_float(operands[i]);
      x.builder().require(
          given.rank() == 1 ? eq(given.dim(0), channels) : arith::boolean(false),
          fmt::format("operand {} must have shape [{}], not {}", i, channels, bracketed(given.shape())));
      return along_axis(reshape(cast(x.dtype(), given), {channels}), axis, x.rank());
    };
    Value scale = parameter(1) / sqrt(parameter(4) + epsilon);
    return cast(operands[0].dtype(), x * scale + (parameter(2) - parameter(3) * scale));
  }
};
FERRULE_COMPOSITE(BatchNorm, 5, 5);

struct LocalResponseNorm {
  static constexpr const char* name = "lrn";
  int64_t size = 1;
  double bias = 1, alpha = 1, beta = 0.5;
  static void fields(auto&& f) {
    f("size", &LocalResponseNorm::size);
    f("bias", &LocalResponseNorm::bias);
    f("alpha", &LocalResponseNorm::alpha);
    f("beta", &LocalResponseNorm::beta);
  }

  Value formula(const Values& x) const {
    return local_response_norm(require_axes(require_float(x[0]), 1), size, bias, alpha, beta);
  }
};
FERRULE_COMPOSITE(LocalResponseNorm, 1, 1);

struct ConvTranspose : Sliding {
  static constexpr const char* name = "conv_transpose";
  int64_t groups = 1;
  static void fields(auto&& f) {
    Sliding::fields(f);
    f("groups", &ConvTranspose::groups);
  }

  Value formula(const Values& x) const {
    TypeContext ctx({});
    for (size_t length : {strides.size(), dilations.size(), before.size(), after.size()})
      ctx.require_length(length, require_axes(x[0], 3).rank() - 2, "a list of strides, dilations or padding");
    if (x[1].rank() != x[0].rank())
      throw ctx.error("the weights have {} axes, but the data has {}", x[1].rank(), x[0].rank());
    Ints counts = concat(concat(strides, dilations), {groups});
    if (std::ranges::min(counts) < 1 || std::ranges::max(counts) > INT32_MAX)
      throw ctx.error("strides, dilations and groups must be positive");
    x[0].builder().require(eq(x[0].dim(-1), x[1].dim(-2)) && eq(x[0].dim(-1) % groups, 0),
                           fmt::format("the data has {} channels, but the weights are for {} in {} groups",
                                       x[0].dim(-1), x[1].dim(-2), groups));
    return conv_transpose({*this, groups}, x[0], x[1]);
  }
};
FERRULE_COMPOSITE(ConvTranspose, 2, 2);

struct Einsum {
  static constexpr const char* name = "einsum";
  std::string equation;
  static void fields(auto&& f) { f("equation", &Einsum::equation); }

  Value formula(const Values& x) const { return einsum(equation, x); }
};
FERRULE_COMPOSITE(Einsum, 1, 32);

}  // namespace
}  // namespace ferrule::ops
