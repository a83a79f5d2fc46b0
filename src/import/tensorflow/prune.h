#pragma once

#include <set>

#include "import/tensorflow/graph.h"

namespace ferrule::import::tensorflow {

/// What is wanted of one vertex.
struct Usage {
  std::set<int64_t> ports;
  bool runs = false;  ///< If not, it only lies on the way to some effect.
  Edges needs;        ///< For a choice or a loop, these lead into its blocks too.
};

/// The part of a graph that some outputs need, down to single results of branches and variables of loops.
struct Selection {
  std::unordered_map<Vertex*, Usage> usage;
  std::set<Edge> fed;  ///< The given tensors that are needed.

  bool needs(const Edge& edge) const;
  /// In the order of the file: all that the outputs wait for, and those among them that run.
  std::vector<Vertex*> reached() const;
  std::vector<Vertex*> running() const;
};

/// Stops at the `given` tensors. The `effects` run too, though no output needs their values.
Selection prune(const Edges& outputs, const std::set<Edge>& given = {},
                const std::vector<Vertex*>& effects = {});

}  // namespace ferrule::import::tensorflow
