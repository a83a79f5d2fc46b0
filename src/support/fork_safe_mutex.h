#pragma once

#include <pthread.h>

#include <mutex>

namespace ferrule {

/// The process-wide mutex of `Owner`. A fork waits for it, so a child never inherits it locked.
template <class Owner>
std::mutex& fork_safe_mutex() {
  static std::mutex mutex;
  constexpr auto unlock = [] { mutex.unlock(); };
  [[maybe_unused]] static const int registered = pthread_atfork([] { mutex.lock(); }, unlock, unlock);
  return mutex;
}

}  // namespace ferrule
