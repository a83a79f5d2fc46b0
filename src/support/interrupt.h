#pragma once

// How Ctrl-C reaches a long run or compile in a host, such as Python, that handles signals only when asked.

#include <cstdint>

namespace ferrule {

/// Sets what long work calls every few hundredths of a second. It may throw to stop the work.
void set_interrupt_check(void (*check)());

/// Spaces out those calls.
class InterruptTimer {
 public:
  void tick() {
    if (++ticks_ % 8 == 0) check();
  }

 private:
  void check();
  uint32_t ticks_ = 0;
  int64_t due_ = 0;
};

/// While one lives, `allow_interrupt` on this thread ticks it.
class InterruptibleScope : public InterruptTimer {
 public:
  InterruptibleScope();
  InterruptibleScope(const InterruptibleScope&) = delete;
  InterruptibleScope& operator=(const InterruptibleScope&) = delete;
  ~InterruptibleScope();

 private:
  InterruptTimer* outer_;
};

/// For the steps that all of a compile's work goes through, such as making a node. It may throw.
void allow_interrupt();

}  // namespace ferrule
