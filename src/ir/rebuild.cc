#include "ir/rebuild.h"

#include <unordered_set>

#include "ir/walk.h"

namespace ferrule::ir {
namespace {

template <class T>
void replace_children(T& value, const Aliases& replacements) {
  if constexpr (node_handle<T>) {
    if (value) value = T(replacements.at(value));
  } else if constexpr (requires { value.second; }) {
    replace_children(value.second, replacements);
  } else if constexpr (std::ranges::range<T> && !std::same_as<T, std::string>) {
    for (auto& item : value) replace_children(item, replacements);
  } else if constexpr (has_fields<T>) {
    for_each_field(value, [&](const char*, auto& field, auto...) { replace_children(field, replacements); });
  }
}

Ref with_children(const Ref& node, const Aliases& replacements) {
  bool changes = false;
  for_each_child(node, [&](const Ref& child, bool) { changes |= replacements.at(child) != child; });
  Ref result = node;
  if (!changes) return result;
  dispatch(node, [&](auto fields) {
    replace_children(fields, replacements);
    result = Ref::make(std::move(fields), node.origin());
  });
  return result;
}

}  // namespace

std::vector<Ref> post_order(const Ref& root, const Aliases& aliases) {
  std::vector<Ref> order;
  std::unordered_set<Ref> entered;
  std::vector<std::pair<Ref, bool>> pending;  // With whether its children are done.
  if (root) pending.emplace_back(root, false);
  while (!pending.empty()) {
    auto [node, is_done] = pending.back();
    pending.pop_back();
    if (is_done) order.push_back(node);
    if (!entered.insert(node).second) continue;
    pending.emplace_back(node, true);
    auto first = std::ssize(pending);
    if (auto alias = aliases.find(node); alias != aliases.end()) {
      pending.emplace_back(alias->second, false);
    } else {
      for_each_child(node, [&](const Ref& child, bool) { pending.emplace_back(child, false); });
    }
    std::reverse(pending.begin() + first, pending.end());
  }
  return order;
}

Ref rebuild(const Ref& root, const std::function<Ref(const Ref&, const Ref&)>& change,
            const Aliases& aliases) {
  Aliases done = {{Ref(), Ref()}};
  for (const Ref& node : post_order(root, aliases)) {
    auto alias = aliases.find(node);
    done.emplace(node,
                 alias != aliases.end() ? done.at(alias->second) : change(node, with_children(node, done)));
  }
  return done.at(root);
}

}  // namespace ferrule::ir
