#pragma once

#include "import/tensorflow/checkpoint.h"
#include "import/tensorflow/graph.h"

namespace ferrule::import::tensorflow {

/// The saved values of a graph's variables. In both versions of TensorFlow, the graph's own restore operation
/// shows which tensor of the checkpoint each one takes.
class Variables {
 public:
  /// With an empty `prefix` there are no values.
  Variables(Graph& graph, std::string_view restore_op, std::filesystem::path prefix);

  /// Throws if the variable has no saved value.
  runtime::Tensor read(const NodeDef& variable);

 private:
  void follow_copies(Graph& graph);

  std::filesystem::path prefix_;
  std::optional<Checkpoint> checkpoint_;
  std::map<const NodeDef*, std::string_view> keys_;
};

}  // namespace ferrule::import::tensorflow
