#include "support/stack.h"

#include <pthread.h>

#include <algorithm>

#include "support/error.h"

namespace ferrule {
namespace {

/// The address below which too little is left for unwinding and for calls that do not check.
uintptr_t find_stack_floor() {
  constexpr size_t reserve = 512 << 10;
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return 0;
  void* lowest = nullptr;
  size_t size = 0;
  pthread_attr_getstack(&attributes, &lowest, &size);
  pthread_attr_destroy(&attributes);
  return reinterpret_cast<uintptr_t>(lowest) + std::min(reserve, size / 4);
}

}  // namespace

void require_stack() {
  thread_local const uintptr_t floor = find_stack_floor();
  if (reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) < floor)
    throw Error(ErrorKind::Unsupported, "this is nested too deep for the thread's stack");
}

}  // namespace ferrule
