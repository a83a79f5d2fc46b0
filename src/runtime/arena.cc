#include "runtime/arena.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>
#include <utility>

#include "runtime/memory.h"
#include "runtime/thread_pool.h"
#include "support/allocation.h"

namespace ferrule::runtime {
namespace {

/// The C library may keep a smaller block for itself anyway.
constexpr int64_t least_to_give_back = 32 << 20;
constexpr std::chrono::seconds patience{5};

}  // namespace

/// A thread watches it for as long as the block is worth keeping. There is no lock for a fork to catch.
struct Arena::Shelf {
  using Clock = std::chrono::steady_clock;

  std::atomic<void*> block = nullptr;
  std::atomic<Clock::time_point> kept_until;
  std::atomic<pid_t> watched_in = 0;  ///< A forked child needs a watcher of its own.

  void watch() {
    while (Clock::now() < kept_until.load()) std::this_thread::sleep_until(kept_until.load());
    watched_in = 0;
    std::free(block.exchange(nullptr));
  }
};

Arena::~Arena() {
  std::free(block_);
  if (shelf_) std::free(shelf_->block.exchange(nullptr));
}

char* Arena::reserve(int64_t bytes) {
  if (block_ == nullptr && shelf_) block_ = shelf_->block.exchange(nullptr);
  if (block_ == nullptr) bytes_ = 0;
  if (block_ == nullptr || bytes > bytes_) {
    // Some slack spares a loop whose tensors keep growing from coming here each time.
    bytes_ = std::max({bytes, bytes_ / 4 * 5, int64_t{1}});
    std::free(std::exchange(block_, nullptr));  // Never hold both blocks.
    block_ = allocate_aligned(bytes_, buffer_alignment);
  }
  most_wanted_ = std::max(most_wanted_, bytes);
  return static_cast<char*>(block_);
}

void Arena::rest() {
  bool was_needed = std::exchange(most_wanted_, 0) >= bytes_ / 2;
  if (block_ == nullptr || bytes_ < least_to_give_back) return;
  if (!shelf_) shelf_ = std::make_shared<Shelf>();
  if (was_needed) shelf_->kept_until = Shelf::Clock::now() + patience;
  if (shelf_->kept_until.load() < Shelf::Clock::now()) return std::free(std::exchange(block_, nullptr));
  shelf_->block = std::exchange(block_, nullptr);
  if (pid_t process = getpid(); shelf_->watched_in.exchange(process) != process)
    start_background_thread([shelf = shelf_] { shelf->watch(); });
}

}  // namespace ferrule::runtime
