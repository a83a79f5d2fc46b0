#pragma once

// Operators that slide a window over channels-last data, [batch, spatial axes..., channels], of any rank.

#include "ops/core/common.h"

namespace ferrule::ops {

/// How a window moves. Each list has one entry for each spatial axis.
struct Sliding {
  Ints strides, dilations;
  Exprs before, after;  ///< Padding.
  static void fields(auto&& f) {
    f("strides", &Sliding::strides);
    f("dilations", &Sliding::dilations);
    f("before", &Sliding::before);
    f("after", &Sliding::after);
  }

  /// Steps of 1 and no padding.
  static Sliding dense(int64_t axes) {
    return {Ints(axes, 1), Ints(axes, 1), Exprs(axes, 0), Exprs(axes, 0)};
  }

  int64_t axes() const { return std::ssize(strides); }
  bool is_padded() const { return before != Exprs(axes(), 0) || after != Exprs(axes(), 0); }

  /// How many positions of `axis` a window of this many taps reaches over.
  Expr span(int64_t axis, const Expr& window) const { return (window - 1) * dilations[axis] + 1; }
  /// The padding in all with which an axis of `size` gives `size / stride` results, rounded up.
  Expr same_padding(int64_t axis, const Expr& size, const Expr& window) const {
    return max((ceil_div(size, strides[axis]) - 1) * strides[axis] + span(axis, window) - size, 0);
  }

  /// The result's shape for the first operand, with `channels`.
  Exprs slide(TypeContext& ctx, const Exprs& window, const Expr& channels) const;
  /// What tap `k` of the window at `index` reads. The batch and channel entries are kept.
  Index source(Index index, const Index& k) const;
};

/// Cross-correlates, padding with zeros. The weights are [window..., channels / groups, filters].
struct Conv : Sliding {
  static constexpr const char* name = "conv";
  static constexpr Fusion fusion = Fusion::Contraction;
  int64_t groups = 1;
  static void fields(auto&& f) {
    Sliding::fields(f);
    f("groups", &Conv::groups);
  }

  TensorInfo infer(TypeContext& ctx) const;
  Tensor compute(const Tensors& x, const Exprs& result) const;
};

/// The same for data that is [batch, channels, spatial axes...], as its result is too. It is a plain
/// reduction, whose vectors run along the lines of the picture.
struct PlanarConv : Conv {
  static constexpr const char* name = "conv.planar";
  static constexpr Fusion fusion = Fusion::Reduction;

  TensorInfo infer(TypeContext& ctx) const;
  Tensor compute(const Tensors& x, const Exprs& result) const;
};

/// Combines the elements of each window. Padding takes no part.
struct Pool : Sliding {
  static constexpr const char* name = "pool";
  static constexpr Fusion fusion = Fusion::Reduction;
  Ints window;
  std::string combine = "max";
  static void fields(auto&& f) {
    f("combine", &Pool::combine);
    f("window", &Pool::window);
    Sliding::fields(f);
  }

  TensorInfo infer(TypeContext& ctx) const;
  Tensor compute(const Tensors& x, const Exprs& result) const;

  /// With no loop, the padding's conditions depend on the result's index alone, and a schedule can cut them
  /// away.
  Tensor compute_unrolled(const Tensor& x, const Exprs& result) const;
};

}  // namespace ferrule::ops
