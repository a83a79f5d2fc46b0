#pragma once

#include <deque>
#include <functional>
#include <span>
#include <vector>

namespace emulator {

using Work = std::function<void()>;

class Graph {
 public:
  struct Node {
    Work work;
    std::vector<size_t> successors;
    size_t dependencies;
  };

  /// The node stays at this address for as long as the graph lives.
  const Node* add(Work work, std::span<const Node* const> dependencies);

  /// Puts the work in the order that best shows up a missing edge: of the nodes that are ready, the one that
  /// was added last goes first.
  std::vector<Work> schedule() const;

 private:
  std::deque<Node> nodes_;
};

}  // namespace emulator
