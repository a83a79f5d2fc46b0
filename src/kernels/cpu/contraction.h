#pragma once

// The register-tiled core of matmul and convolution.
//
// The right operand is packed in panels of a few vectors' width, [panel, depth, column], so a tile streams
// it from consecutive addresses. The left operand is read in place, one broadcast element at a time. A tile
// runs over the whole depth: its two streams need far less bandwidth than the L2 cache gives, so there are
// no partial sums to store, and the epilogue sees each element once.

#include "kernels/group.h"
#include "target/target.h"

namespace ferrule::kernels {

/// The width of panel that keeps the FMA units busiest on a result with this many columns.
int64_t choose_panel_width(const Expr& columns, DType dtype, const Target& target);

/// `result[batch, row, column] = sum over k of left(batch, row, k) * right(batch, k, column)`
struct Contraction {
  Exprs batch;
  Expr rows, columns;
  Exprs depth;  ///< Nested loops, of which the last should be contiguous in `left`.

  /// May be any formula. If it is more than a strided load, it is computed into scratch, once per element.
  std::function<Expr(const Index& batch, const Expr& row, const Index& k)> left;

  te::Tensor panels;  ///< In memory: [..., panel, depth, width].
  /// The leading indices of `panels`.
  std::function<Index(const Index& batch)> panel_batch;

  /// Where an element belongs in the anchor's result.
  std::function<Index(const Index& batch, const Expr& row, const Expr& column)> position;
};

void generate_contraction(loop::Builder& b, const Contraction& contraction, const Group& group,
                          const Target& target);

}  // namespace ferrule::kernels
