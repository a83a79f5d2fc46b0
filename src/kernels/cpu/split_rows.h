#pragma once

// Exact products of any bytes, on a CPU that adds them in pairs and saturates at 16 bits.
//
// The weights are taken as unsigned, and the activations as signed distances from a centre. A pair is then
// safe whenever its two distances add up to at most 128, as nearly all do. The four distances of a step that
// holds some other pair are split. Their lowest two bits stay in the row, and the rest go on a list, to be
// multiplied in a step of their own.

#include "kernels/group.h"
#include "target/target.h"

namespace ferrule::kernels {

/// A block of rows of a contraction's left operand, in scratch memory.
class SplitRows {
 public:
  /// What is added to a weight to make it unsigned.
  static constexpr int64_t lift = 128;

  /// The last of the `depth` must be a fixed multiple of 4, and `centre` a number that the elements could be.
  SplitRows(loop::Builder& b, const Expr& most_rows, Exprs depth, Expr centre, const Target& target);

  /// The i8 for a tile to multiply in pairs, as [row, depth].
  const Expr& bytes() const { return bytes_; }

  void fill(const Expr& rows, const std::function<Expr(const Expr& row, const Index& k)>& element) const;

  /// What each sum of a row needs in order to undo the `lift`.
  Expr offset(const Expr& row) const { return load(offsets_, row); }

  /// Adds what was split off some rows to their sums, which are in memory. `sums` gives the loads of a row's,
  /// and `weights` those of a step of the panel.
  void add_rests(const Expr& first, const Expr& count, const std::function<Exprs(const Expr& row)>& sums,
                 const std::function<Exprs(const Expr& step)>& weights) const;

 private:
  /// Variables of `fill`.
  struct Tally {
    Expr rests;  ///< How many steps have been split in the block.
    Expr total;  ///< Of the row's distances, but for what is still in lanes.
  };

  /// Stores the distances of a vector of elements, and gives their totals in lanes.
  Expr store_distances(const Expr& row, const Expr& k, const Expr& elements, const Tally& tally) const;
  void split_if_unsafe(const Expr& row, const Expr& k, DType dtype, const Tally& tally) const;

  loop::Builder& b_;
  Exprs depth_;
  Expr centre_, most_rests_;
  int64_t vector_bytes_;
  Expr bytes_, offsets_;
  /// For each step that was split, its number and what was split off. A row's start at its entry in
  /// `starts_`.
  Expr starts_, steps_, rests_;
};

}  // namespace ferrule::kernels
