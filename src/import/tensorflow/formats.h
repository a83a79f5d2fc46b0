#pragma once

// Tells TensorFlow's many kinds of file apart. For those that hold no graph to compile, the error names the
// format and the way forward.

#include "import/source.h"

namespace ferrule::import::tensorflow {

enum class Format : uint8_t { GraphDef, MetaGraph, SavedModel };

/// Nothing if the source is not one of TensorFlow's.
std::optional<Format> format_of(const Source& source);

/// The file that `path` stands for: itself, the graph in a SavedModel's folder, or that of a checkpoint.
std::filesystem::path graph_file(const std::filesystem::path& path);

/// The prefix of the checkpoint files that hold the source's variables.
std::filesystem::path checkpoint_prefix(const Source& source, Format format);

}  // namespace ferrule::import::tensorflow
