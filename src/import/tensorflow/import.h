#pragma once

#include "import/source.h"

namespace ferrule::import::tensorflow {

/// For a source whose `format_of` is known. Only what the outputs need is read.
Imported import_tensorflow(const Source& source, const ImportOptions& options, const ir::Evaluator& evaluate);

/// The operators that a graph may use, sorted.
std::vector<std::string> supported_operators();

}  // namespace ferrule::import::tensorflow
