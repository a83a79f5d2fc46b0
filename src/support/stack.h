#pragma once

namespace ferrule {

/// Throws if this thread's stack is nearly used up. Whatever recurses over its input calls this first.
void require_stack();

}  // namespace ferrule
