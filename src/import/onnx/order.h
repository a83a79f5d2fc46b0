#pragma once

#include <functional>

#include "import/onnx/proto.h"

namespace ferrule::import::onnx {

/// `node "conv1" (Conv)`
std::string describe(const NodeProto& node);

/// The subgraphs in a node's attributes, which lie `depth` levels down. Too deep is an error.
std::vector<GraphProto> subgraphs_of(const NodeProto& node, int depth);

/// The nodes that `outputs` depend on, each after those it reads from, and otherwise in the file's order.
/// Throws on a cycle, on a name with two definitions, and on one that neither a node nor `is_given` knows.
std::vector<const NodeProto*> needed_nodes(const GraphProto& graph, const Names& outputs,
                                           const std::function<bool(std::string_view)>& is_given);

}  // namespace ferrule::import::onnx
