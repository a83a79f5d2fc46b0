#pragma once

#include "import/source.h"

namespace ferrule::import::onnx {

inline constexpr int64_t oldest_opset = 7, newest_opset = 29;

/// Only the nodes that the outputs need are read, in whatever order the file has them.
ir::Module import_onnx(const Source& source, const ImportOptions& options);

/// The operators that have converters, sorted.
std::vector<std::string> supported_operators();

}  // namespace ferrule::import::onnx
