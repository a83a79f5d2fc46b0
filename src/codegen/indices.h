#pragma once

// What both GPU back ends want to know about an index.

#include "arith/expr.h"

namespace ferrule::codegen {

/// Every buffer on a GPU starts at a multiple of this, and a thread can move so many bytes at once.
inline constexpr int gpu_alignment = 16;

/// GPUs are slow at 64-bit integers, so they work in 32 bits where an index's bounds allow.
bool fits_32_bits(const arith::Expr& e);

/// The term that is a number, or 0.
int64_t constant_in(const arith::Expr& index);

/// An element, as one of a run of neighbours that a single access could move.
struct PlaceInRun {
  int64_t length, position;
  arith::Expr start;  ///< A multiple of the length.

  PlaceInRun(const arith::Expr& index, DType dtype);
};

}  // namespace ferrule::codegen
