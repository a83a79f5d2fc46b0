#pragma once

// The loop IR: what a kernel does, as statements over `arith` expressions. Vectors are explicit: an index
// that mentions `lane_index(n)` makes a load or store of n elements.

#include <variant>

#include "arith/expr.h"

namespace ferrule::loop {

using arith::Expr;
using arith::Exprs;

struct Stmt;
using Block = std::vector<Stmt>;

enum class LoopKind : uint8_t {
  Serial,
  Parallel,  ///< Each task runs a contiguous share of the iterations. A kernel's effects all lie inside one.
};

/// Runs `body` for var = begin .. end - 1. Evaluates the bounds once.
struct For {
  LoopKind kind = LoopKind::Serial;
  Expr var, begin, end;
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
};

struct Stmt {
  std::variant<For, Branch, Assign, Store, Prefetch> node;
};

/// Memory that belongs to one task. It starts with no particular contents.
struct Scratch {
  Expr buffer, count;
};

struct Kernel {
  std::string name;
  Exprs buffers;  ///< The last one is written, and overlaps none of the others.
  Exprs sizes;    ///< The variables that the caller gives values.
  std::vector<Scratch> scratch;
  Expr max_tasks = 1;  ///< Into how many shares the work is worth splitting.
  Block body;
};

/// Small arrays of fixed size live on the stack, and the rest in the memory that the caller provides.
bool is_on_stack(const Scratch& array);
/// Where array `n` starts in the caller's memory; for n = the number of arrays, how much is needed.
Expr scratch_offset(const Kernel& kernel, size_t n);

/// Replaces each expression in `block` by `change` of it.
void transform_exprs(Block& block, const std::function<Expr(const Expr&)>& change);

std::string to_string(const Kernel& kernel);

}  // namespace ferrule::loop
