#pragma once

#include "emit/progress.h"
#include "passes/passes.h"

namespace ferrule::emit {

/// What every stage of one compile shares.
struct Context {
  Target target;
  int threads = 1;  ///< For compiling.
  Progress progress = [](std::string_view, size_t, size_t) {};
  passes::SelectOptions selection;
  bool links = true;  ///< If not, a Program's code is an archive of objects, and it cannot run.
};

/// Whether the variable FERRULE_DUMP, a list with commas, holds `stage` or `all`.
bool wants_dump(std::string_view stage);

}  // namespace ferrule::emit
