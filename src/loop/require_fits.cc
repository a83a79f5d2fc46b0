#include "loop/passes.h"
#include "support/error.h"

namespace ferrule::loop {

void require_fits(const Kernel& kernel, const Target& target) {
  auto require = [&](int64_t needed, int64_t limit, const char* what, const char* remedy) {
    if (needed <= limit) return;
    throw Error(ErrorKind::Value, "the kernel needs {} {} in a block, and target {} allows {}", needed, what,
                quote(target.name), limit)
        .hint(remedy);
  };
  require(kernel.threads, target.block_threads, "threads",
          "bind shorter loops to threadIdx, and the rest to blockIdx");
  require(shared_offset(kernel, kernel.scratch.size()),
          kernel.is_for_hopper ? hopper_shared_bytes : target.shared_bytes, "bytes of shared memory",
          "attach the shared stages further in, or make the tiles smaller");
}

}  // namespace ferrule::loop
