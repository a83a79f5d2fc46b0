#pragma once

// What generated CPU kernels and the runtime agree on.

#include <cstdint>

namespace ferrule {

/// More tasks than threads lets a thread that finishes early take work from a slower one.
constexpr int64_t tasks_per_thread = 8;

}  // namespace ferrule
