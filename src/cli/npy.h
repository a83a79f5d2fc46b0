#pragma once

#include <filesystem>

#include "runtime/tensor.h"

namespace ferrule::cli {

/// Reads a `.npy` file of any version, in either order of axes and of bytes.
runtime::Tensor read_npy(const std::filesystem::path& path);

/// Writes a `.npz` archive, atomically. A bfloat16 goes as two raw bytes, as numpy itself writes it.
void write_npz(const std::filesystem::path& path, const std::vector<std::string>& names,
               const std::vector<runtime::Tensor>& arrays);

}  // namespace ferrule::cli
