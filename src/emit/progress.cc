#include "emit/progress.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "support/text.h"

namespace ferrule::emit {
namespace {

constexpr const char* clear_line = "\r\033[K";

bool is_terminal() {
  const char* kind = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

}  // namespace

TerminalProgress::TerminalProgress() : enabled_(is_terminal()) {}

TerminalProgress::~TerminalProgress() {
  if (shown_) std::fputs(clear_line, stderr);
}

void TerminalProgress::operator()(std::string_view stage, size_t done, size_t total) {
  double seconds = std::chrono::duration<double>(Clock::now() - start_).count();
  if (!enabled_ || seconds < 0.5) return;
  std::string count = total > 0 ? fmt::format(" {}/{}", done, total) : "";
  std::fputs(fmt::format("{}ferrule: {}{} ({:.1f} s)", clear_line, stage, count, seconds).c_str(), stderr);
  shown_ = true;
}

}  // namespace ferrule::emit
