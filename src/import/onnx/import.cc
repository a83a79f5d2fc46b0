#include "import/onnx/import.h"

#include <protozero/exception.hpp>
#include <set>
#include <unordered_set>

#include "import/onnx/converters.h"
#include "import/onnx/graph.h"
#include "import/onnx/order.h"

namespace ferrule::import::onnx {
namespace {

void choose_outputs(GraphProto& graph, const std::vector<std::string>& names) {
  if (names.empty()) return;
  graph.outputs = map(names, [&](std::string_view name) {
    auto declared = std::ranges::find(graph.outputs, name, &ValueInfoProto::name);
    return declared != graph.outputs.end() ? *declared : ValueInfoProto{name};
  });
}

void feed_initializers(GraphProto& graph, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (contains(names_of(graph.inputs), name)) continue;
    auto input = std::ranges::find(graph.initialized_inputs, name, &ValueInfoProto::name);
    if (input == graph.initialized_inputs.end())
      throw Error(ErrorKind::Value, "the model has no input named {}", quote(name));
    graph.inputs.push_back(*input);
    std::erase_if(graph.initializers, [&](const TensorProto& tensor) { return tensor.name == name; });
  }
}

/// Finds the faults that need no input to show, so that they are reported when compiling and not at a call.
void check_graph(const GraphProto& graph, const Catalog& catalog) {
  if (graph.outputs.empty()) throw Error(ErrorKind::Format, "the graph has no outputs");
  if (graph.has_sparse_initializers)
    throw Error(ErrorKind::Unsupported, "sparse initializers are not supported");
  std::unordered_set<std::string_view> given;
  for (const ValueInfoProto& input : graph.inputs) {
    if (!given.insert(input.name).second)
      throw Error(ErrorKind::Format, "input {} is declared twice", quote(input.name));
  }
  for (const TensorProto& tensor : graph.initializers) given.insert(tensor.name);
  catalog.require_meanings(needed_nodes(graph, names_of(graph.outputs),
                                        [&](std::string_view name) { return given.contains(name); }));
}

Imported import_graph(const Source& source, const ModelProto& model, GraphProto graph,
                      const ImportOptions& options, const ir::Evaluator& evaluate) try {
  if (int64_t opset = version_of("", model.opsets); opset < 1 || opset > newest_opset) {
    throw Error(ErrorKind::Unsupported, "the model has opset {}, and Ferrule reads up to {}", opset,
                newest_opset)
        .hint("onnx.version_converter changes a model's opset");
  }
  choose_outputs(graph, options.outputs);
  feed_initializers(graph, options.inputs);
  Catalog catalog(model);
  check_graph(graph, catalog);
  ir::Builder builder(evaluate);
  Ports ports(builder, graph.inputs, graph.outputs, options);
  TensorReader tensors(source, builder, ports.vocabulary());
  try {
    return ports.finish(
        GraphWriter(source, catalog, builder, ports, tensors).write(graph, model.opsets, ports.inputs()));
  } catch (const InputDependence& dependence) {
    Imported unsettled = ports.needing(dependence);
    unsettled.external_data = tensors.read_all_files(model);
    return unsettled;
  }
} catch (Error& error) {
  throw error.at({source.path.empty() ? "" : source.name(), ""});
}

}  // namespace

Imported import_onnx(const Source& source, const ImportOptions& options, const ir::Evaluator& evaluate) {
  auto malformed = [&](std::string_view how) {
    return Error(ErrorKind::Format, "{} is truncated, damaged or not an ONNX model: {}", source.name(), how);
  };
  try {
    ModelProto model = decode_model(source.content.view);
    if (!model.graph) throw malformed("it holds no graph");
    GraphProto graph = decode_graph(*model.graph);
    bool is_standard =
        std::ranges::any_of(graph.nodes, [](const NodeProto& node) { return node.domain.empty(); });
    if (!model.opsets.contains("") && (is_standard || graph.nodes.empty()))
      throw malformed("it names no opset");
    Imported program = import_graph(source, model, std::move(graph), options, evaluate);
    program.ports.metadata = std::move(model.metadata);
    return program;
  } catch (const protozero::end_of_buffer_exception&) {
    throw malformed("it ends in the middle of a field");
  } catch (const protozero::exception&) {
    throw malformed("its fields are not those of ONNX");
  }
}

std::optional<std::pair<ModelProto, GraphProto>> outline_of(std::string_view content) try {
  ModelProto model = decode_model(content);
  if (!model.graph) return std::nullopt;
  return std::pair(model, decode_graph(*model.graph));
} catch (const protozero::exception&) {
  return std::nullopt;
}

std::pair<std::string, runtime::Tensor> read_tensor(const Source& file) try {
  TensorProto proto = decode_tensor(file.content.view);
  ir::Builder builder;
  Vocabulary words;
  Item tensor = TensorReader(file, builder, words).read(proto);
  return {std::string(proto.name), tensor.tensor().atom().get<ir::Constant>().value};
} catch (const protozero::exception&) {
  throw Error(ErrorKind::Format, "{} is truncated, damaged or not an ONNX tensor", file.name());
} catch (const Error& error) {
  throw error.within(file.name());
}

std::vector<std::string> supported_operators() {
  std::set<std::string> names;
  for (const auto* table : {&all_converters(), &old_converters()}) {
    for (const auto& entry : *table) names.emplace(entry.first);
  }
  return {names.begin(), names.end()};
}

}  // namespace ferrule::import::onnx
