#pragma once

#include "import/onnx/proto.h"

namespace ferrule::import::onnx {

inline constexpr int64_t newest_opset = 29;

/// Only the nodes that the outputs need are read, in whatever order the file has them.
Imported import_onnx(const Source& source, const ImportOptions& options, const ir::Evaluator& evaluate);

/// What a model says of itself. It points into `content`. Nothing if that is not an ONNX model.
std::optional<std::pair<ModelProto, GraphProto>> outline_of(std::string_view content);

/// A tensor that has a file to itself, as in ONNX's test data, and its name.
std::pair<std::string, runtime::Tensor> read_tensor(const Source& file);

/// The operators that have converters, sorted.
std::vector<std::string> supported_operators();

}  // namespace ferrule::import::onnx
