#include "driver/cache.h"

#include <dlfcn.h>

#include <cstdlib>

#include "ir/op.h"
#include "ir/structural.h"
#include "ir/walk.h"
#include "runtime/artifact.h"
#include "support/hash.h"

namespace ferrule::driver {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t cache_limit = uintmax_t{4} << 30;
constexpr std::string_view entry_prefix = "cached-";

void trim_cache(const fs::path& folder) {
  std::vector<std::pair<fs::file_time_type, fs::path>> entries;
  for (const fs::directory_entry& file : fs::directory_iterator(folder)) {
    if (file.path().filename().native().starts_with(entry_prefix) && file.path().extension() == ".frl")
      entries.emplace_back(file.last_write_time(), file.path());
  }
  std::ranges::sort(entries, std::greater());
  uintmax_t total = 0;
  for (const auto& [time, path] : entries) {
    total += fs::file_size(path);
    if (total > cache_limit) fs::remove(path);
  }
}

/// Taken when the library is loaded: its file may be replaced later.
const std::string compiler_identity = [] {
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(&trim_cache), &library) == 0) return std::string();
  std::error_code failed;
  return fmt::format("{} {}", fs::file_size(library.dli_fname, failed),
                     fs::last_write_time(library.dli_fname, failed).time_since_epoch().count());
}();

}  // namespace

fs::path cache_folder() {
  for (auto [variable, below] : {std::pair("FERRULE_CACHE", "."), std::pair("XDG_CACHE_HOME", "ferrule"),
                                 std::pair("HOME", ".cache/ferrule")}) {
    if (const char* folder = std::getenv(variable); folder != nullptr && *folder != '\0')
      return fs::path(folder) / below;
  }
  return {};
}

void make_cache_folder() {
  // Entries are native code, so only their owner may write there.
  std::error_code found_on_writing;
  if (fs::create_directories(cache_folder(), found_on_writing))
    fs::permissions(cache_folder(), fs::perms::owner_all, found_on_writing);
}

CacheEntry::CacheEntry(const ir::Module& module, Form form, const Context& context,
                       const std::string& tuning) {
  fs::path folder = cache_folder();
  if (folder.empty() || compiler_identity.empty()) return;
  ir::Ref root = ir::Ref::make(module);
  bool has_custom_ops = false;
  walk(root, [&](const ir::Ref& node) {
    const auto* call = node.as<ir::OpCall>();
    return !(has_custom_ops = has_custom_ops || (call != nullptr && call->op->is_custom));
  });
  if (has_custom_ops) return;
  std::string key = fingerprint(root, /*labelled=*/true) +
                    fmt::format("{} {} {} {} {}", form == Form::Graph, context.target,
                                context.selection.winograd, tuning, compiler_identity);
  path_ = folder / fmt::format("{}{:016x}{:016x}.frl", entry_prefix, hash_bytes(key, 0), hash_bytes(key, 1));
}

std::optional<runtime::Program> CacheEntry::load() const {
  try {
    runtime::Program program = runtime::load_program(path_);
    std::error_code read_only;
    fs::last_write_time(path_, fs::file_time_type::clock::now(), read_only);
    return program;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void CacheEntry::store(const runtime::Program& program) const {
  if (path_.empty() || program.weight_bytes() > cache_limit / 2) return;
  try {
    make_cache_folder();
    runtime::save_program(program, path_);
    trim_cache(path_.parent_path());
  } catch (const std::exception&) {
    return;  // A full or read-only disk costs only time.
  }
}

}  // namespace ferrule::driver
