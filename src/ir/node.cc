#include "ir/node.h"

#include <array>

#include "support/interrupt.h"

namespace ferrule::ir {

std::string to_string(NodeKind kind) {
#define FERRULE_NAME(name) #name,
  constexpr std::array names = {FERRULE_IR_NODES(FERRULE_NAME)};
#undef FERRULE_NAME
  return names[static_cast<size_t>(kind)];
}

const Dim& any_size() {
  static const Dim any = arith::size_var("?");
  return any;
}

Ref::Ref(const Node* node)
    : node_(node, [](const Node* dead) {
        // A node released while another is being destroyed waits its turn, which bounds the stack.
        thread_local std::vector<const Node*>* waiting = nullptr;
        if (waiting != nullptr) return waiting->push_back(dead);
        std::vector<const Node*> queue = {dead};
        waiting = &queue;
        while (!queue.empty()) {
          const Node* next = queue.back();
          queue.pop_back();
          delete next;
        }
        waiting = nullptr;
      }) {
  allow_interrupt();
}

}  // namespace ferrule::ir
