#pragma once

// How tensor cores are fed. Memory moves in *chunks* of 16 bytes. A warp multiplies *squares* of 16 lines by
// two chunks of depth, of which each thread holds four words.

#include "kernels/gpu/runs.h"

namespace ferrule::kernels::gpu {

inline constexpr int square_side = 16, chunk_words = 4, tensor_warps = 4;
/// A wider matrix lies in shared memory as *bands* of so many chunks, one after another.
inline constexpr int band_chunks = 8;

/// As intrinsics take it.
inline Expr format_number(DType format) { return static_cast<int64_t>(format); }

/// Of a product. A square's four words are ordered so that each instruction finds its own side by side.
enum class Side : uint8_t { Left, Right };

/// Matrices of one shape in shared memory, one for each stage of a pipeline.
class StagedMatrix {
 public:
  /// It starts at word `start`. A row has whole bands, or a number of `chunks` that is a power of two.
  StagedMatrix(loop::Builder& b, Side side, Expr memory, int start, int rows, int chunks)
      : b_(b), side_(side), memory_(std::move(memory)), start_(start), rows_(rows), chunks_(chunks) {}

  int rows() const { return rows_; }
  int chunks() const { return chunks_; }

  /// Whether a chunk with these elements is copied as it lies, while the thread goes on.
  static bool is_copied(const Exprs& elements);
  void fill(const Expr& stage, const Expr& row, const Expr& chunk, const Exprs& elements);

  /// The square whose lines are the rows from `row` on, at the depth of `chunk`.
  Exprs square(const Expr& stage, const Expr& row, const Expr& chunk);
  /// The square whose lines are the 16-bit columns from `chunk` on, at the depth of `row`.
  Exprs turned_square(const Expr& stage, const Expr& row, const Expr& chunk);
  /// The same place, as a warpgroup is told of it. `row` is a multiple of 8, and the bands are whole.
  Expr descriptor(const Expr& stage, const Expr& row, const Expr& chunk) const;

 private:
  /// Each eight lanes name the rows of one quarter of a square. These say which half it is in, each way.
  struct Quarter {
    Expr line, depth;
  };

  Quarter own_quarter() const;
  Expr start_of_row(const Expr& stage, const Expr& row, const Expr& band) const;
  Expr place_of(const Expr& stage, const Expr& row, const Expr& chunk);
  Exprs load_matrices(const Expr& place, bool transposes);

  loop::Builder& b_;
  Side side_;
  Expr memory_;
  int start_, rows_, chunks_;
};

/// A warp's 16 x 16 sums in f32. Each thread has eight, in pairs of neighbours.
struct SquareOfSums {
  static constexpr int count = 8;
  Exprs sums;

  explicit SquareOfSums(loop::Builder& b);

  /// Adds the product of two squares, whose lines are the rows and the columns.
  void add_product(loop::Builder& b, const Exprs& left, const Exprs& right, DType format) const;
  /// Rounded to 16 bits, as the left factor of another product.
  Exprs as_square(loop::Builder& b, DType format) const;

  /// A thread has two rows. This is the one that sum `i` is in.
  static int half_of(int64_t i) { return static_cast<int>(i / 2 % 2); }
  static Expr row_of(const loop::Builder& b, int half) { return b.thread() % warp_size / 4 + half * 8; }
  static Expr column_of(const loop::Builder& b, int64_t i) { return i / 4 * 8 + b.thread() % 4 * 2 + i % 2; }
};

}  // namespace ferrule::kernels::gpu
