// Random operators hash a key with each element's position, in ordinary kernels. Only the key is an effect.

#include <random>

#include "runtime/executor.h"
#include "runtime/objects.h"
#include "support/hash.h"

namespace ferrule::runtime {
namespace {

/// Each seed gives every model the same series of keys, but for 0, which gives unpredictable ones.
Value random_key(int64_t seed) {
  uint64_t key = seed != 0 ? hash_combine(seed, Executor::count_draw(seed))
                           : hash_combine(std::random_device()(), std::random_device()());
  return convert_number(key, DType::I64);
}

[[maybe_unused]] const bool random_functions_registered = [] {
  register_function("ferrule.random_key", make_function(random_key));
  return true;
}();

}  // namespace
}  // namespace ferrule::runtime
