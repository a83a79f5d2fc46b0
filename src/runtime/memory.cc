#include "runtime/memory.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdlib>
#include <utility>

#include "support/allocation.h"

namespace ferrule::runtime {
namespace {

constexpr size_t small_block = 256;

// AddressSanitizer cannot see a stale use of a block that has been handed out again.
#ifdef FERRULE_SANITIZE_ADDRESS
constexpr bool reuses_blocks = false;
#else
constexpr bool reuses_blocks = true;
#endif

/// Has no destructor, so values that other thread-locals hold can still be freed as the thread ends.
struct FreeLists {
  struct Block {
    Block* next;
    size_t bytes;
  };
  std::array<Block*, 256> heads;
  size_t kept, idle_limit;
  int busy;

  void trim() {
    for (size_t number = heads.size(); number-- > 0 && kept > idle_limit;) {
      while (heads[number] != nullptr && kept > idle_limit) {
        Block* block = std::exchange(heads[number], heads[number]->next);
        kept -= block->bytes;
        std::free(block);
      }
    }
  }
};
thread_local FreeLists free_lists;

/// A thread keeps nothing while idle until it has arranged to give it all back at its end.
void start_keeping() {
  struct Lifetime {
    Lifetime() { free_lists.idle_limit = 64 << 20; }
    Lifetime(const Lifetime&) = delete;
    Lifetime& operator=(const Lifetime&) = delete;
    ~Lifetime() {
      free_lists.idle_limit = 0;
      free_lists.trim();
    }
  };
  thread_local Lifetime lifetime;
}

}  // namespace

SizeClass SizeClass::of(size_t wanted) {
  size_t last = std::max<size_t>(wanted, 1) - 1;
  size_t shift = std::max<size_t>(std::bit_width(last), 7) - 3, steps = last >> shift;
  return {4 * (shift - 4) + steps, (steps + 1) << shift};
}

std::shared_ptr<void> allocate(int64_t bytes) {
  return {allocate_aligned(std::max<size_t>(bytes, 1), buffer_alignment), std::free};
}

void* pool::allocate(size_t bytes) {
  SizeClass size = SizeClass::of(bytes);
  FreeLists& lists = free_lists;
  if (FreeLists::Block* block = lists.heads[size.number]) {
    lists.heads[size.number] = block->next;
    lists.kept -= size.bytes;
    return block;
  }
  start_keeping();
  return allocate_aligned(size.bytes,
                          size.bytes <= small_block ? alignof(std::max_align_t) : buffer_alignment);
}

void pool::free(void* block, size_t bytes) noexcept {
  SizeClass size = SizeClass::of(bytes);
  FreeLists& lists = free_lists;
  if (!reuses_blocks || (lists.busy == 0 && lists.kept + size.bytes > lists.idle_limit))
    return std::free(block);
  lists.heads[size.number] = new (block) FreeLists::Block{lists.heads[size.number], size.bytes};
  lists.kept += size.bytes;
}

pool::KeepAll::KeepAll() { ++free_lists.busy; }

pool::KeepAll::~KeepAll() {
  if (--free_lists.busy == 0) free_lists.trim();
}

}  // namespace ferrule::runtime
