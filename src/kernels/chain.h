#pragma once

// Some generators take small pieces through several contractions, so that the tensors between them never
// exist. This is what fusion shows such a generator, for it to say which operators it would take.

#include <functional>

#include "ir/op.h"

namespace ferrule::kernels {

/// An operator call in a function that is being fused.
struct Link {
  size_t number;
  const ir::OpCall* call;
  ir::TensorInfo result;

  ir::TensorInfo operand(size_t i) const { return info_of(call->args[i]); }
};

/// From a contraction to a later one, which is the kernel's anchor.
struct Chain {
  std::vector<Link> links;
  bool rereads_operand = false;  ///< The first link's operand is read several times over.
};

/// Whether a link may lie between two contractions. It is told whether all before it flows into it alone.
using Admits = std::function<bool(const Link&, bool is_only_way)>;

/// The links through which alone `first` flows into the first operand of the next contraction, both of those
/// included. None if `admits` refuses one between them.
using FollowChain = std::function<std::vector<Link>(const Link& first, const Admits& admits)>;

}  // namespace ferrule::kernels
