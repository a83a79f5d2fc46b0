#pragma once

// What a product asks of memory ahead of time, a little in each round of its tile.

#include "kernels/cpu/contraction.h"

namespace ferrule::kernels {

/// The load of the weights themselves, among those in a formula for step `k`: it moves the furthest. With it,
/// how many bytes it moves in one round of a tile.
std::pair<Expr, int64_t> fastest_stream(const Expr& formula, const Expr& k);

/// For a loop that does little but read consecutive pieces of so many bytes from main memory, and is now at
/// the one that `first` loads. Fetches a later piece.
void stream_ahead(loop::Builder& b, const Expr& first, int64_t bytes);

/// Weights on their way from main memory. While some tiles work on one part of a panel, they fetch the next.
class WeightStream {
 public:
  /// `formula` gives a weight of step `k`. The next part has `length` steps from `start`.
  WeightStream(loop::Builder& b, const Expr& formula, const Expr& k, const Expr& start, const Expr& length,
               const Expr& tiles);

  /// For each round of each of the tiles, which is now at `step`.
  void fetch_share(const Expr& step) const;
  /// The same for a tile that is known to be the only one.
  void fetch_alone(const Expr& step) const;

 private:
  loop::Builder& b_;
  Expr k_, is_alone_, first_;
  int64_t bytes_ = 0;  ///< That a tile takes in one round.
  Expr lines_;         ///< That it fetches in one.
  Expr next_, end_;
};

/// The same for a patch of a larger matrix, whose rows are apart.
class PatchStream {
 public:
  /// Gives the load of one of its elements.
  using Element = std::function<Expr(const Expr& row, const Expr& column)>;

  PatchStream(loop::Builder& b, const Expr& rows, const Expr& columns, const Element& element,
              const Expr& rounds);

  /// For each of the rounds.
  void fetch_share() const;

 private:
  loop::Builder& b_;
  Expr buffer_, stride_, row_length_;
  Expr lines_;  ///< That are fetched in one round.
  Expr next_, end_of_row_, end_;
};

/// The part of a contraction's result that one tile computes.
struct TileResult {
  Index batch;
  Expr row, column;
  int64_t height;
};

/// After a short sum, the epilogue would wait about as long again for a large result's lines, and those of a
/// residual. So the tile fetches them, a row at a time over its `rounds`.
void prefetch_for_finish(loop::Builder& b, const Contraction& contraction, const TileResult& tile,
                         int64_t rounds, const Expr& round, const Target& target);

}  // namespace ferrule::kernels
