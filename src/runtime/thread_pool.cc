#include "runtime/thread_pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <thread>

#include "support/cpu_quota.h"
#include "support/error.h"
#include "support/lists.h"
#include "support/scope_exit.h"

namespace ferrule::runtime {
namespace {

constexpr int max_threads = 1024;
/// Long enough to bridge a serial kernel or the gap between two runs, short enough to waste little.
constexpr std::chrono::microseconds spin_time{1000};

enum State : uint8_t { Idle, Asleep, Offered, Running };

/// Waits a moment. Now and then it yields, in case the thread being waited for needs this core.
void relax(unsigned round) {
  if (round % 256 == 255) {
    sched_yield();
    return;
  }
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

/// A short kernel spends much of its time waiting for cache lines to cross between cores. So all that a
/// worker needs to start lies in the line that it spins on, and what only its borrower touches lies apart.
struct alignas(128) Team::Member {
  std::atomic<uint32_t> state{Idle};
  int index = 0;
  std::atomic<int64_t> next{0};  ///< This member's share of the tasks is [next, end).
  int64_t end = 0;
  Task task = nullptr;
  const void* context = nullptr;
  Member* neighbour = nullptr;  ///< The members of a job form a ring.
  int32_t status = 0;

  alignas(128) std::atomic<bool> borrowed{false};
  Member* link = nullptr;

  void drain() {
    Member* share = this;
    do {
      while (share->next.load(std::memory_order_relaxed) < share->end) {
        int64_t number = share->next.fetch_add(1, std::memory_order_relaxed);
        if (number >= share->end) break;
        if (int32_t result = task(context, number, index)) status = result;
      }
      share = share->neighbour;
    } while (share != this);
  }

  void offer() {
    if (state.exchange(Offered) == Asleep) syscall(SYS_futex, &state, FUTEX_WAKE_PRIVATE, 1);
  }

  /// Withdraws an offer that was not taken up, or else waits until the worker has left the job.
  void finish() {
    uint32_t expected = Offered;
    if (state.load() == Offered && state.compare_exchange_strong(expected, Idle)) return;
    for (unsigned round = 0; state.load(std::memory_order_acquire) == Running; ++round) relax(round);
  }

  [[noreturn]] void serve() {
    while (true) {
      auto deadline = std::chrono::steady_clock::now() + spin_time;
      for (unsigned round = 0; state.load() != Offered; ++round) {
        relax(round);
        if (round % 64 != 63 || std::chrono::steady_clock::now() < deadline) continue;
        uint32_t expected = Idle;
        if (!state.compare_exchange_strong(expected, Asleep)) continue;
        while (state.load() == Asleep)
          syscall(SYS_futex, &state, FUTEX_WAIT_PRIVATE, uint32_t{Asleep}, nullptr);
        deadline = std::chrono::steady_clock::now() + spin_time;
      }
      uint32_t expected = Offered;
      if (!state.compare_exchange_strong(expected, Running)) continue;
      drain();
      state.store(Idle, std::memory_order_release);
    }
  }
};

namespace {

/// Workers are never destroyed: they may be spinning while the process exits. The pool takes no lock,
/// so a fork cannot catch it holding one.
std::array<std::atomic<Team::Member*>, max_threads> worker_slots;

/// Borrows the worker in a slot, starting it if there is none. Null if it is taken or cannot be had.
Team::Member* borrow(std::atomic<Team::Member*>& slot) {
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] {
    for (auto& worker : worker_slots) worker = nullptr;
  });
  Team::Member* worker = slot.load();
  if (worker != nullptr) return worker->borrowed.exchange(true) ? nullptr : worker;

  auto fresh = std::make_unique<Team::Member>();
  fresh->borrowed = true;
  if (!slot.compare_exchange_strong(worker, fresh.get())) return nullptr;
  worker = fresh.release();
  // If it cannot start, the slot stays borrowed for good, and teams do without it.
  return start_background_thread([worker] { worker->serve(); }) ? worker : nullptr;
}

}  // namespace

bool start_background_thread(std::function<void()> body) {
  sigset_t all, before;  // Signals are for the application's own threads.
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  ScopeExit restore([&] { pthread_sigmask(SIG_SETMASK, &before, nullptr); });
  try {
    std::thread(std::move(body)).detach();
    return true;
  } catch (const std::system_error&) {
    return false;
  }
}

int available_cores() {
  cpu_set_t mask;
  int64_t cores =
      sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : sysconf(_SC_NPROCESSORS_ONLN);
  return limit_by_cpu_quota(static_cast<int>(std::clamp<int64_t>(cores, 1, max_threads)), "");
}

int resolve_threads(int64_t requested) {
  if (requested < 0 || requested > max_threads) {
    throw Error(ErrorKind::Value, "threads must be between 1 and {}, not {}", max_threads, requested);
  }
  return requested == 0 ? available_cores() : static_cast<int>(requested);
}

Team::Team(int threads) {
  if (threads <= 1) return;
  static const int cores = available_cores();
  // Concurrent teams share the workers rather than oversubscribe the machine.
  for (int slot = 0; slot < std::max(threads, cores) - 1 && size_ < threads; ++slot) {
    if (Member* worker = borrow(worker_slots[slot])) {
      worker->link = std::exchange(workers_, worker);
      ++size_;
    }
  }
}

Team::~Team() {
  while (workers_ != nullptr) std::exchange(workers_, workers_->link)->borrowed = false;
}

int32_t Team::run(int64_t tasks, const void* context, Task task) {
  Member caller;
  caller.link = workers_;
  int members = static_cast<int>(std::clamp<int64_t>(tasks, 1, size_));
  Member* member = &caller;
  for (int i = 0; i < members; ++i, member = member->link) {
    member->task = task;
    member->context = context;
    member->status = 0;
    member->index = i;
    member->next.store(tasks * i / members, std::memory_order_relaxed);
    member->end = tasks * (i + 1) / members;
    member->neighbour = i + 1 < members ? member->link : &caller;
  }
  for (member = caller.neighbour; member != &caller; member = member->neighbour) member->offer();
  caller.drain();
  for (member = caller.neighbour; member != &caller; member = member->neighbour) {
    member->finish();
    if (member->status != 0) caller.status = member->status;
  }
  return caller.status;
}

}  // namespace ferrule::runtime
