#pragma once

// A `.frl` file. All numbers are little-endian.
//
//   header    magic (8 bytes), version, file size, index size, index checksum, header checksum (8 each)
//   index     the Program, then the offset, size and checksum of each section
//   sections  the code, then each constant; those of a page or more start on a page
//
// The index holds each field in the order of its `fields` list: a number at its own width, and a string
// or list as a 64-bit count followed by the items. Checksums are XXH3.

#include <filesystem>

#include "runtime/program.h"

namespace ferrule::runtime {

inline constexpr uint64_t artifact_version = 6;

/// Whether `content` starts like an artifact.
bool is_artifact(std::string_view content);

/// Atomic: on failure `path` keeps what it had, and a model loaded from it earlier is not disturbed.
void save_program(const Program& program, const std::filesystem::path& path);

/// Maps the file and checks it. Only the constants go unchecked when `verify_weights` is false.
Program load_program(const std::filesystem::path& path, bool verify_weights = true);

}  // namespace ferrule::runtime
