#pragma once

// Runs a region on a CPU. This is C with no library behind it, because it serves both the runtime and the
// libraries that stand alone. Each of those brings its own memory, threads and messages.
//
// The rows mean what their namesakes do in runtime/program.h.

// NOLINTBEGIN(modernize-*,performance-enum-size): this is C.

#include <stdbool.h>
#include <stdint.h>

#include "support/tasks.h"

/// A CPU kernel does share `task` of `tasks` of its work. It allocates nothing and starts no threads, and
/// returns 0, or the number of the check that failed.
typedef int32_t (*KernelFunction)(void* const* buffers, const int64_t* sizes, void* scratch, int64_t task,
                                  int64_t tasks);

enum { cache_line_bytes = 64 };
enum { InInput, InConstants, InArena, InOutput, InPrepared, place_count };
static const int64_t most_tensor_bytes = (int64_t)1 << 56;

/// A stretch of the one table of items.
struct ItemList {
  int64_t first, count;
};

struct BufferRow {
  int64_t place, index, element_bytes;
  struct ItemList shape;
};

struct LaunchRow {
  int64_t kernel, max_tasks, scratch_bytes, is_copy;
  struct ItemList buffers, sizes;
};

struct ResultRow {
  int64_t buffer;
  struct ItemList shape;
};

struct RegionRow {
  int64_t registers, arena_slots, buffers, launches, results, most_arguments;
  struct ItemList size_kernels, guards;
};

struct RegionTables {
  struct RegionRow region;
  const struct BufferRow* buffers;
  const struct LaunchRow* launches;
  const struct ResultRow* results;
  const int64_t* items;
  const KernelFunction* kernels;
};

/// A region at some sizes. Its owner gives it the arrays.
struct RegionLayout {
  int64_t* sizes;         ///< The registers. They start as the region's own.
  int64_t* launch_bytes;  ///< Of each launch's result. A launch with none is skipped.
  int64_t* slot_offsets;
  int64_t scratch_stride, most_tasks;
};

struct RegionMemory {
  void* const* places[place_count];  ///< The address of each input, constant, and so on. The arena has none.
  char* arena;
  void** addresses;  ///< Room for the arguments of one launch, and so is `sizes`.
  int64_t* sizes;
};

/// Calls a launch's kernel for each of its tasks, and gives the status.
typedef int32_t (*SpreadLaunch)(void* context, int64_t launch, void* const* buffers, const int64_t* sizes);

static inline int64_t item_of(const struct RegionTables* t, struct ItemList list, int64_t i) {
  return t->items[list.first + i];
}

static inline int64_t in_whole_lines(int64_t bytes) {
  return (bytes + cache_line_bytes - 1) / cache_line_bytes * cache_line_bytes;
}

/// Gives the number of the first guard that fails, or -1.
static inline int64_t compute_sizes(const struct RegionTables* t, const int64_t* symbols, int64_t* sizes) {
  void* const buffers[] = {(void*)symbols, sizes};
  for (int64_t i = 0; i < t->region.size_kernels.count; ++i)
    t->kernels[item_of(t, t->region.size_kernels, i)](buffers, 0, 0, 0, 1);
  for (int64_t i = 0; i < t->region.guards.count; ++i) {
    if (sizes[item_of(t, t->region.guards, i)] == 0) return i;
  }
  return -1;
}

/// Of a buffer's elements in this shape. It is -1 if that is absurd.
static inline int64_t bytes_in(const struct RegionTables* t, const int64_t* sizes, int64_t buffer,
                               struct ItemList shape) {
  int64_t bytes = t->buffers[buffer].element_bytes;
  bool is_empty = false;
  for (int64_t axis = 0; axis < shape.count; ++axis) {
    int64_t size = sizes[item_of(t, shape, axis)];
    is_empty = is_empty || size == 0;
    // Even an empty tensor has strides, which must not overflow.
    if (size < 0 || __builtin_mul_overflow(bytes, size > 0 ? size : 1, &bytes) || bytes > most_tensor_bytes)
      return -1;
  }
  return is_empty ? 0 : bytes;
}

static inline int64_t result_bytes(const struct RegionTables* t, const int64_t* sizes, int64_t result) {
  return bytes_in(t, sizes, t->results[result].buffer, t->results[result].shape);
}

/// Finds what the launches need, and leaves the slots' sizes in place of their offsets. Gives the number of
/// the first launch whose result is absurdly large, or -1.
static inline int64_t measure_launches(const struct RegionTables* t, struct RegionLayout* layout) {
  for (int64_t i = 0; i < t->region.arena_slots; ++i) layout->slot_offsets[i] = 0;
  layout->scratch_stride = 0;
  layout->most_tasks = 1;
  for (int64_t i = 0; i < t->region.launches; ++i) {
    const struct LaunchRow* launch = &t->launches[i];
    int64_t written = item_of(t, launch->buffers, launch->buffers.count - 1);
    const struct BufferRow* result = &t->buffers[written];
    int64_t bytes = layout->launch_bytes[i] = bytes_in(t, layout->sizes, written, result->shape);
    int64_t scratch = layout->sizes[launch->scratch_bytes], tasks = layout->sizes[launch->max_tasks];
    if (bytes == 0) continue;
    if (bytes < 0 || scratch > most_tensor_bytes >> 10) return i;
    if (result->place == InArena && bytes > layout->slot_offsets[result->index])
      layout->slot_offsets[result->index] = bytes;
    if (scratch > layout->scratch_stride) layout->scratch_stride = in_whole_lines(scratch);
    if (tasks > layout->most_tasks) layout->most_tasks = tasks;
  }
  return -1;
}

/// Places the slots after the scratch memory, and gives the size of the arena.
static inline int64_t place_slots(const struct RegionTables* t, struct RegionLayout* layout,
                                  int64_t scratch_bytes) {
  int64_t end = scratch_bytes;
  for (int64_t i = 0; i < t->region.arena_slots; ++i) {
    int64_t bytes = layout->slot_offsets[i];
    layout->slot_offsets[i] = end;
    if (end <= most_tensor_bytes) end += in_whole_lines(bytes);  // No more could be allocated anyway.
  }
  return end;
}

/// With equal shares, each thread meets the same weights in every run, and finds them in its own cache.
static inline int64_t tasks_in_equal_shares(int64_t wanted, int64_t threads) {
  int64_t tasks = wanted < 1 ? 1 : wanted < threads * tasks_per_thread ? wanted : threads * tasks_per_thread;
  return tasks > threads ? tasks - tasks % threads : tasks;
}

static inline void* address_of(const struct RegionTables* t, const struct RegionLayout* layout,
                               const struct RegionMemory* memory, int64_t buffer) {
  const struct BufferRow* row = &t->buffers[buffer];
  return row->place == InArena ? memory->arena + layout->slot_offsets[row->index]
                               : memory->places[row->place][row->index];
}

/// Runs the launches in order, and fills the outputs. It stops at the first status that is not 0, and gives
/// it.
static inline int32_t run_launches(const struct RegionTables* t, const struct RegionLayout* layout,
                                   const struct RegionMemory* memory, SpreadLaunch spread, void* context) {
  for (int64_t number = 0; number < t->region.launches; ++number) {
    if (layout->launch_bytes[number] == 0) continue;
    const struct LaunchRow* launch = &t->launches[number];
    for (int64_t i = 0; i < launch->buffers.count; ++i)
      memory->addresses[i] = address_of(t, layout, memory, item_of(t, launch->buffers, i));
    if (launch->is_copy != 0 && memory->addresses[0] == memory->addresses[launch->buffers.count - 1])
      continue;
    for (int64_t i = 0; i < launch->sizes.count; ++i)
      memory->sizes[i] = layout->sizes[item_of(t, launch->sizes, i)];
    int32_t status = spread(context, number, memory->addresses, memory->sizes);
    if (status != 0) return status;
  }
  for (int64_t i = 0; i < t->region.results; ++i) {
    void *computed = address_of(t, layout, memory, t->results[i].buffer),
         *output = memory->places[InOutput][i];
    int64_t bytes = computed == output ? 0 : result_bytes(t, layout->sizes, i);
    if (bytes > 0) __builtin_memmove(output, computed, bytes);
  }
  return 0;
}

// NOLINTEND(modernize-*,performance-enum-size)
