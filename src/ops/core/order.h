#pragma once

// Operators that walk along one axis, each step depending on the one before.

#include "ops/core/common.h"

namespace ferrule::ops {

/// Running totals along `axis`, each including its own element.
struct Scan {
  static constexpr const char* name = "scan";
  static constexpr Fusion fusion = Fusion::Opaque;
  std::string combine = "add";
  int64_t axis = 0;
  static void fields(auto&& f) {
    f("combine", &Scan::combine);
    f("axis", &Scan::axis);
  }

  TensorInfo infer(TypeContext& ctx) const;
  void emit(loop::Builder& b, const Tensors& x, const Expr& out) const;
};

/// The positions that sort `axis`. Equal elements keep their order, and NaN counts as the largest.
struct Argsort {
  static constexpr const char* name = "argsort";
  static constexpr Fusion fusion = Fusion::Opaque;
  int64_t axis = 0;
  bool descending = false;
  static void fields(auto&& f) {
    f("axis", &Argsort::axis);
    f("descending", &Argsort::descending);
  }

  TensorInfo infer(TypeContext& ctx) const;
  void emit(loop::Builder& b, const Tensors& x, const Expr& out) const;
};

/// `searchsorted`, by bisection.
struct Bisect {
  static constexpr const char* name = "order.bisect";
  static constexpr Fusion fusion = Fusion::Opaque;
  bool right = false;
  static void fields(auto&& f) { f("right", &Bisect::right); }

  TensorInfo infer(TypeContext& ctx) const;
  void emit(loop::Builder& b, const Tensors& x, const Expr& out) const;
};

}  // namespace ferrule::ops
