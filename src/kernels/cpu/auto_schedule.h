#pragma once

#include "target/target.h"
#include "te/lower.h"

namespace ferrule::kernels {

enum class Threading : uint8_t { Serial, Parallel };

/// Orders, vectorises and threads the loops of any tensor expression, by rule.
void lower_scheduled(loop::Builder& b, te::Assignment assignment, const Target& target, Threading threading);

}  // namespace ferrule::kernels
