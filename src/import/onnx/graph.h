#pragma once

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
  void write(Scope& scope, const NodeProto& proto);
  Items call_function(const FunctionProto& function, const NodeProto& call, Items inputs);
  Subgraph open_subgraph(Scope& outer, std::string_view encoded);

  std::string file_;
  const Catalog& catalog_;
  ir::Builder& builder_;
  Ports& ports_;
  TensorReader& tensors_;
};

}  // namespace ferrule::import::onnx
