#pragma once

#include <span>

#include "import/onnx/catalog.h"

namespace ferrule::import::onnx {

/// Writes the nodes of a graph, with those of its subgraphs and functions in place.
class GraphWriter {
 public:
  GraphWriter(const Source& source, const Catalog& catalog, ir::Builder& builder, Ports& ports,
              TensorReader& tensors);

  Items write(const GraphProto& graph, const Opsets& opsets, const Items& inputs);

 private:
  class Scope;

  Items write(Scope& scope, const Items& inputs);
  using Nodes = std::span<const NodeProto* const>;
  /// Gives the graph's outputs.
  Items write(Scope& scope, Nodes nodes);
  void write(Scope& scope, const NodeProto& proto);
  /// Writes the nodes after the first once for each of its branches. Nothing if that fails or grows too
  /// large.
  std::optional<Items> write_fork(Scope& scope, Nodes nodes, const Fork& fork);
  /// The results of the branch that this program is specialised to.
  Items settle(const NodeProto& proto, const Fork& fork);
  Items call_function(const FunctionProto& function, const NodeProto& call, Items inputs);
  Subgraph open_subgraph(Scope& outer, std::string_view encoded);

  std::string file_;
  const Catalog& catalog_;
  ir::Builder& builder_;
  Ports& ports_;
  TensorReader& tensors_;
  int64_t budget_for_forks_;
};

}  // namespace ferrule::import::onnx
