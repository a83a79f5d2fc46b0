#pragma once

#include <filesystem>
#include <optional>

#include "driver/pipeline.h"

namespace ferrule::driver {

/// $FERRULE_CACHE, or `ferrule` in $XDG_CACHE_HOME or ~/.cache. Empty if none of those is set.
std::filesystem::path cache_folder();
void make_cache_folder();

/// One program's place in the user's cache folder. The key covers the whole module with its weights and
/// names, the options and this build of Ferrule. Entries are artifacts, so a damaged one is noticed. The
/// cache is an economy only: whatever goes wrong with it, the compile goes on.
class CacheEntry {
 public:
  CacheEntry(const ir::Module& module, Form form, const emit::Context& context, const std::string& tuning);

  std::optional<runtime::Program> load() const;
  /// Also drops the entries used longest ago, to keep the folder under its limit.
  void store(const runtime::Program& program) const;

 private:
  std::filesystem::path path_;  ///< Empty if the user has no cache folder, or the module a custom operator.
};

}  // namespace ferrule::driver
