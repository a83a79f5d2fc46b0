#pragma once

// A `.frl` file. All numbers are little-endian.
//
//   header    magic (8 bytes), version, file size, index size, index checksum, header checksum (8 each)
//   index     what a reader `needs` to support; the offset, size and checksum of each section; then for each
//             CPU that the file serves, a Program and the numbers of the sections that hold its code and its
//             constants
//   sections  those of a page or more start on a page; equal contents are stored once
//
// tagged.h says how the index is written, and version_7.cc how it was before. Checksums are XXH3.

#include <filesystem>
#include <functional>

#include "runtime/program.h"

namespace ferrule::runtime {

inline constexpr uint64_t artifact_version = 8;

/// Whether `content` starts like an artifact.
bool is_artifact(std::string_view content);

/// Gives `write` the bytes of the artifact, a piece at a time.
void write_program(const Program& program, const std::function<void(std::string_view)>& write);

/// Atomic: on failure `path` keeps what it had, and a model loaded from it earlier is not disturbed.
void save_program(const Program& program, const std::filesystem::path& path);

struct LoadOptions {
  int64_t threads = 0;  ///< For reading, and then for running. 0 is every core that this process may use.
  bool verify_weights = true;  ///< All else is always checked.
  /// Leaves the constants in the file's own pages, if it has any. They change when the file does.
  bool mapped = false;
};

/// Checks an artifact, which messages call `name`, and copies it into memory of the program's own.
Program read_program(const InputFile& artifact, std::string_view name, const LoadOptions& options = {});

inline Program load_program(const std::filesystem::path& path, const LoadOptions& options = {}) {
  return read_program(InputFile(path), quote(path.native()), options);
}

}  // namespace ferrule::runtime
