#include "support/interrupt.h"

#include <atomic>
#include <ctime>
#include <utility>

namespace ferrule {
namespace {

std::atomic<void (*)()> interrupt_check;
thread_local InterruptTimer* innermost_scope = nullptr;

}  // namespace

void set_interrupt_check(void (*check)()) { interrupt_check = check; }

void InterruptTimer::check() {
  constexpr int64_t milliseconds_between = 50;
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  int64_t now = time.tv_sec * 1000 + time.tv_nsec / 1000000;
  if (now < due_) return;
  // The first tick only starts the clock, so a short run never pays for a check.
  bool started = std::exchange(due_, now + milliseconds_between) != 0;
  if (auto* call = interrupt_check.load(); call != nullptr && started) call();
}

InterruptibleScope::InterruptibleScope() : outer_(std::exchange(innermost_scope, this)) {}

InterruptibleScope::~InterruptibleScope() { innermost_scope = outer_; }

void allow_interrupt() {
  if (innermost_scope != nullptr) innermost_scope->tick();
}

}  // namespace ferrule
