#pragma once

#include "import/source.h"

namespace ferrule::import::tflite {

bool is_tflite(std::string_view content);

Imported import_tflite(const Source& source, const ImportOptions& options, const ir::Evaluator& evaluate);

/// The operators that have converters, sorted.
std::vector<std::string> supported_operators();

}  // namespace ferrule::import::tflite
