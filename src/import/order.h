#pragma once

#include <unordered_map>
#include <vector>

#include "support/error.h"

namespace ferrule::import {

/// `roots` and all that they depend on, each after its dependencies and otherwise in the order of the roots.
/// A cycle is an error, which names a node through `describe`. Nothing recurses.
template <class Node, class Dependencies>
std::vector<Node*> in_dependency_order(const std::vector<Node*>& roots, Dependencies dependencies_of) {
  std::vector<Node*> order;
  std::unordered_map<Node*, bool> finished;
  std::vector<std::pair<Node*, std::vector<Node*>>> path;
  auto enter = [&](Node* node) {
    auto [state, is_new] = finished.try_emplace(node, false);
    if (!is_new && !state->second)
      throw Error(ErrorKind::Format, "the graph has a cycle: {} depends on its own result", describe(*node));
    if (is_new) path.emplace_back(node, dependencies_of(*node));
  };
  for (Node* root : roots) {
    for (enter(root); !path.empty();) {
      auto& [node, waiting] = path.back();
      if (waiting.empty()) {
        finished[order.emplace_back(node)] = true;
        path.pop_back();
      } else {
        Node* next = waiting.back();
        waiting.pop_back();
        enter(next);
      }
    }
  }
  return order;
}

}  // namespace ferrule::import
