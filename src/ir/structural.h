#pragma once

#include "ir/expr.h"

namespace ferrule::ir {

/// Bytes that are equal for two nodes exactly when they have the same structure and sharing, whatever
/// their variables and sizes are called. Large constants enter as checksums. With `labelled`, names and
/// origins count too. The bytes do not depend on addresses, so they can key a cache on disk.
std::string fingerprint(const Ref& root, bool labelled = false);

enum class FreeVariables : uint8_t {
  Pair,           ///< Those of one side may stand for those of the other, one to one.
  MustBeTheSame,  ///< Alpha-equivalence.
};

bool structural_equal(const Ref& a, const Ref& b, FreeVariables free = FreeVariables::Pair);

/// Equal for nodes that are structurally equal in either way, and the same in every process.
uint64_t structural_hash(const Ref& root);

/// The symbolic sizes that `root` mentions, in the order in which `fingerprint` numbers them.
Dims size_vars(const Ref& root);

}  // namespace ferrule::ir
