#pragma once

// A model as a shared library that needs only libc and libm.

#include "driver/compile.h"

namespace ferrule::standalone {

struct Library {
  std::string image, header;
};

/// For a model with no control flow, and one CPU. `file_name` is what programs that link to it will look
/// for, and the functions are named after it.
Library compile_library(const import::Source& source, const driver::CompileOptions& options,
                        const std::filesystem::path& file_name);

}  // namespace ferrule::standalone
