#pragma once

// For operators whose threads work together in blocks. Where their operands are constants, `fold_constants`
// runs them on the host, and a block is then one thread.

#include "loop/builder.h"

namespace ferrule::kernels::gpu {

void for_each_block(loop::Builder& b, const arith::Expr& count, int64_t threads,
                    const loop::Builder::Body& body);

/// An array that all the threads of a block see.
arith::Expr block_array(loop::Builder& b, const char* name, DType dtype, int64_t count);

/// Visits 0 .. count - 1, which the block's threads take in turns. So `body` must have no barrier.
void take_turns(loop::Builder& b, const arith::Expr& count, const loop::Builder::Body& body);

/// The least power of two that `size` cannot exceed, or `most` if that is less.
int64_t power_of_two_above(const arith::Expr& size, int64_t most);

}  // namespace ferrule::kernels::gpu
