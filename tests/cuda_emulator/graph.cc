#include "graph.h"

#include <algorithm>
#include <queue>
#include <set>

#include "fault.h"

namespace emulator {

const Graph::Node* Graph::add(Work work, std::span<const Node* const> dependencies) {
  std::set<const Node*> distinct(dependencies.begin(), dependencies.end());
  std::vector<Node*> earlier;
  for (Node& node : nodes_) {
    if (distinct.contains(&node)) earlier.push_back(&node);
  }
  if (earlier.size() != dependencies.size())
    fail(Status::InvalidValue, "a dependency is repeated, or is not a node of this graph");
  for (Node* node : earlier) node->successors.push_back(nodes_.size());
  return &nodes_.emplace_back(Node{std::move(work), {}, earlier.size()});
}

std::vector<Work> Graph::schedule() const {
  std::vector<size_t> waiting_for;
  std::priority_queue<size_t> ready;
  for (const Node& node : nodes_) {
    if (node.dependencies == 0) ready.push(waiting_for.size());
    waiting_for.push_back(node.dependencies);
  }
  std::vector<Work> order;
  while (!ready.empty()) {
    const Node& node = nodes_[ready.top()];
    ready.pop();
    order.push_back(node.work);
    for (size_t successor : node.successors) {
      if (--waiting_for[successor] == 0) ready.push(successor);
    }
  }
  return order;
}

}  // namespace emulator
