#pragma once

// Finds the tensors at which a model starts and ends.

#include "import/inputs.h"
#include "import/tensorflow/graph.h"

namespace ferrule::import::tensorflow {

struct Port {
  std::string name;
  Edge edge;
};
using Ports = std::vector<Port>;

/// The tensor that a user names, as `x`, `split:1` or `Identity:output:0`. A node in a function may go by its
/// own name, if no other among those that `outputs` need is as near the top. Throws if there is none.
Edge find_tensor(Graph& graph, std::string_view tensor, const Edges& outputs);

/// The outputs of a graph that declares none: what nothing reads, among the tensors that depend on an input.
Ports loose_ends(Graph& graph);

/// What the graph says of a tensor's type, without computing it. The dtype is unknown if nothing does.
InputSpec stated_type(Graph& graph, const Port& port);

}  // namespace ferrule::import::tensorflow
