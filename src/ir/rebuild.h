#pragma once

// Changes to nodes of any kind, nested and shared as users build them. Nothing here recurses.

#include <functional>
#include <unordered_map>

#include "ir/expr.h"

namespace ferrule::ir {

/// Nodes that stand for others. None may lead back to itself.
using Aliases = std::unordered_map<Ref, Ref>;

/// The distinct nodes under `root`, each after its children. An alias has only the node that it stands for.
std::vector<Ref> post_order(const Ref& root, const Aliases& aliases = {});

/// `change` is given each node in that order, as it was and with its children changed. Sharing is kept, and
/// so is a node in which nothing changes.
Ref rebuild(const Ref& root, const std::function<Ref(const Ref& old, const Ref& node)>& change,
            const Aliases& aliases = {});

}  // namespace ferrule::ir
