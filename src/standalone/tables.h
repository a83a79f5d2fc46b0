#pragma once

// A region as flat tables of numbers, which library.cc writes and runner.c reads. The fields mean what they
// do in runtime/program.h. A message is an offset into one text.

#include <stdint.h>

/// A stretch of the one table of items. No two overlap.
struct ItemList {
  int64_t first, count;
};

struct BufferRow {
  int64_t place;
  int64_t index;  ///< Of a constant, its offset in the weights.
  int64_t element_bytes;
  struct ItemList shape;
  int64_t if_null;  ///< A message, for an input.
};

struct LaunchRow {
  int64_t kernel, max_tasks, scratch_bytes;
  struct ItemList buffers, sizes, messages;
};

struct GuardRow {
  int64_t holds, message;
};

struct ResultRow {
  int64_t buffer;
  struct ItemList shape;
  int64_t if_null;
};

struct FeatureRow {
  int64_t name, message;
};

/// How long each table is.
struct RegionRow {
  int64_t symbols, registers, arena_slots, items, buffers, launches, guards, results, features;
  int64_t tasks_per_thread;
  struct ItemList size_kernels;
};

enum { InInput, InConstants, InArena, InOutput };  // NOLINT(performance-enum-size): this is C.
