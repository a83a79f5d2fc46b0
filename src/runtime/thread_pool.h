#pragma once

#include <cstdint>
#include <functional>

namespace ferrule::runtime {

/// Nothing waits for its end. Returns false if the system has no thread to give.
bool start_background_thread(std::function<void()> body);

/// The cores that this process may use, by its affinity mask and its container's CPU quota.
int available_cores();

/// `requested` if positive, the available cores if 0. Anything else is an error.
int resolve_threads(int64_t requested);

/// The calling thread together with workers borrowed from the process's pool. Workers that other teams
/// hold are not waited for, so a team may be smaller than asked. Idle workers spin briefly, then sleep.
/// A forked child starts with a fresh pool.
class Team {
 public:
  explicit Team(int threads);
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team();

  int size() const { return size_; }

  /// Calls `body(task, member)` once for each task in [0, tasks), where member < size(), and returns one
  /// of the non-zero results, or 0. Each member starts on its own contiguous share of the tasks, so that
  /// consecutive kernels find their data in the same core's cache, and then helps the others.
  template <class Body>
  int32_t run(int64_t tasks, const Body& body) {
    return run(tasks, &body, [](const void* context, int64_t task, int member) -> int32_t {
      return (*static_cast<const Body*>(context))(task, member);
    });
  }

  struct Member;

 private:
  using Task = int32_t (*)(const void* context, int64_t task, int member);
  int32_t run(int64_t tasks, const void* context, Task task);

  Member* workers_ = nullptr;  ///< A linked list.
  int size_ = 1;
};

}  // namespace ferrule::runtime
