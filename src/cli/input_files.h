#pragma once

// Files that hold a model's inputs.

#include <filesystem>

#include "driver/compile.h"

namespace ferrule::cli {

/// Puts a file's arrays in their places among `arrays`, which has one for each port. An array with no name is
/// for `port` if that is given, or else for the only input.
void read_input_file(const std::filesystem::path& path, const std::vector<runtime::Port>& ports,
                     const runtime::Port* port, std::vector<runtime::Tensor>& arrays);

void require_all_inputs(const std::vector<runtime::Port>& ports, const std::vector<runtime::Tensor>& arrays);

std::string input_names(const std::vector<runtime::Port>& ports);

/// Each .npy or .npz file in a folder is one sample. So is a single file.
driver::int8::Calibration calibration_from(const std::filesystem::path& path);

}  // namespace ferrule::cli
