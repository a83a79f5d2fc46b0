#pragma once

#include "import/tensorflow/node.h"
#include "import/tensorflow/prune.h"

namespace ferrule::import::tensorflow {

/// The values that come from outside the graph.
struct Feeds {
  std::map<Edge, Item> given;
  /// For a tensor that is computed unless it is given: the input, which has a first axis of size 0 or 1.
  std::map<Edge, Value> overrides;
};

/// A variable that the graph writes.
struct State {
  std::string name;
  ir::Expr param;  ///< An optional input that replaces its saved value.
  Value last;
};

struct Translation {
  Items outputs;
  std::vector<State> states;
};

/// Writes the selected part of a graph. Errors name `file` and the node.
Translation translate(const Selection& selection, const Edges& outputs, const Feeds& feeds,
                      ir::Builder& builder, const ReadWeight& weight, const std::string& file);

bool lacks_converter(const Vertex& vertex);
/// The error for the selected operators that have no converter, with the tensors at which to cut them off.
std::optional<Error> find_missing(const Selection& selection);

}  // namespace ferrule::import::tensorflow
