#pragma once

#include "runtime/program.h"

namespace ferrule::emit {

/// Gives each arena buffer a slot, sharing slots between buffers that are never live together. At run time
/// a slot is as large as its largest buffer, so one plan serves all sizes. `typical_bytes`, for each
/// buffer, only steers which ones share.
void plan_memory(runtime::Region& region, const Ints& typical_bytes);

}  // namespace ferrule::emit
