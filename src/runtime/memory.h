#pragma once

#include <cstdint>
#include <memory>
#include <vector>

namespace ferrule::runtime {

/// Every large buffer that Ferrule allocates starts on a cache line.
inline constexpr int64_t buffer_alignment = 64;

/// A buffer from `allocate_aligned`, which also refuses a size that has wrapped around to a negative one.
std::shared_ptr<void> allocate(int64_t bytes);

/// The sizes that pools deal in. They go up in steps of 16 bytes at first, and then in four steps for each
/// doubling.
struct SizeClass {
  size_t number, bytes;
  static SizeClass of(size_t wanted);
};

/// Memory for values. Each thread keeps the blocks that it frees, by size, and hands them out again.
namespace pool {

void* allocate(size_t bytes);
/// Any thread may free a block, giving the size that was asked for.
void free(void* block, size_t bytes) noexcept;

/// While one of these lives, this thread keeps every block, so a loop that has been round a few times asks
/// the system for nothing. Otherwise it keeps only a modest amount.
class KeepAll {
 public:
  KeepAll();
  KeepAll(const KeepAll&) = delete;
  KeepAll& operator=(const KeepAll&) = delete;
  ~KeepAll();
};

template <class T>
struct Allocator {
  using value_type = T;
  // NOLINTBEGIN(bugprone-sizeof-expression,bugprone-multi-level-*): T may be a pointer.
  T* allocate(size_t count) { return static_cast<T*>(pool::allocate(count * sizeof(T))); }
  void deallocate(T* block, size_t count) { pool::free(block, count * sizeof(T)); }
  // NOLINTEND(bugprone-sizeof-expression,bugprone-multi-level-*)
  bool operator==(const Allocator&) const = default;
};

template <class T>
using Vector = std::vector<T, Allocator<T>>;

}  // namespace pool
}  // namespace ferrule::runtime
