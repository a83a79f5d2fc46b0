#pragma once

#include "import/node.h"

namespace ferrule::import::onnx {

/// Decision trees as a model describes them.
struct Trees {
  /// As ONNX numbers them.
  enum Test : uint8_t { AtMost, Below, AtLeast, Above, Equal, Unequal, Member, IsLeaf };

  struct Node {
    Test test = IsLeaf;
    int64_t feature = 0;
    std::vector<double> bounds;  ///< One, or the members.
    int64_t if_true = 0, if_false = 0;
    bool nan_is_true = false;
    std::vector<std::pair<int64_t, double>> weights;  ///< Of a leaf, each after its target.
  };

  std::vector<Node> nodes;
  Ints roots;
  int64_t targets = 1;
  std::string combine = "add";
};

/// The combined weights for each row of the floats `x`. A target that no leaf names gets 0.
Value write_forest(const SourceNode& n, const Trees& trees, const Value& x);

}  // namespace ferrule::import::onnx
