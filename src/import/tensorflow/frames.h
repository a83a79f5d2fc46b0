#pragma once

#include "import/tensorflow/graph.h"

namespace ferrule::import::tensorflow {

/// Rebuilds the control flow of TensorFlow 1 among the nodes of one graph or function, which start out in
/// `scope`. Switch and Merge become choices, and each frame, from Enter to Exit, becomes a loop.
void rebuild_frames(Graph& graph, const std::vector<Vertex*>& body, Scope* scope);

}  // namespace ferrule::import::tensorflow
