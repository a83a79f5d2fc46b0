#include "driver/cache.h"

#include <link.h>

#include <cstdlib>

#include "ir/op.h"
#include "ir/structural.h"
#include "ir/walk.h"
#include "runtime/format/artifact.h"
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

/// The notes of the loaded library that holds `address`. Among them is its build ID, a hash that the linker
/// took of all its code.
std::string notes_of_library(const void* address) {
  struct Search {
    uintptr_t address;
    std::string notes;
  } search{reinterpret_cast<uintptr_t>(address)};
  auto examine = [](dl_phdr_info* library, size_t /*size*/, void* data) {
    auto& [address, notes] = *static_cast<Search*>(data);
    bool holds = false;
    for (const Elf64_Phdr& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
      uintptr_t start = library->dlpi_addr + segment.p_vaddr;
      holds = holds || (segment.p_type == PT_LOAD && address - start < segment.p_memsz);
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers.
      if (segment.p_type == PT_NOTE) notes.append(reinterpret_cast<const char*>(start), segment.p_memsz);
    }
    if (!holds) notes.clear();
    return holds ? 1 : 0;
  };
  dl_iterate_phdr(examine, &search);
  return search.notes;
}

/// The runtime is part of it, as it runs the kernels that prepare weights. The size and date of a library
/// would not do: images and packages often give every file the same date.
const std::string compiler_identity = notes_of_library(reinterpret_cast<const void*>(&trim_cache)) +
                                      notes_of_library(reinterpret_cast<const void*>(&runtime::save_program));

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

CacheEntry::CacheEntry(const ir::Module& module, Form form, const emit::Context& context,
                       const std::string& tuning) {
  fs::path folder = cache_folder();
  if (folder.empty()) return;
  ir::Ref root = ir::Ref::make(module);
  bool has_custom_ops = false;
  walk(root, [&](const ir::Ref& node) {
    const auto* call = node.as<ir::OpCall>();
    return !(has_custom_ops = has_custom_ops || (call != nullptr && call->op->is_custom));
  });
  if (has_custom_ops) return;
  std::string key =
      fingerprint(root, /*labelled=*/true) + fmt::format("{} {} {} {} {} {}", form == Form::Graph,
                                                         context.target, context.selection.winograd,
                                                         context.selection.half, tuning, compiler_identity);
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
