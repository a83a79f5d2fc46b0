#include "kernels/gpu/block.h"

#include "kernels/gpu/runs.h"

namespace ferrule::kernels::gpu {

using arith::Expr;

void for_each_block(loop::Builder& b, const Expr& count, int64_t threads, const loop::Builder::Body& body) {
  constexpr int64_t cycles_for_a_thread = 100;
  if (b.on_gpu()) return b.blocks(count, static_cast<int>(threads), body);
  b.parallel(count, count * threads * cycles_for_a_thread, body);
}

Expr block_array(loop::Builder& b, const char* name, DType dtype, int64_t count) {
  return b.on_gpu() ? b.shared(name, dtype, count) : b.scratch(name, dtype, count);
}

void take_turns(loop::Builder& b, const Expr& count, const loop::Builder::Body& body) {
  b.loop("turn", ceil_div(count, b.threads()), [&](const Expr& turn) {
    Expr i = turn * b.threads() + b.thread();
    b.when(i < count, [&] { body(b.let_index("i", i, count)); });
  });
}

int64_t power_of_two_above(const Expr& size, int64_t most) {
  return power_of_two_for(size->bounds.hi, 1, most);
}

}  // namespace ferrule::kernels::gpu
