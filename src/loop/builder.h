#pragma once

#include <functional>

#include "loop/stmt.h"
#include "target/target.h"

namespace ferrule::loop {

/// Writes a kernel statement by statement. A C++ loop around these calls unrolls; a loop or branch whose
/// outcome is already known leaves no trace.
class Builder {
 public:
  using Body = std::function<void(const Expr& index)>;
  using NestBody = std::function<void(const Exprs& index)>;

  /// For plain loops.
  explicit Builder(Kernel& kernel) : kernel_(kernel), block_(&kernel.body) {}
  Builder(Kernel& kernel, const Target& target) : kernel_(kernel), block_(&kernel.body), target_(&target) {}

  bool on_gpu() const { return kernel_.on_gpu; }
  /// As `Target::large`.
  int64_t large(int64_t size) const { return target_ != nullptr ? target_->large(size) : size; }
  int lanes(DType dtype) const { return target_ != nullptr && !on_gpu() ? target_->lanes(dtype) : 1; }

  void loop(const char* name, const Expr& extent, const Body& body) { loop(name, 0, extent, body); }
  /// `begin` must not be negative.
  void loop(const char* name, const Expr& begin, const Expr& end, const Body& body);
  /// The same, but it may pass over any index at which `is_needed` is false. That is asked of whole vectors.
  void loop_where(const Expr& begin, const Expr& end, const std::function<Expr(const Expr&)>& is_needed,
                  const Body& body);
  void nest(const Exprs& shape, const NestBody& body);
  void repeat_while(const Expr& condition, const std::function<void()>& body) {
    block_->push_back({While{condition, collect(body)}});
  }

  /// Spreads `items` iterations over the threads, as far as their `cycles` in total repay it. On a GPU
  /// each gets a thread, and if this is the first statement, it must be the last.
  void parallel(const Expr& items, const Expr& cycles, const Body& body);
  /// Spreads a nest over the threads as one loop.
  void parallel(const Exprs& shape, const Expr& cycles, const NestBody& body);

  /// How many tasks share a parallel loop on a CPU, in this call. Its number of items may grow with that.
  const Expr& tasks();
  /// How many threads those tasks are for, if the loop is worth all that they could be given.
  Expr cpu_threads();

  /// Runs `count` blocks of `threads` threads on a GPU.
  void blocks(const Expr& count, int threads, const Body& body);
  const Expr& thread() const { return kernel_.thread; }
  int threads() const { return kernel_.threads; }

  void when(const Expr& condition, const std::function<void()>& then_body,
            const std::function<void()>& else_body = nullptr);

  /// A variable that `assign` may change.
  Expr local(const char* name, const Expr& initial, int lanes = 1);
  void assign(const Expr& var, const Expr& value) { block_->push_back({Assign{var, value}}); }
  /// Computes `value` here, once.
  Expr let(const char* name, const Expr& value);
  /// The same for an index that lies in [0, extent).
  Expr let_index(const char* name, const Expr& value, const Expr& extent);

  Expr scratch(const char* name, DType dtype, const Expr& count);
  Expr shared(const char* name, DType dtype, int64_t count);
  /// Shared words, at least `count` for each thread, whose contents matter only between two barriers.
  Expr exchange_words(int64_t count);
  void store(const Expr& buffer, const Expr& index, const Expr& value,
             const Expr& mask = arith::boolean(true));
  void prefetch(const Expr& buffer, const Expr& index, int cache_level = 2) {
    block_->push_back({Prefetch{buffer, index, cache_level}});
  }

  void barrier();
  void intrinsic(IntrinsicKind kind, Exprs operands = {}, Exprs results = {}) {
    block_->push_back({Intrinsic{kind, std::move(results), std::move(operands)}});
  }

  /// The statements that `write` adds, in place of adding them.
  Block collect(const std::function<void()>& write);

 private:
  Kernel& kernel_;
  Block* block_;
  const Target* target_ = nullptr;
  std::optional<size_t> exchange_;  ///< Which of the scratch arrays.
};

}  // namespace ferrule::loop
