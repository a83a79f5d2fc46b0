// Random operators hash a key with each element's position, in ordinary kernels. Only the key is an effect.

#include <map>
#include <random>

#include "runtime/objects.h"
#include "support/fork_safe_mutex.h"
#include "support/hash.h"

namespace ferrule::runtime {
namespace {

struct SeededDraws;

/// Each seed gives the same sequence of keys in every process, but for 0, which gives unpredictable ones.
Value random_key(int64_t seed) {
  static std::map<int64_t, uint64_t> draws;
  std::lock_guard lock(fork_safe_mutex<SeededDraws>());
  uint64_t key = seed != 0 ? hash_combine(seed, draws[seed]++)
                           : hash_combine(std::random_device()(), std::random_device()());
  return convert_number(key, DType::I64);
}

[[maybe_unused]] const bool random_functions_registered = [] {
  register_function("ferrule.random_key", make_function(random_key));
  return true;
}();

}  // namespace
}  // namespace ferrule::runtime
