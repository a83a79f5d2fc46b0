#pragma once

#include "ops/compose.h"
#include "ops/core/order.h"
#include "target/target.h"

namespace ferrule::kernels::gpu {

/// The same totals as `scan` gives. Each line gets a thread, a block or many blocks, as its length repays.
ops::Value scan_in_stages(const ops::Scan& scan, const ops::Value& x, const Target& target);

}  // namespace ferrule::kernels::gpu
