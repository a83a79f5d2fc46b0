#pragma once

// What each built-in operator means, in words for users. docs/operators.md and the docstrings of
// `ferrule.ops` are made from this and from the attributes in the registry.

#include <vector>

namespace ferrule::ops {

/// Operators that have the same operands and attributes.
struct Described {
  const char* names;  ///< With spaces between them.
  const char* operands;
  const char* meaning;
};

struct Chapter {
  const char* title;
  std::vector<Described> entries;
};

std::vector<Chapter> reference();

}  // namespace ferrule::ops
