// Runs one region with nothing but libc: runtime/workspace.cc, for a library that stands alone. It is
// compiled for every architecture without their headers, so it declares what it calls.

#include <stdatomic.h>
#include <stddef.h>

#include "standalone/tables.h"
#include "support/cpu_features.h"
#include "support/cpu_quota.h"

void* aligned_alloc(size_t alignment, size_t bytes);
void* calloc(size_t count, size_t bytes);
void free(void* block);
void* memmove(void* to, const void* from, size_t bytes);
int strcmp(const char* a, const char* b);
int pthread_create(unsigned long* thread, const void* attributes, void* (*body)(void*), void* argument);
int pthread_join(unsigned long thread, void** result);
int sched_getaffinity(int process, size_t bytes, uint64_t* mask);
int sched_yield(void);

typedef int32_t (*Kernel)(const int64_t* buffers, const int64_t* sizes, void* scratch, int64_t task,
                          int64_t tasks);

#pragma GCC visibility push(hidden)
extern const struct RegionRow table_region;
extern const struct BufferRow table_buffers[];
extern const struct LaunchRow table_launches[];
extern const struct GuardRow table_guards[];
extern const struct ResultRow table_results[];
extern const struct FeatureRow table_features[];
extern const int64_t table_registers[], table_items[];
extern const char table_text[], table_weights[];
extern const Kernel table_kernels[];
#pragma GCC visibility pop

enum { cache_line = 64, most_threads = 1024 };
static const int64_t most_bytes = (int64_t)1 << 56, largest_size = (int64_t)1 << 50;
static const char out_of_memory[] = "out of memory";

/// The tasks of all launches are numbered in order. A thread takes the next, and starts it once those of the
/// launches before are done. So threads may join late or never, and there is no barrier to wait at.
struct Run {
  int64_t* registers;
  int64_t* slots;      ///< The offset of each in the arena, which starts with scratch memory.
  int64_t* items;      ///< `table_items`, with each launch's buffers and sizes looked up.
  int64_t* task_ends;  ///< For each launch.
  char* arena;
  int64_t scratch_stride;
  _Atomic(const char*) failure;
  _Alignas(cache_line) atomic_llong members, next_task;
  _Alignas(cache_line) atomic_llong tasks_done;
};

/// One arena is kept between runs. Its first cache line holds its size.
static _Atomic(int64_t*) idle_arena;

__attribute__((destructor)) static void free_idle_arena(void) { free(idle_arena); }

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }
static int64_t whole_lines(int64_t bytes) { return (bytes + cache_line - 1) / cache_line * cache_line; }
static int64_t item(struct ItemList list, int64_t i) { return table_items[list.first + i]; }

/// Asking the CPU is slow under a hypervisor, so it is done once.
static const char* check_cpu(void) {
  static atomic_bool passed;
  for (int64_t i = 0; i < table_region.features && !passed; ++i) {
    const struct CpuFeature* feature = cpu_features;
    while (strcmp(feature->name, table_text + table_features[i].name) != 0) ++feature;
    if (!is_present(feature)) return table_text + table_features[i].message;
  }
  passed = true;
  return NULL;
}

static int available_cores(void) {
  uint64_t mask[most_threads / 64] = {0};
  int cores = 0;
  sched_getaffinity(0, sizeof mask, mask);
  for (size_t i = 0; i < sizeof mask / sizeof *mask; ++i) cores += __builtin_popcountll(mask[i]);
  // Reading the quota takes longer than a small run, so it is done once.
  static atomic_int quota;
  if (quota == 0) quota = limit_by_cpu_quota(most_threads, "");
  return (int)least(most(cores, 1), quota);
}

static const char* compute_sizes(const int64_t* symbols, int64_t* registers) {
  const char* failure = check_cpu();
  if (failure != NULL) return failure;
  for (int64_t i = 0; i < table_region.symbols; ++i) {
    if (symbols[i] < 0 || symbols[i] > largest_size) return "a size is negative, or absurdly large";
  }
  memmove(registers, table_registers, table_region.registers * sizeof *registers);
  const int64_t buffers[] = {(int64_t)symbols, (int64_t)registers};
  for (int64_t i = 0; i < table_region.size_kernels.count; ++i)
    table_kernels[item(table_region.size_kernels, i)](buffers, NULL, NULL, 0, 1);
  for (int64_t i = 0; i < table_region.guards; ++i) {
    if (registers[table_guards[i].holds] == 0) return table_text + table_guards[i].message;
  }
  return NULL;
}

/// Or `most_bytes`, if it is absurd.
static int64_t bytes_of(const struct Run* run, int64_t buffer) {
  const struct BufferRow* row = &table_buffers[buffer];
  int64_t bytes = row->element_bytes;
  for (int64_t axis = 0; axis < row->shape.count; ++axis) {
    int64_t size = run->registers[item(row->shape, axis)];
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes)) return most_bytes;
  }
  return least(bytes, most_bytes);
}

/// Sets the slots and the tasks, and gives the size of the arena. `threads` becomes 1 if more are no use.
static int64_t lay_out(struct Run* run, int* threads) {
  int64_t all_tasks = 0, widest = 1;
  for (int64_t i = 0; i < table_region.launches; ++i) {
    const struct LaunchRow* launch = &table_launches[i];
    int64_t written = item(launch->buffers, launch->buffers.count - 1), bytes = bytes_of(run, written);
    const struct BufferRow* result = &table_buffers[written];
    if (bytes == most_bytes) return most_bytes;
    if (result->place == InArena) run->slots[result->index] = most(run->slots[result->index], bytes);
    if (bytes > 0) {
      int64_t limit = *threads > 1 ? *threads * table_region.tasks_per_thread : 1;
      int64_t tasks = least(most(run->registers[launch->max_tasks], 1), limit);
      all_tasks += tasks > *threads ? tasks - tasks % *threads : tasks;
      widest = most(widest, tasks);
      run->scratch_stride = most(run->scratch_stride, whole_lines(run->registers[launch->scratch_bytes]));
    }
    run->task_ends[i] = all_tasks;
  }
  *threads = (int)least(*threads, widest);
  int64_t end = least(run->scratch_stride, most_bytes / most_threads) * *threads;
  for (int64_t i = 0; i < table_region.arena_slots; ++i) {
    int64_t bytes = run->slots[i];
    run->slots[i] = end;
    end = least(end + whole_lines(bytes), most_bytes);
  }
  return end;
}

static void* address_of(const struct Run* run, int64_t buffer, const void* const* inputs,
                        void* const* outputs) {
  const struct BufferRow* row = &table_buffers[buffer];
  switch (row->place) {
    case InInput: return (void*)inputs[row->index];
    case InOutput: return outputs[row->index];
    case InConstants: return (void*)(table_weights + row->index);
    default: return run->arena + run->slots[row->index];
  }
}

static const char* check_pointers(const struct Run* run, const void* const* inputs, void* const* outputs) {
  for (int64_t i = 0; i < table_region.buffers; ++i) {
    const struct BufferRow* row = &table_buffers[i];
    if (row->place == InInput && inputs[row->index] == NULL && bytes_of(run, i) > 0)
      return table_text + row->if_null;
  }
  for (int64_t i = 0; i < table_region.results; ++i) {
    if (outputs[i] == NULL && bytes_of(run, table_results[i].buffer) > 0)
      return table_text + table_results[i].if_null;
  }
  return NULL;
}

static bool overlap(const void* a, int64_t a_bytes, const void* b, int64_t b_bytes) {
  return most((int64_t)a, (int64_t)b) < least((int64_t)a + a_bytes, (int64_t)b + b_bytes);
}

static const char* check_overlaps(const struct Run* run, const void* const* inputs, void* const* outputs) {
  for (int64_t i = 0; i < table_region.results; ++i) {
    int64_t bytes = bytes_of(run, table_results[i].buffer);
    for (int64_t j = 0; j < table_region.buffers; ++j) {
      const struct BufferRow* row = &table_buffers[j];
      if (row->place == InInput && overlap(outputs[i], bytes, inputs[row->index], bytes_of(run, j)))
        return "an output shares memory with an input";
    }
    for (int64_t j = 0; j < i; ++j) {
      if (overlap(outputs[i], bytes, outputs[j], bytes_of(run, table_results[j].buffer)))
        return "two outputs share memory";
    }
  }
  return NULL;
}

static void* take_tasks(void* shared) {
  struct Run* run = shared;
  char* scratch = run->arena + run->members++ * run->scratch_stride;
  for (int64_t number = 0, begin = 0, task = run->next_task++;; task = run->next_task++) {
    while (number < table_region.launches && task >= run->task_ends[number]) begin = run->task_ends[number++];
    if (number == table_region.launches) return NULL;
    // It yields now and then, in case the thread being waited for needs this core.
    for (unsigned round = 1; run->tasks_done < begin; ++round) {
      if (round % 4096 == 0) sched_yield();
    }
    const struct LaunchRow* launch = &table_launches[number];
    if (run->failure == NULL) {
      int32_t status =
          table_kernels[launch->kernel](run->items + launch->buffers.first, run->items + launch->sizes.first,
                                        scratch, task - begin, run->task_ends[number] - begin);
      if (status != 0)
        run->failure = table_text + item(launch->messages, least(status, launch->messages.count) - 1);
    }
    ++run->tasks_done;
  }
}

static void launch_all(struct Run* run, const void* const* inputs, void* const* outputs, int threads) {
  for (const struct LaunchRow* launch = table_launches; launch < table_launches + table_region.launches;
       ++launch) {
    for (int64_t i = launch->buffers.first; i < launch->buffers.first + launch->buffers.count; ++i)
      run->items[i] = (int64_t)address_of(run, table_items[i], inputs, outputs);
    for (int64_t i = launch->sizes.first; i < launch->sizes.first + launch->sizes.count; ++i)
      run->items[i] = run->registers[table_items[i]];
  }
  unsigned long helpers[most_threads];
  int started = 0;
  while (started + 1 < threads && pthread_create(&helpers[started], NULL, take_tasks, run) == 0) ++started;
  take_tasks(run);
  while (started > 0) pthread_join(helpers[--started], NULL);

  for (int64_t i = 0; i < table_region.results && run->failure == NULL; ++i) {
    const void* computed = address_of(run, table_results[i].buffer, inputs, outputs);
    int64_t bytes = bytes_of(run, table_results[i].buffer);
    if (computed != outputs[i] && bytes > 0) memmove(outputs[i], computed, bytes);
  }
}

static const char* run_with_sizes(struct Run* run, const void* const* inputs, void* const* outputs,
                                  int threads) {
  const char* failure = check_pointers(run, inputs, outputs);
  if (failure == NULL) failure = check_overlaps(run, inputs, outputs);
  if (failure != NULL) return failure;
  int64_t bytes = lay_out(run, &threads);
  int64_t* arena = atomic_exchange(&idle_arena, NULL);
  if (arena == NULL || *arena < bytes) {
    free(arena);
    arena = bytes < most_bytes ? aligned_alloc(cache_line, cache_line + bytes) : NULL;
    if (arena == NULL) return out_of_memory;
    *arena = bytes;
  }
  run->arena = (char*)arena + cache_line;
  launch_all(run, inputs, outputs, threads);
  free(atomic_exchange(&idle_arena, arena));
  return run->failure;
}

// These two are exported under the model's name. They give null, or why they failed.

const char* runner_call(const void* const* inputs, void* const* outputs, const int64_t* sizes, int threads) {
  if (threads < 0 || threads > most_threads) return "threads must be between 0 and 1024";
  const struct RegionRow* count = &table_region;
  struct Run run = {
      .registers = calloc(count->registers + count->arena_slots + count->items + count->launches + 1, 8)};
  if (run.registers == NULL) return out_of_memory;
  run.slots = run.registers + count->registers;
  run.items = run.slots + count->arena_slots;
  run.task_ends = run.items + count->items;
  const char* failure = compute_sizes(sizes, run.registers);
  if (failure == NULL)
    failure = run_with_sizes(&run, inputs, outputs, threads > 0 ? threads : available_cores());
  free(run.registers);
  return failure;
}

const char* runner_output_shape(int output, const int64_t* sizes, int64_t* shape) {
  if (output < 0 || output >= table_region.results) return "there is no such output";
  int64_t* registers = calloc(table_region.registers + 1, sizeof *registers);
  const char* failure = registers != NULL ? compute_sizes(sizes, registers) : out_of_memory;
  for (int64_t axis = 0; failure == NULL && axis < table_results[output].shape.count; ++axis)
    shape[axis] = registers[item(table_results[output].shape, axis)];
  free(registers);
  return failure;
}
