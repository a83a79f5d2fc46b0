#pragma once

// What generated CPU kernels and the runner agree on. It is C, as the runner is.

/// More tasks than threads lets a thread that finishes early take work from a slower one.
static const int tasks_per_thread = 8;
