#pragma once

// Operators whose second operand holds indices. A negative index counts from the end, and one that is out
// of range fails the run.

#include "ops/core/common.h"

namespace ferrule::ops {

/// The checked coordinates at `position` in the leading axes of `indices`, which address the first `extents`.
Index coordinates_in(const Tensor& indices, const Index& position, const Exprs& extents, int64_t status = 1);

/// Replaces `axis` by the axes of the indices, as `numpy.take` does.
struct Take {
  static constexpr const char* name = "take";
  static constexpr Fusion fusion = Fusion::Injective;
  int64_t axis = 0;
  static void fields(auto&& f) { f("axis", &Take::axis); }

  TensorInfo infer(TypeContext& ctx) const;
  Tensor compute(const Tensors& x, const Exprs& result) const;
};

/// Has the shape of the indices, each of which gives one element's position along `axis`.
struct TakeAlong {
  static constexpr const char* name = "take_along";
  static constexpr Fusion fusion = Fusion::Injective;
  int64_t axis = 0;
  static void fields(auto&& f) { f("axis", &TakeAlong::axis); }

  TensorInfo infer(TypeContext& ctx) const;
  Tensor compute(const Tensors& x, const Exprs& result) const;
};

/// The last axis of the indices holds coordinates in the axes that follow the `batch` shared ones.
struct GatherNd {
  static constexpr const char* name = "gather_nd";
  static constexpr Fusion fusion = Fusion::Injective;
  int64_t batch = 0;
  static void fields(auto&& f) { f("batch", &GatherNd::batch); }

  TensorInfo infer(TypeContext& ctx) const;
  Tensor compute(const Tensors& x, const Exprs& result) const;
};

/// The first operand, with the third written where `gather_nd` would read. Updates apply in order, and
/// replace unless `combine` is set.
struct ScatterNd {
  static constexpr const char* name = "scatter_nd";
  static constexpr Fusion fusion = Fusion::Opaque;
  static constexpr bool updates_first_operand = true;
  std::string combine;
  /// Those that the coordinates address, if not the leading ones. The updates end with the others, in order.
  Ints axes;
  static void fields(auto&& f) {
    f("combine", &ScatterNd::combine);
    f("axes", &ScatterNd::axes);
  }

  TensorInfo infer(TypeContext& ctx) const;
  void emit(loop::Builder& b, const Tensors& x, const Expr& out) const;

  /// The addressed axes, and then the others.
  Ints order_of_axes(int64_t rank) const;
  void update(loop::Builder& b, const Expr& out, const Expr& offset, const Expr& value,
              const Expr& mask = arith::boolean(true)) const;
};

}  // namespace ferrule::ops
