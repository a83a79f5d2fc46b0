#pragma once

#include "runtime/program.h"

namespace ferrule::standalone {

/// How each header starts, by which one that may be replaced is told from a user's own.
inline constexpr std::string_view header_mark = "// A model that Ferrule compiled.";

/// `libres-net.so` gives `res_net`.
std::string function_prefix(const std::filesystem::path& file_name);

/// The C header for a graph's library. Of the model's own text, only harmless characters get into it.
std::string write_header(const runtime::Program& program, const std::string& prefix);

}  // namespace ferrule::standalone
