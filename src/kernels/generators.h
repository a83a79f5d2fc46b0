#pragma once

// The table of kernel generators. A fused group goes to the first row that takes it, and the tests walk the
// table to see that each row has met each kind of operand that it accepts.

#include "kernels/group.h"
#include "target/target.h"

namespace ferrule::kernels {

/// A dtype's name, or for small integers that a dot product takes several at a time, one such as `u8x4`.
using OperandKinds = std::vector<std::string>;

struct Generator {
  const char* name;
  bool on_gpu;
  OperandKinds accepts;
  bool (*takes)(const Group& group, const Target& target);
  void (*write)(loop::Builder& b, const Group& group, const Target& target);
};

const std::vector<Generator>& all_generators();
const Generator& generator_for(const Group& group, const Target& target);

/// Those of the group's contractions and opaque operators, or if it has none, that of its result.
OperandKinds operand_kinds(const Group& group);

}  // namespace ferrule::kernels
