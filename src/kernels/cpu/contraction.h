#pragma once

// Matmul and convolution, as register tiles in blocks that suit the caches.
//
// The right operand is packed in panels of a few vectors' width, [panel, depth, column], so a tile streams
// it from consecutive addresses. The left operand is read in place, one broadcast element at a time. A tile's
// two streams need far less bandwidth than the L2 cache gives, so it runs over long parts of the depth, and
// the epilogue sees each element once.

#include "kernels/cpu/lookahead.h"
#include "kernels/cpu/tile_shape.h"
#include "kernels/group.h"
#include "target/target.h"

namespace ferrule::kernels {

/// Divides `total` things into `parts` runs whose lengths differ by at most one, longer ones first.
struct EvenSplit {
  Expr shortest, longer;

  EvenSplit(loop::Builder& b, const Expr& total, const Expr& parts)
      : shortest(b.let_index("shortest", total / max(parts, 1), total + 1)),
        longer(b.let_index("longer", total % max(parts, 1), total + 1)) {}
  Expr start(const Expr& part) const { return part * shortest + min(part, longer); }
  Expr length(const Expr& part) const { return shortest + select(part < longer, 1, 0); }
};

/// Consecutive rows of one matrix in a batch.
struct RowBlock {
  Index batch;
  Expr first, count;
  Expr most;  ///< A bound on `count` that depends on the kernel's sizes alone.
};

/// `result[batch, row, column] = sum over k of left(batch, row, k) * right(batch, k, column)`
struct Contraction {
  Exprs batch;
  Expr rows, columns;
  Exprs depth;  ///< Nested loops, of which the last should be contiguous in `left`.

  /// [..., panel, depth / interleave, width * interleave]. It is in memory, or a formula that decodes
  /// narrower weights. A lone tile decodes them in its registers, and several share a decoded copy in scratch
  /// memory.
  te::Tensor panels;
  Terms terms;
  Tiling tiling;
  /// The leading indices of `panels`.
  std::function<Index(const Index& batch)> panel_batch;

  /// May be any formula. If it is more than a strided load, it is computed into scratch, once per element.
  std::function<Expr(const Index& batch, const Expr& row, const Index& k)> left;
  /// If set, writes what must be done before `left` is read for a block. Each block is then prepared once.
  std::function<void(const RowBlock&)> prepare;
  Expr prepared_rows;                    ///< How many rows such a block should have.
  const Lookahead* lookahead = nullptr;  ///< If set, the tiles advance it.

  /// If set, `left` gives any bytes, which count from this i32, and are multiplied as `SplitRows`.
  Expr centre;

  /// If set, `left` takes a row apart into an index of this shape. A tile then counts up from its first row.
  Exprs row_shape;

  /// The last axis of the batch picks a few neighbouring elements of each row, as a convolution's small
  /// groups do. A block then goes through all of them in turn, so that it uses whole cache lines.
  bool batch_shares_rows = false;

  /// How the right operand lies in memory. Unless that is in panels, each block packs them for itself, a part
  /// at a time.
  enum class Storage : uint8_t { Panels, Rows, Columns } storage = Storage::Panels;

  /// What one call of `finish` is given.
  enum class Portion : uint8_t {
    Panel,   ///< One row of a panel.
    Vector,  ///< One register's worth of that.
    Column,  ///< A vector of rows.
  } portion = Portion::Panel;
  std::function<void(const Index& batch, const Expr& row, const Expr& column, const Expr& sums,
                     const Expr& mask)>
      finish;
  /// If set, gives loads of what `finish` reads and writes for one element.
  std::function<Exprs(const Index& batch, const Expr& row, const Expr& column)> touched;

  /// In columns.
  int64_t panel_width() const { return panels.dim(-1)->value / terms.interleave; }
};

/// The whole result, on all threads.
void generate_contraction(loop::Builder& b, const Contraction& contraction, const Target& target);
/// Some rows of it, on this thread.
void generate_rows(loop::Builder& b, const Contraction& contraction, const RowBlock& rows,
                   const Target& target);

}  // namespace ferrule::kernels
