#pragma once

#include <cstdint>
#include <memory>

namespace ferrule::runtime {

/// The working memory of one run, kept for the next. A large one goes back to the system once no run has
/// needed half of it for a while, even if there are no more runs.
class Arena {
 public:
  Arena() = default;
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  /// The contents do not last from one call to the next.
  char* reserve(int64_t bytes);
  /// Ends a run. What `reserve` gave may be gone after that.
  void rest();

 private:
  struct Shelf;

  void* block_ = nullptr;
  int64_t bytes_ = 0;
  int64_t most_wanted_ = 0;       ///< In this run.
  std::shared_ptr<Shelf> shelf_;  ///< Where a large block lies between runs.
};

}  // namespace ferrule::runtime
