#pragma once

#include "import/source.h"

namespace ferrule::import::onnx {

inline constexpr int64_t newest_opset = 29;

/// Only the nodes that the outputs need are read, in whatever order the file has them.
Imported import_onnx(const Source& source, const ImportOptions& options, const ir::Evaluator& evaluate);

/// The operators that have converters, sorted.
std::vector<std::string> supported_operators();

}  // namespace ferrule::import::onnx
