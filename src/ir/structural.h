#pragma once

#include "ir/expr.h"

namespace ferrule::ir {

/// Bytes that are equal for two nodes exactly when they have the same structure and sharing, whatever
/// their variables and sizes are called. Large constants enter as checksums. With `labelled`, names and
/// origins count too. The bytes do not depend on addresses, so they can key a cache on disk.
std::string fingerprint(const Ref& root, bool labelled = false);

inline bool structural_equal(const Ref& a, const Ref& b) { return fingerprint(a) == fingerprint(b); }

/// The symbolic sizes that `root` mentions, in the order in which `fingerprint` meets them.
Dims size_vars(const Ref& root);

}  // namespace ferrule::ir
