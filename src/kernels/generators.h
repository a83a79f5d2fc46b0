#pragma once

// The table of kernel generators. A fused group goes to the first row that takes it, and the tests walk the
// table to see that each row has met each kind of operand that it accepts.

#include "kernels/chain.h"
#include "kernels/group.h"
#include "target/target.h"

namespace ferrule::kernels {

/// A dtype's name, or for small numbers that a dot product takes several at a time, one such as `u8x4`. Bytes
/// that are added in 16 bits first are `pairs`, or as `SplitRows`, `split_pairs`.
using OperandKinds = std::vector<std::string>;

/// One of several kernels for a group, among which the sizes of each run choose.
struct Variant {
  std::string name;
  Expr serves;  ///< The condition on the sizes, if no earlier variant takes them.
  std::function<void(loop::Builder&)> write;
  bool is_for_hopper = false;  ///< Then other devices pass it over, so later ones must serve its sizes too.
};
using Variants = std::vector<Variant>;

struct Generator {
  const char* name;
  bool on_gpu;
  const char* anchor;  ///< The operator that it is for. Null for a row that serves many.
  OperandKinds accepts;
  void (*write)(loop::Builder& b, const Group& group, const Target& target);

  /// Anything more that it asks of a group.
  bool (*takes)(const Group& group, const Target& target) = nullptr;
  /// If set, it takes the contractions before its anchor too, and this finds them.
  Chain (*find_chain)(const Link& first, const FollowChain& follow, const Target& target) = nullptr;
  /// If not set, it inlines nothing.
  Inlining (*inlines)(const ir::OpCall& anchor, size_t operand, const Target& target) = nullptr;
  /// Whether it can store its result with the last axis moved forward, as in a channels-first image.
  bool turns_result = false;
  /// In place of `write`, on a GPU. The sizes that none of them serves are left to later rows.
  Variants (*variants)(const Group& group, const Target& target) = nullptr;
  /// Anything more that it asks of a layer, in order to take it whole.
  bool (*takes_layer)(const ir::OpCall& layer) = nullptr;
};

const std::vector<Generator>& all_generators();
/// The kernels for a group, each with its row. A run takes the first that serves its sizes and its device.
std::vector<std::pair<const Generator*, Variant>> variants_for(const Group& group, const Target& target);

/// Whether some generator takes this call of a layer as it is.
bool takes_whole(const ir::OpCall& layer, const Target& target);
/// The first chain from this contraction that some generator takes. It has no links if there is none.
Chain find_chain(const Link& first, const FollowChain& follow, const Target& target);
/// For an operand of a contraction or an opaque operator on a CPU.
Inlining inlining_of(const ir::OpCall& anchor, size_t operand, const Target& target);

bool can_turn_result(const ir::OpCall& contraction);

/// Those of the group's contractions and opaque operators, or if it has none, that of its result.
OperandKinds operand_kinds(const Group& group);

}  // namespace ferrule::kernels
