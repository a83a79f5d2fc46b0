#include "settings.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>

namespace emulator {
namespace {

int setting(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::atoi(text) : otherwise;
}

void append(const char* name, std::string_view line) {
  if (const char* path = std::getenv(name)) std::ofstream(path, std::ios::app) << line << '\n';
}

}  // namespace

int init_status() { return setting("FERRULE_EMULATOR_INIT_STATUS", 0); }
int capability() { return setting("FERRULE_EMULATOR_CAPABILITY", 90); }
int driver_version() { return setting("FERRULE_EMULATOR_VERSION", 13000); }
int most_threads() { return std::min(setting("FERRULE_EMULATOR_THREADS", 1024), 1024); }
bool runs_kernels() { return setting("FERRULE_EMULATOR_IDLE", 0) == 0; }

void trace(std::string_view line) { append("FERRULE_EMULATOR_TRACE", line); }
bool is_profiled() { return std::getenv("FERRULE_EMULATOR_PROFILE") != nullptr; }
void add_to_profile(std::string_view line) { append("FERRULE_EMULATOR_PROFILE", line); }

std::string with_planted_fault(std::string ptx) {
  const char* text = std::getenv("FERRULE_EMULATOR_PLANT");
  std::string_view edit = text != nullptr ? text : "";
  size_t length = edit.find('=');
  if (length == 0 || length == std::string_view::npos) return ptx;
  std::string_view before = edit.substr(0, length), after = edit.substr(length + 1);
  for (size_t at = ptx.find(before); at != std::string::npos; at = ptx.find(before, at + after.size()))
    ptx.replace(at, length, after);
  return ptx;
}

}  // namespace emulator
