#pragma once

#include <chrono>
#include <functional>
#include <string_view>

namespace ferrule::emit {

/// Told, often, what the compiler is doing. `total` is 0 for a stage that has no count. It may throw to
/// cancel the compile.
using Progress = std::function<void(std::string_view stage, size_t done, size_t total)>;

/// Keeps one line of progress on standard error, if that is a terminal and the work takes a while. The
/// line is gone when this is.
class TerminalProgress {
 public:
  TerminalProgress();
  TerminalProgress(const TerminalProgress&) = delete;
  TerminalProgress& operator=(const TerminalProgress&) = delete;
  ~TerminalProgress();

  void operator()(std::string_view stage, size_t done, size_t total);

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
  bool enabled_, shown_ = false;
};

}  // namespace ferrule::emit
