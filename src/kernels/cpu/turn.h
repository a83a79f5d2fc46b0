#pragma once

#include "loop/builder.h"

namespace ferrule::kernels {

/// A matrix that is read in vectors along its rows, and written in vectors along its columns. Squares of it
/// are turned in registers on the way.
struct Turn {
  using Expr = arith::Expr;

  DType dtype;
  Expr rows, columns;
  Expr most_rows;  ///< A bound that depends on the kernel's sizes alone.
  std::function<Expr(const Expr& row, const Expr& columns)> read;
  std::function<void(const Expr& rows, const Expr& column, const Expr& elements, const Expr& mask)> write;

  void emit(loop::Builder& b) const;
};

}  // namespace ferrule::kernels
