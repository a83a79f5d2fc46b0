#include "loop/builder.h"

#include <bit>
#include <utility>

#include "arith/rewrite.h"
#include "support/error.h"
#include "support/lists.h"
#include "support/tasks.h"

namespace ferrule::loop {
namespace {

/// About what it costs to hand a task to another core and to fetch its results back.
constexpr int64_t cycles_per_task = 6000;
constexpr int64_t threads_for_items = 128, most_tasks = 1 << 13;

}  // namespace

Block Builder::collect(const std::function<void()>& write) {
  Block block;
  Block* outer = std::exchange(block_, &block);
  if (write) write();
  block_ = outer;
  return block;
}

void Builder::loop(const char* name, const Expr& begin, const Expr& end, const Body& body) {
  if (is_true(end <= begin)) return;
  if (end - begin == 1) return body(begin);
  Expr var = index_var(name, end);
  block_->push_back({For{LoopKind::Serial, var, begin, end, collect([&] { body(var); })}});
}

void Builder::loop_where(const Expr& begin, const Expr& end,
                         const std::function<Expr(const Expr&)>& is_needed, const Body& body) {
  int width = lanes(DType::F32);
  if (width == 1 || is_true(end - begin < 2 * width)) return loop("k", begin, end, body);
  loop("v", ceil_div(max(end - begin, 0), width), [&](const Expr& v) {
    Expr first = begin + v * width, is_any = any_lane(is_needed(first + arith::lane_index(width)));
    when(if_then_else(first + width <= end, is_any, arith::boolean(true)),
         [&] { loop("k", first, min(first + width, end), body); });
  });
}

void Builder::nest(const Exprs& shape, const NestBody& body) {
  if (shape.empty()) return body({});
  loop("i", shape[0], [&](const Expr& outer) {
    nest(sublist(shape, 1, std::ssize(shape)), [&](const Exprs& inner) { body(concat({outer}, inner)); });
  });
}

void Builder::parallel(const Expr& items, const Expr& cycles, const Body& body) {
  if (on_gpu()) {
    bool is_whole_kernel = block_ == &kernel_.body && block_->empty();
    auto count = static_cast<int>(
        std::bit_ceil<uint64_t>(std::clamp<int64_t>(items->bounds.hi, 1, threads_for_items)));
    blocks(ceil_div(items, count), count, [&](const Expr& block) {
      Expr item = block * count + thread();
      when(item < items, [&] { body(let_index("item", item, items)); });
    });
    // The last block's spare threads then do nothing, and need no scratch memory.
    if (is_whole_kernel) kernel_.max_tasks = max(items, 1);
    return;
  }
  kernel_.max_tasks = max(
      min(substitute(items, arith::pair_up({kernel_.tasks}, {most_tasks})), cycles / large(cycles_per_task)),
      1);
  if (kernel_.max_tasks == 1) return loop("item", items, body);
  Expr var = index_var("item", items);
  block_->push_back({For{LoopKind::Parallel, var, 0, items, collect([&] { body(var); })}});
}

void Builder::parallel(const Exprs& shape, const Expr& cycles, const NestBody& body) {
  parallel(product(shape), cycles, [&](const Expr& item) {
    Exprs index = unflatten(item, shape);
    for (size_t axis = 0; axis < shape.size(); ++axis) index[axis] = let_index("i", index[axis], shape[axis]);
    body(index);
  });
}

const Expr& Builder::tasks() {
  if (is_const(kernel_.tasks)) kernel_.tasks = arith::size_var("tasks");
  return kernel_.tasks;
}

Expr Builder::cpu_threads() { return max(ceil_div(tasks(), tasks_per_thread), 1); }

void Builder::blocks(const Expr& count, int threads, const Body& body) {
  FERRULE_ASSERT(on_gpu() && (kernel_.threads == 1 || kernel_.threads == threads));
  if (std::exchange(kernel_.threads, threads) != threads) kernel_.thread = index_var("thread", Expr(threads));
  kernel_.max_tasks = max(count, 1) * threads;
  if (count == 1) return body(0);
  Expr var = index_var("block", count);
  block_->push_back({For{LoopKind::Parallel, var, 0, count, collect([&] { body(var); })}});
}

void Builder::when(const Expr& condition, const std::function<void()>& then_body,
                   const std::function<void()>& else_body) {
  if (!is_const(condition)) {
    block_->push_back({Branch{condition, collect(then_body), collect(else_body)}});
  } else if (const auto& taken = is_true(condition) ? then_body : else_body) {
    taken();
  }
}

Expr Builder::local(const char* name, const Expr& initial, int lanes) {
  Expr var = arith::data_var(name, initial->dtype, std::max(lanes, initial->lanes));
  assign(var, initial);
  return var;
}

Expr Builder::let(const char* name, const Expr& value) {
  return is_const(value) ? value : local(name, value);
}

Expr Builder::let_index(const char* name, const Expr& value, const Expr& extent) {
  if (is_index(value) && value->args.empty()) return value;
  Expr var = index_var(name, extent);
  assign(var, value);
  return var;
}

Expr Builder::scratch(const char* name, DType dtype, const Expr& count) {
  return kernel_.scratch.emplace_back(Scratch{arith::data_var(name, dtype), count}).buffer;
}

Expr Builder::shared(const char* name, DType dtype, int64_t count) {
  return kernel_.scratch
      .emplace_back(Scratch{arith::data_var(name, dtype), std::max<int64_t>(count, 1), true})
      .buffer;
}

Expr Builder::exchange_words(int64_t count) {
  if (!exchange_) {
    exchange_ = kernel_.scratch.size();
    shared("exchange", DType::U32, 0);
  }
  Scratch& words = kernel_.scratch[*exchange_];
  words.count = max(words.count, count * threads());
  return words.buffer;
}

void Builder::barrier() {
  const auto* last = block_->empty() ? nullptr : std::get_if<Intrinsic>(&block_->back().node);
  if (threads() > 1 && (last == nullptr || last->kind != IntrinsicKind::Barrier))
    intrinsic(IntrinsicKind::Barrier);
}

void Builder::store(const Expr& buffer, const Expr& index, const Expr& value, const Expr& mask) {
  FERRULE_ASSERT(value->dtype == buffer->dtype && value->lanes <= index->lanes);
  if (mask->lanes > 1) return block_->push_back({Store{buffer, index, value, mask}});
  when(mask, [&] { block_->push_back({Store{buffer, index, value, arith::boolean(true)}}); });
}

}  // namespace ferrule::loop
