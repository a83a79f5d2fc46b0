#include "driver/lazy_executor.h"

#include "support/fork_safe_mutex.h"

namespace ferrule::driver {

runtime::Value LazyExecutor::execute(std::span<runtime::Value> inputs,
                                     const runtime::RunOptions& options) const {
  Ints symbols;
  signature_.bind(inputs, symbols);
  // What was compiled may have other outputs, so `run` is left to fill the caller's arrays.
  return executor_for(variant_for(inputs, symbols))
      ->run(inputs, {{}, options.donated, options.timeline, options.stays_on_device});
}

std::shared_ptr<runtime::Executor> LazyExecutor::executor_for(const Variant& variant) const {
  constexpr size_t most_kept = 64;
  {
    std::lock_guard lock(fork_safe_mutex<LazyExecutor>());
    if (auto known = compiled_.find(variant.key); known != compiled_.end()) return known->second;
  }
  std::shared_ptr<Executor> executor = variant.compile();
  decltype(compiled_) forgotten;  // Freed after the lock is.
  std::lock_guard lock(fork_safe_mutex<LazyExecutor>());
  if (compiled_.size() >= most_kept) forgotten.swap(compiled_);
  return compiled_.try_emplace(variant.key, executor).first->second;
}

}  // namespace ferrule::driver
