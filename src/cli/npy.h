#pragma once

#include <filesystem>

#include "runtime/tensor.h"

namespace ferrule::cli {

/// Reads a `.npy` file of any version, in either order of axes and of bytes. Messages call it `name`.
runtime::Tensor from_npy(std::string_view file, std::string_view name);
std::string to_npy(const runtime::Tensor& array);

using NamedArrays = std::vector<std::pair<std::string, runtime::Tensor>>;

/// Reads a `.npz` archive, compressed or not.
NamedArrays read_npz(const std::filesystem::path& path);
/// Writes a `.npz` archive, atomically. A bfloat16 goes as two raw bytes, as numpy itself writes it.
void write_npz(const std::filesystem::path& path, const std::vector<std::string>& names,
               const std::vector<runtime::Tensor>& arrays);

}  // namespace ferrule::cli
