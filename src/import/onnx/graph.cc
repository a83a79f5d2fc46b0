#include "import/onnx/graph.h"

#include <unordered_map>

#include "import/control.h"
#include "import/onnx/order.h"
#include "support/stack.h"

namespace ferrule::import::onnx {

/// A fork doubles what is left of a graph, and so is charged for those nodes.
constexpr int64_t fork_budget = 4096, least_fork_cost = 128;

/// The names of one graph. A subgraph also sees those around it, and a function does not.
class GraphWriter::Scope {
 public:
  /// What holds throughout the main graph, or one call of a function.
  struct Frame {
    Opsets opsets;
    std::vector<AttributeProto> arguments;
  };

  Scope(const GraphProto& graph, const Frame& frame, Scope* outer)
      : graph(graph), frame(frame), outer_(outer) {
    if (graph.has_sparse_initializers)
      throw Error(ErrorKind::Unsupported, "sparse initializers are not supported");
    for (const TensorProto& tensor : graph.initializers) {
      if (!initializers_.emplace(tensor.name, &tensor).second)
        throw Error(ErrorKind::Format, "initializer {} is defined twice", quote(tensor.name));
    }
  }

  void define(std::string_view name, Item item) { items_[name] = std::move(item); }

  void define_outputs(const NodeProto& node, const Items& results) {
    for (size_t i = 0; i < std::min(results.size(), node.outputs.size()); ++i) {
      if (!node.outputs[i].empty() && results[i]) define(node.outputs[i], results[i]);
    }
  }

  bool is_defined(std::string_view name) const {
    return items_.contains(name) || initializers_.contains(name) ||
           (outer_ != nullptr && outer_->is_defined(name));
  }

  Item lookup(std::string_view name, TensorReader& tensors) {
    if (name.empty()) return {};
    if (auto item = items_.find(name); item != items_.end()) return item->second;
    if (auto initializer = initializers_.find(name); initializer != initializers_.end()) {
      try {
        return items_[name] = tensors.read(*initializer->second);
      } catch (const Error& cause) {
        throw cause.within("initializer " + quote(name));
      }
    }
    if (outer_ != nullptr) return outer_->lookup(name, tensors);
    throw Error(ErrorKind::Unsupported, "tensor {} is an optional output that Ferrule does not compute",
                quote(name));
  }

  /// With the call's attributes in the places of references to them.
  NodeProto resolve(NodeProto node) const {
    for (const AttributeProto& attribute : std::exchange(node.attributes, {})) {
      auto argument = std::ranges::find(frame.arguments, attribute.reference, &AttributeProto::name);
      if (attribute.reference.empty()) {
        node.attributes.push_back(attribute);
      } else if (argument != frame.arguments.end()) {
        node.attributes.emplace_back(*argument).name = attribute.name;
      }
    }
    return node;
  }

  const GraphProto& graph;
  const Frame& frame;

 private:
  Scope* outer_;
  std::unordered_map<std::string_view, Item> items_;
  std::unordered_map<std::string_view, const TensorProto*> initializers_;  ///< Read when first used.
};

GraphWriter::GraphWriter(const Source& source, const Catalog& catalog, ir::Builder& builder, Ports& ports,
                         TensorReader& tensors)
    : file_(source.path.empty() ? "" : source.name()),
      catalog_(catalog),
      builder_(builder),
      ports_(ports),
      tensors_(tensors),
      budget_for_forks_(ports.may_branch() ? fork_budget : 0) {}

Items GraphWriter::write(const GraphProto& graph, const Opsets& opsets, const Items& inputs) {
  Scope::Frame frame{opsets};
  Scope scope(graph, frame, nullptr);
  return write(scope, inputs);
}

Items GraphWriter::write(Scope& scope, const Items& inputs) {
  require_stack();
  const GraphProto& graph = scope.graph;
  if (inputs.size() != graph.inputs.size())
    throw Error(ErrorKind::Format, "its body takes {} inputs, but is given {}", graph.inputs.size(),
                inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) scope.define(graph.inputs[i].name, inputs[i]);
  Origin outer = builder_.origin();
  auto is_given = [&](std::string_view name) { return scope.is_defined(name); };
  Items results = write(scope, needed_nodes(graph, names_of(graph.outputs), is_given));
  builder_.set_origin(outer);
  return results;
}

Items GraphWriter::write(Scope& scope, Nodes nodes) {
  for (; !nodes.empty(); nodes = nodes.subspan(1)) {
    try {
      write(scope, scope.resolve(*nodes[0]));
    } catch (const Fork& fork) {
      if (std::optional<Items> outputs = write_fork(scope, nodes, fork)) return *outputs;
      scope.define_outputs(*nodes[0], settle(*nodes[0], fork));
    }
  }
  return map(names_of(scope.graph.outputs),
             [&](std::string_view name) { return scope.lookup(name, tensors_); });
}

std::optional<Items> GraphWriter::write_fork(Scope& scope, Nodes nodes, const Fork& fork) {
  budget_for_forks_ -= std::max(std::ssize(nodes), least_fork_cost);
  if (budget_for_forks_ < 0) return std::nullopt;
  auto then_rest = [&](const Subgraph& branch) {
    return [&] {
      scope.define_outputs(*nodes[0], branch.call({}));
      return write(scope, nodes.subspan(1));
    };
  };
  try {
    return write_choice(fork.condition, then_rest(fork.if_true), then_rest(fork.if_false));
  } catch (const Error&) {
    budget_for_forks_ = 0;
    return std::nullopt;
  }
}

Items GraphWriter::settle(const NodeProto& proto, const Fork& fork) try {
  Surroundings around{builder_, tensors_, ports_};
  return (Node(proto, {}, 1, around).integers(fork.condition, "condition")[0] != 0 ? fork.if_true
                                                                                   : fork.if_false)
      .call({});
} catch (Error& error) {
  throw error.note(fork.conflict).at({file_, describe(proto)});
}

void GraphWriter::write(Scope& scope, const NodeProto& proto) {
  Origin origin(file_, describe(proto));
  try {
    builder_.set_origin(origin);
    Surroundings around{builder_, tensors_, ports_,
                        [&](std::string_view encoded) { return open_subgraph(scope, encoded); }};
    Node node(proto, map(proto.inputs, [&](std::string_view name) { return scope.lookup(name, tensors_); }),
              version_of(proto.domain, scope.frame.opsets), around);
    Meaning meaning = catalog_.meaning_of(proto, scope.frame.opsets);
    Items results = std::visit(
        Overloaded{
            [&](std::monostate) -> Items { throw node.unsupported("this operator"); },
            [&](const Converter* converter) { return converter->convert(node); },
            [&](const FunctionProto* function) { return call_function(*function, proto, node.items()); },
            [&](const ir::OpDef* op) { return items_of(convert_by_stand_in(node, *op, node.inputs())); },
        },
        meaning);
    if (!std::holds_alternative<const FunctionProto*>(meaning)) node.require_all_read();
    scope.define_outputs(proto, results);
  } catch (Error& error) {
    throw error.at(origin);
  }
}

Items GraphWriter::call_function(const FunctionProto& function, const NodeProto& call, Items inputs) {
  Scope::Frame frame{catalog_.opsets_in(function), concat(call.attributes, function.defaults)};
  Scope scope(function.body, frame, nullptr);
  inputs.resize(std::max(inputs.size(), function.body.inputs.size()));
  return write(scope, inputs);
}

Subgraph GraphWriter::open_subgraph(Scope& outer, std::string_view encoded) {
  auto graph = std::make_shared<GraphProto>(decode_graph(encoded));
  return {graph->inputs, std::ssize(graph->outputs), [this, graph, &outer](const Items& inputs) {
            Scope scope(*graph, outer.frame, &outer);
            return write(scope, inputs);
          }};
}

}  // namespace ferrule::import::onnx
