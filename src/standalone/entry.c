// The functions of a library that stands alone. They give runtime/runner.h its memory and threads, with
// nothing but libc. This is compiled for every architecture without their headers, so it declares what it
// calls.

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

#pragma GCC visibility push(hidden)
extern const struct LibraryRow table_library;
extern const struct RegionRow table_region;
extern const struct BufferRow table_buffers[];
extern const struct LaunchRow table_launches[];
extern const struct ResultRow table_results[];
extern const struct FeatureRow table_features[];
extern const int64_t table_registers[], table_items[], table_notes[];
extern const char table_text[], table_weights[];
extern const KernelFunction table_kernels[];
#pragma GCC visibility pop

enum { most_threads = 1024 };
static const int64_t largest_size = (int64_t)1 << 50;
static const char out_of_memory[] = "out of memory";

/// The tasks of all launches are numbered in order, and a thread takes the next that has been issued. So
/// threads may join late or never.
struct Run {
  struct RegionTables tables;
  struct RegionLayout layout;
  struct RegionMemory memory;
  int threads;
  int64_t launch, first_task, tasks;  ///< These change only when all that were issued are done.
  atomic_int status, members;
  atomic_bool is_over;
  _Alignas(cache_line_bytes) atomic_llong issued, taken;
  _Alignas(cache_line_bytes) atomic_llong done;
};

/// One arena is kept between runs. Its first cache line holds its size.
static _Atomic(int64_t*) idle_arena;

__attribute__((destructor)) static void free_idle_arena(void) { free(idle_arena); }

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }
static int64_t note(struct ItemList list, int64_t i) { return table_notes[list.first + i]; }

static struct RegionTables own_tables(void) {
  return (struct RegionTables){table_region,  table_buffers, table_launches,
                               table_results, table_items,   table_kernels};
}

/// Asking the CPU is slow under a hypervisor, so it is done once.
static const char* check_cpu(void) {
  static atomic_bool passed;
  for (int64_t i = 0; i < table_library.features && !passed; ++i) {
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

static const char* find_sizes(const struct RegionTables* tables, const int64_t* symbols, int64_t* registers) {
  const char* failure = check_cpu();
  if (failure != NULL) return failure;
  for (int64_t i = 0; i < table_library.symbols; ++i) {
    if (symbols[i] < 0 || symbols[i] > largest_size) return "a size is negative, or absurdly large";
  }
  memmove(registers, table_registers, table_region.registers * sizeof *registers);
  int64_t failed = compute_sizes(tables, symbols, registers);
  return failed < 0 ? NULL : table_text + note(table_library.guards, failed);
}

static bool overlap(const void* a, int64_t a_bytes, const void* b, int64_t b_bytes) {
  return most((int64_t)a, (int64_t)b) < least((int64_t)a + a_bytes, (int64_t)b + b_bytes);
}

static const char* check_arrays(const struct Run* run, const void* const* inputs, void* const* outputs) {
  const int64_t* sizes = run->layout.sizes;
  for (int64_t i = 0; i < table_region.buffers; ++i) {
    const struct BufferRow* row = &table_buffers[i];
    if (row->place != InInput) continue;
    int64_t bytes = bytes_in(&run->tables, sizes, i, row->shape);
    if (inputs[row->index] == NULL && bytes != 0)
      return table_text + note(table_library.null_inputs, row->index);
    for (int64_t j = 0; j < table_region.results; ++j) {
      if (overlap(inputs[row->index], bytes, outputs[j], result_bytes(&run->tables, sizes, j)))
        return "an output shares memory with an input";
    }
  }
  for (int64_t i = 0; i < table_region.results; ++i) {
    int64_t bytes = result_bytes(&run->tables, sizes, i);
    if (outputs[i] == NULL && bytes != 0) return table_text + note(table_library.null_outputs, i);
    for (int64_t j = 0; j < i; ++j) {
      if (overlap(outputs[i], bytes, outputs[j], result_bytes(&run->tables, sizes, j)))
        return "two outputs share memory";
    }
  }
  return NULL;
}

/// It yields now and then, in case the thread being waited for needs this core.
static void wait_a_little(unsigned round) {
  if (round % 4096 == 0) sched_yield();
}

static void take_tasks(struct Run* run, int member) {
  for (long long task = run->taken; task < run->issued;) {
    if (!atomic_compare_exchange_weak(&run->taken, &task, task + 1)) continue;
    int32_t status = table_kernels[table_launches[run->launch].kernel](
        run->memory.addresses, run->memory.sizes, run->memory.arena + member * run->layout.scratch_stride,
        task - run->first_task, run->tasks);
    if (status != 0) run->status = status;
    ++run->done;
    task = run->taken;
  }
}

static void* help(void* shared) {
  struct Run* run = shared;
  int member = ++run->members;
  for (unsigned round = 1; !run->is_over; ++round) {
    take_tasks(run, member);
    wait_a_little(round);
  }
  return NULL;
}

static int32_t spread(void* shared, int64_t launch, void* const* buffers, const int64_t* sizes) {
  struct Run* run = shared;
  const struct LaunchRow* row = &table_launches[launch];
  run->launch = launch;
  run->tasks = run->threads > 1 ? tasks_in_equal_shares(run->layout.sizes[row->max_tasks], run->threads) : 1;
  if (run->tasks == 1) return table_kernels[row->kernel](buffers, sizes, run->memory.arena, 0, 1);
  run->first_task = run->issued;
  run->issued += run->tasks;
  take_tasks(run, 0);
  for (unsigned round = 1; run->done < run->issued; ++round) wait_a_little(round);
  return run->status;
}

static const char* launch_all(struct Run* run) {
  unsigned long helpers[most_threads];
  int started = 0;
  while (started + 1 < run->threads && pthread_create(&helpers[started], NULL, help, run) == 0) ++started;
  int32_t status = run_launches(&run->tables, &run->layout, &run->memory, spread, run);
  run->is_over = true;
  while (started > 0) pthread_join(helpers[--started], NULL);
  if (status == 0) return NULL;
  int64_t first = note(table_library.launches, run->launch),
          end = note(table_library.launches, run->launch + 1);
  return table_text + table_notes[least(first + status, end) - 1];
}

static const char* run_in_arena(struct Run* run) {
  if (measure_launches(&run->tables, &run->layout) >= 0) return out_of_memory;
  run->threads = (int)least(run->threads, run->layout.most_tasks);
  int64_t bytes = place_slots(&run->tables, &run->layout, run->layout.scratch_stride * run->threads);
  int64_t* arena = atomic_exchange(&idle_arena, NULL);
  if (arena == NULL || *arena < bytes) {
    free(arena);
    arena = bytes < most_tensor_bytes ? aligned_alloc(cache_line_bytes, cache_line_bytes + bytes) : NULL;
    if (arena == NULL) return out_of_memory;
    *arena = bytes;
  }
  run->memory.arena = (char*)arena + cache_line_bytes;
  const char* failure = launch_all(run);
  free(atomic_exchange(&idle_arena, arena));
  return failure;
}

// These two are exported under the model's name. They give null, or why they failed.

const char* entry_call(const void* const* inputs, void* const* outputs, const int64_t* sizes, int threads) {
  if (threads < 0 || threads > most_threads) return "threads must be between 0 and 1024";
  const struct RegionRow* count = &table_region;
  int64_t* numbers = calloc(
      count->registers + count->launches + count->arena_slots + count->most_arguments + 1, sizeof *numbers);
  void** pointers = calloc(table_library.constants.count + count->most_arguments + 1, sizeof *pointers);
  const char* failure = out_of_memory;
  if (numbers != NULL && pointers != NULL) {
    for (int64_t i = 0; i < table_library.constants.count; ++i)
      pointers[i] = (void*)(table_weights + note(table_library.constants, i));
    int64_t *launch_bytes = numbers + count->registers, *slots = launch_bytes + count->launches;
    struct Run run = {
        .tables = own_tables(),
        .layout = {.sizes = numbers, .launch_bytes = launch_bytes, .slot_offsets = slots},
        .memory =
            {.places = {[InInput] = (void* const*)inputs, [InConstants] = pointers, [InOutput] = outputs},
             .addresses = pointers + table_library.constants.count,
             .sizes = slots + count->arena_slots},
        .threads = threads > 0 ? threads : available_cores()};
    failure = find_sizes(&run.tables, sizes, numbers);
    if (failure == NULL) failure = check_arrays(&run, inputs, outputs);
    if (failure == NULL) failure = run_in_arena(&run);
  }
  free(numbers);
  free(pointers);
  return failure;
}

const char* entry_output_shape(int output, const int64_t* sizes, int64_t* shape) {
  if (output < 0 || output >= table_region.results) return "there is no such output";
  struct RegionTables tables = own_tables();
  int64_t* registers = calloc(table_region.registers + 1, sizeof *registers);
  const char* failure = registers != NULL ? find_sizes(&tables, sizes, registers) : out_of_memory;
  for (int64_t axis = 0; failure == NULL && axis < table_results[output].shape.count; ++axis)
    shape[axis] = registers[item_of(&tables, table_results[output].shape, axis)];
  free(registers);
  return failure;
}
