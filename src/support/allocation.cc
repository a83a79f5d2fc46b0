#include "support/allocation.h"

#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <cstdlib>

#include "support/error.h"

namespace ferrule {
namespace {

/// The kernel may promise more than the machine has, and kill the process when it is touched.
size_t machine_memory() {
  static const size_t total = [] {
    struct sysinfo machine{};
    return sysinfo(&machine) != 0 ? SIZE_MAX : (machine.totalram + machine.totalswap) * machine.mem_unit;
  }();
  return total;
}

}  // namespace

void* allocate_aligned(size_t bytes, size_t alignment) {
  // A small block is not worth rounding up to huge pages.
  bool huge = bytes >= huge_page;
  void* block = nullptr;
  if (bytes > machine_memory() || posix_memalign(&block, huge ? huge_page : alignment, bytes) != 0) {
    throw Error(ErrorKind::Memory, "out of memory: cannot allocate {}",
                format_bytes(static_cast<double>(bytes)));
  }
  if (huge) madvise(block, bytes, MADV_HUGEPAGE);
  return block;
}

}  // namespace ferrule
