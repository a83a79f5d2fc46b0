#include "import/onnx/import.h"

#include <protozero/exception.hpp>
#include <ranges>
#include <unordered_map>

#include "import/onnx/node.h"
#include "import/onnx/order.h"

namespace ferrule::import::onnx {
namespace {

const std::map<std::string_view, Converter>& converters() {
  static const auto table = [] {
    std::map<std::string_view, Converter> all;
    for (auto family : {elementwise_converters, shape_converters, indexing_converters, reduction_converters,
                        linear_converters, window_converters, resize_converters, norm_converters,
                        attention_converters, structure_converters}) {
      for (const Converter& converter : family())
        FERRULE_ASSERT(all.emplace(converter.name, converter).second);
    }
    return all;
  }();
  return table;
}

Names output_names(const GraphProto& graph) {
  return map(graph.outputs, [](const ValueInfoProto& output) { return output.name; });
}

class GraphImporter {
 public:
  GraphImporter(const Source& source, int64_t opset)
      : file_(source.path.empty() ? "" : source.name()),
        tensors_(source),
        around_{builder_, tensors_, opset,
                [this](std::string_view encoded) { return import_subgraph(decode_graph(encoded)); }} {}

  ir::Function import_main(const GraphProto& graph, const ImportOptions& options) {
    Names outputs =
        options.outputs.empty() ? output_names(graph) : Names(options.outputs.begin(), options.outputs.end());
    if (outputs.empty()) throw Error(ErrorKind::Format, "the graph has no outputs");
    open_scope(graph);
    // An input that has an initializer is a weight.
    std::vector<ValueInfoProto> inputs = graph.inputs;
    std::erase_if(inputs, [&](const ValueInfoProto& input) { return is_defined(input.name); });
    for (const ValueInfoProto& input : inputs) {
      if (!scopes_.back().items.emplace(input.name, Item()).second)
        throw Error(ErrorKind::Format, "input {} is declared twice", quote(input.name));
    }
    std::vector<const NodeProto*> nodes = nodes_for(graph, outputs);
    refuse_unsupported(nodes);

    ir::Exprs params = declare_inputs(
        map(inputs, [this](const ValueInfoProto& input) { return input_spec(input); }), options.shapes);
    for (size_t i = 0; i < inputs.size(); ++i)
      scopes_.back().items[inputs[i].name] = Value(builder_, params[i]);
    for (const NodeProto* node : nodes) convert(*node);
    ir::Exprs results = map(outputs, [&](std::string_view name) {
      if (Value tensor = lookup(name).tensor) return tensor.atom();
      throw Error(ErrorKind::Unsupported, "output {} is a sequence, and only tensors can be outputs",
                  quote(name));
    });
    return builder_.finish(params, results, {outputs.begin(), outputs.end()});
  }

 private:
  struct Scope {
    std::unordered_map<std::string_view, Item> items;
    std::unordered_map<std::string_view, const TensorProto*> initializers;  ///< Read when first used.
  };

  void open_scope(const GraphProto& graph) {
    if (graph.has_sparse_initializers)
      throw Error(ErrorKind::Unsupported, "sparse initializers are not supported");
    Scope& scope = scopes_.emplace_back();
    for (const TensorProto& tensor : graph.initializers) {
      if (!scope.initializers.emplace(tensor.name, &tensor).second)
        throw Error(ErrorKind::Format, "initializer {} is defined twice", quote(tensor.name));
    }
  }

  bool is_defined(std::string_view name) const {
    return std::ranges::any_of(scopes_, [&](const Scope& scope) {
      return scope.items.contains(name) || scope.initializers.contains(name);
    });
  }

  std::vector<const NodeProto*> nodes_for(const GraphProto& graph, const Names& outputs) const {
    return needed_nodes(graph, outputs, [this](std::string_view name) { return is_defined(name); });
  }

  Item lookup(std::string_view name) {
    if (name.empty()) return {};
    for (Scope& scope : std::views::reverse(scopes_)) {
      if (auto item = scope.items.find(name); item != scope.items.end()) return item->second;
      if (!scope.initializers.contains(name)) continue;
      try {
        return scope.items[name] =
                   Value(builder_, ir::make_constant(tensors_.read(*scope.initializers[name])));
      } catch (const Error& cause) {
        throw Error(cause.kind(), "initializer {}: {}", quote(name), cause.what());
      }
    }
    throw Error(ErrorKind::Unsupported, "tensor {} is an optional output that Ferrule does not compute",
                quote(name));
  }

  InputSpec input_spec(const ValueInfoProto& input) const {
    try {
      if (!input.is_tensor) throw Error(ErrorKind::Unsupported, "only tensors can be inputs");
      return {std::string(input.name), dtype_of(input.element_type), input.shape};
    } catch (Error& error) {
      throw error.at({file_, "input " + quote(input.name)});
    }
  }

  const Converter* converter_for(const NodeProto& node) const {
    auto found = converters().find(node.op_type);
    return is_standard_domain(node.domain) && found != converters().end() &&
                   found->second.first_opset <= around_.opset
               ? &found->second
               : nullptr;
  }

  static std::string qualified_name(const NodeProto& node) {
    return is_standard_domain(node.domain) ? std::string(node.op_type)
                                           : fmt::format("{}.{}", node.domain, node.op_type);
  }

  Items apply_converter(const NodeProto& proto, Node& node) const {
    if (const Converter* converter = converter_for(proto)) return converter->convert(node);
    const ir::OpDef* stand_in = ir::find_stand_in(qualified_name(proto));
    if (stand_in == nullptr) throw node.unsupported("this operator");
    Values results = convert_by_stand_in(node, *stand_in, node.inputs());
    return {results.begin(), results.end()};
  }

  void find_unsupported(const NodeProto& node, int depth, MissingOperators& found) const {
    if (converter_for(node) == nullptr && ir::find_stand_in(qualified_name(node)) == nullptr) {
      std::string name = quote(qualified_name(node));
      if (is_standard_domain(node.domain) && converters().contains(node.op_type))
        name += fmt::format(" at opset {}", around_.opset);
      found.add(name, describe(node));
    }
    for (const GraphProto& graph : subgraphs_of(node, depth + 1)) {
      for (const NodeProto& inner : graph.nodes) find_unsupported(inner, depth + 1, found);
    }
  }

  void refuse_unsupported(const std::vector<const NodeProto*>& nodes) const {
    MissingOperators found;
    for (const NodeProto* node : nodes) find_unsupported(*node, 0, found);
    if (!found.empty()) throw found.error();
  }

  void convert(const NodeProto& proto) {
    Origin origin(file_, describe(proto));
    try {
      builder_.set_origin(origin);
      Node node(proto, map(proto.inputs, [this](std::string_view name) { return lookup(name); }), around_);
      Items results = apply_converter(proto, node);
      node.require_all_read();
      for (size_t i = 0; i < std::min(results.size(), proto.outputs.size()); ++i) {
        if (node.wants_output(i) && (results[i].tensor || results[i].sequence))
          scopes_.back().items[proto.outputs[i]] = results[i];
      }
    } catch (Error& error) {
      throw error.at(origin);
    }
  }

  Items import_subgraph(const GraphProto& graph) {
    open_scope(graph);
    for (const NodeProto* node : nodes_for(graph, output_names(graph))) convert(*node);
    Items results = map(output_names(graph), [this](std::string_view name) { return lookup(name); });
    scopes_.pop_back();
    return results;
  }

  std::string file_;
  ir::Builder builder_;
  TensorReader tensors_;
  Surroundings around_;
  std::vector<Scope> scopes_;
};

}  // namespace

ir::Module import_onnx(const Source& source, const ImportOptions& options) {
  auto malformed = [&](std::string_view how) {
    return Error(ErrorKind::Format, "{} is truncated, damaged or not an ONNX model: {}", source.name(), how);
  };
  try {
    ModelProto model = decode_model(source.content.view);
    if (!model.graph) throw malformed("it holds no graph");
    GraphProto graph = decode_graph(*model.graph);
    bool is_standard = std::ranges::any_of(
        graph.nodes, [](const NodeProto& node) { return is_standard_domain(node.domain); });
    if (!model.opset && (is_standard || graph.nodes.empty())) throw malformed("it names no opset");
    int64_t opset = model.opset.value_or(newest_opset);
    try {
      if (opset < oldest_opset || opset > newest_opset) {
        throw Error(ErrorKind::Unsupported, "the model has opset {}, and Ferrule reads {} to {}", opset,
                    oldest_opset, newest_opset)
            .hint("onnx.version_converter changes a model's opset");
      }
      return {{{"main", ir::Expr::make(GraphImporter(source, opset).import_main(graph, options))}}};
    } catch (Error& error) {
      throw error.at({source.path.empty() ? "" : source.name(), ""});
    }
  } catch (const protozero::end_of_buffer_exception&) {
    throw malformed("it ends in the middle of a field");
  } catch (const protozero::exception&) {
    throw malformed("its fields are not those of ONNX");
  }
}

std::vector<std::string> supported_operators() {
  return map(converters(), [](const auto& entry) { return std::string(entry.first); });
}

}  // namespace ferrule::import::onnx
