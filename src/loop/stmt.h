#pragma once

// The loop IR: what a kernel does, as statements over `arith` expressions. Vectors are explicit: an index
// that mentions `lane_index(n)` makes a load or store of n elements.
//
// On a GPU there are no vectors. A task is a block of threads, all of which run the whole kernel.

#include <variant>

#include "arith/expr.h"

namespace ferrule::loop {

using arith::Expr;
using arith::Exprs;

struct Stmt;
using Block = std::vector<Stmt>;

enum class LoopKind : uint8_t {
  Serial,
  Parallel,  ///< Each task runs its own share of the iterations. A kernel's effects all lie inside one.
};

/// Runs `body` for var = begin .. end - 1. Evaluates the bounds once.
struct For {
  LoopKind kind = LoopKind::Serial;
  Expr var, begin, end;
  Block body;
};

/// Tests `condition` before each round.
struct While {
  Expr condition;
  Block body;
};

struct Branch {
  Expr condition;
  Block then_body, else_body;
};

/// Sets a variable. Its first assignment declares it.
struct Assign {
  Expr var, value;
};

/// Writes `buffer[index]` in the lanes where `mask` holds. The other lanes neither read nor write memory.
struct Store {
  Expr buffer, index, value, mask;
};

/// Asks for the line of `buffer[index]` to be brought near the core. The index may be out of range.
struct Prefetch {
  Expr buffer, index;
  int cache_level = 2;  ///< Or 1.
};

enum class IntrinsicKind : uint8_t {
  // What the threads of a block do together. All of them must reach it. A word is a u32.
  Barrier,     ///< Waits for the others, and for what they have written to shared memory.
  ShuffleXor,  ///< word, distance. Gives the word of thread `thread ^ distance`, in the same subgroup.

  // For tensor cores, and so for CUDA alone. A *format* is the number of the factors' dtype.
  CopyAsync,     ///< shared words, index, buffer, index, condition. Copies 16 bytes, or else writes zeros.
  CommitCopies,  ///< Closes a group of copies.
  AwaitCopies,   ///< n. Waits until no more than the last n groups of this thread are under way.
  LoadMatrices,  ///< shared words, index, transposes. Gives a word of each of four matrices of 8 x 16 bytes.
  MultiplyMatrices,  ///< 4 words, 2 words, 4 sums, format. Gives 4 new sums.
  RoundPair,         ///< f32, f32, format. Gives the word that holds both in 16 bits.
  RoughExp2,         ///< f32. Gives 2 to that power, within 2 ULP, or 0 in place of a subnormal.

  // For Hopper's warpgroups. A *descriptor* says where a matrix is in shared words, from their start.
  ShowToWarpgroups,  ///< Lets their products see what this thread has put in shared memory.
  /// shared words, format, whether each factor is turned, pairs of descriptors, sums. Starts to add the
  /// product of each pair to the sums.
  StartProducts,
  AwaitProducts,  ///< n, sums. Waits until no more than the last n of those are under way.

  KeepOrder,  ///< On a CPU. The registers are full, so later loads should not be started before this.

  // For a CPU's matrix unit, whose registers are `Tiles`. A stride is the elements from one row to the next.
  ShapeTiles,     ///< rows, steps. Each is 1 to 16. A kernel does this once, before the others.
  ZeroTile,       ///< tile.
  LoadTile,       ///< tile, buffer, index, stride.
  StoreTile,      ///< tile, buffer, index, stride.
  MultiplyTiles,  ///< sums, left, right, and the formats of those two. Adds to the sums as `arith::dot` does.
};

/// The registers of a matrix unit, by their numbers. The elements of a step fill a word of 32 bits.
struct Tiles {
  static constexpr int64_t side = 16;
  static constexpr int64_t sums = 0;   ///< Four, of `rows` by 16 words.
  static constexpr int64_t left = 4;   ///< Two, of `rows` by `steps` words.
  static constexpr int64_t right = 6;  ///< Two, of `steps` by 16 words.
  static constexpr int64_t count = 8;

  Expr rows, steps;

  Expr rows_of(int64_t tile) const { return tile < right ? rows : steps; }
  Expr words_of(int64_t tile) const { return left <= tile && tile < right ? steps : side; }
};

/// Sets the variables in `results`.
struct Intrinsic {
  IntrinsicKind kind;
  Exprs results, operands;
};

struct Stmt {
  std::variant<For, While, Branch, Assign, Store, Prefetch, Intrinsic> node;
};

/// Memory that belongs to one thread, or to one block of them. It starts with no particular contents.
struct Scratch {
  Expr buffer, count;
  bool is_shared = false;  ///< Then `count` is a constant.
};

struct Kernel {
  std::string name;
  Exprs buffers;  ///< The last one is written, and overlaps none of the others.
  Exprs sizes;    ///< The variables that the caller gives values.
  Exprs tables;   ///< The buffers that hold 256 bytes, and so can be read whole to look bytes up.
  std::vector<Scratch> scratch;
  Expr max_tasks = 1;  ///< Into how many shares the work is worth splitting; on a GPU, how many threads.
  Block body;
  Expr tasks = 1;                   ///< On a CPU, into how many it has been split.
  bool flushes_subnormals = false;  ///< On x86-64, whether it takes them as 0, in operands and in results.

  bool on_gpu = false;
  int threads = 1;  ///< In a block.
  Expr thread = 0;  ///< This one's number among them.
  bool is_for_hopper = false;
};

/// For one block, or for two that each take 1 KiB less than half.
inline constexpr int64_t hopper_shared_bytes = 227 << 10;

/// How many neighbouring threads of a GPU can shuffle: a power of two.
const Expr& subgroup_size();

/// Small arrays of fixed size live on the stack, and the rest in the memory that the caller provides.
bool is_on_stack(const Scratch& array);
/// Where array `n` starts in the caller's memory; for n = the number of arrays, how much is needed.
Expr scratch_offset(const Kernel& kernel, size_t n);
/// The same for shared memory.
int64_t shared_offset(const Kernel& kernel, size_t n);

/// Calls `visit` on each statement in `block`, and on those inside them.
void for_each_stmt(const Block& block, const std::function<void(const Stmt&)>& visit);
/// The blocks that lie directly in a statement.
std::vector<Block*> blocks_of(Stmt& stmt);

/// Replaces each expression in `block` by `change` of it.
void transform_exprs(Block& block, const std::function<Expr(const Expr&)>& change);

/// What to call a variable, if not by its own name.
using Namer = std::function<std::string(const Expr& var)>;
std::string to_string(const Kernel& kernel, const Namer& namer = nullptr);

}  // namespace ferrule::loop
