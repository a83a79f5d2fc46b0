#include "import/tensorflow/ports.h"

#include <ranges>
#include <unordered_set>

#include "import/tensorflow/node.h"
#include "import/tensorflow/prune.h"

namespace ferrule::import::tensorflow {
namespace {

Vertex* find_inlined(Graph& graph, std::string_view node, const Edges& outputs) {
  std::string ending = "/" + std::string(node);
  Selection used = prune(outputs);
  auto distance = [&](Vertex* vertex) {
    return std::tuple(vertex->name != node, !used.usage.contains(vertex), vertex->scope->depth,
                      std::ranges::count(vertex->name, '/'));
  };
  std::vector<Vertex*> found;
  for (Vertex& vertex : graph.vertices()) {
    bool is_inlined = vertex.name != vertex.def->name && vertex.role != Role::Broken;
    if (is_inlined && (vertex.name == node || vertex.name.ends_with(ending))) found.push_back(&vertex);
  }
  std::ranges::stable_sort(found, {}, distance);
  if (found.size() > 1 && distance(found[0]) == distance(found[1]) && found[0]->name != found[1]->name) {
    throw Error(ErrorKind::Value, "{} could mean {} or {}", quote(node), quote(found[0]->name),
                quote(found[1]->name));
  }
  return found.empty() ? nullptr : found[0];
}

int64_t output_count(const Vertex& vertex) {
  const NodeDef& def = *vertex.def;
  if (def.op == "Merge" || def.op.starts_with("FusedBatchNorm")) return 1;  // The others are by-products.
  if (vertex.role == Role::Forward || vertex.role == Role::Loop) return std::ssize(vertex.inputs);
  if (vertex.role == Role::Choice) return std::ssize(vertex.blocks[0].results);
  for (const char* name : {"num_split", "num", "num_partitions"}) {
    if (std::optional<AttrValue> count = def.attr(name, AttrValue::Int); count && !count->is_list)
      return std::min<int64_t>(count->integers[0], 1 << 16);
  }
  const Converter* converter = find_converter(def.op);
  return converter != nullptr ? std::max<int64_t>(std::ssize(converter->outputs), 1) : 1;
}

bool gives_result(const Vertex& vertex) {
  std::string_view op = vertex.def->op;
  return vertex.scope->depth == 0 && effect_of(op) != Effect::Write && !op.starts_with("Placeholder") &&
         !op.ends_with("Switch") && !op.ends_with("Summary") && !op.starts_with("Save") &&
         !vertex.name.starts_with("save/") &&
         !contains(std::array{"NoOp", "Assert", "PrintV2", "VarIsInitializedOp", "TensorArrayCloseV3"}, op);
}

/// A traced function ends in a run of nodes called `Identity`, `Identity_1` and so on.
std::unordered_set<std::string_view> function_results(const GraphDef& graph) {
  std::unordered_set<std::string_view> results;
  for (const NodeDef& def : std::views::reverse(graph.nodes)) {
    if (def.op == "NoOp") continue;
    if (def.op != "Identity" || !def.name.starts_with("Identity")) break;
    results.insert(def.name);
  }
  return results;
}

std::optional<int64_t> type_in(const NodeDef& def, const Names& attributes, int64_t port) {
  for (std::string_view name : attributes) {
    std::optional<AttrValue> type = def.attr(name, AttrValue::Type);
    if (type && (type->is_list ? port : 0) < std::ssize(type->integers))
      return type->integers[type->is_list ? port : 0];
  }
  return std::nullopt;
}

std::optional<int64_t> type_for_reader(Graph& graph, const Edge& edge) {
  for (const Vertex& reader : graph.vertices()) {
    if (reader.role != Role::Operator || reader.inputs.empty() || source_of(reader.inputs[0]) != edge)
      continue;
    if (std::optional<int64_t> type = type_in(*reader.def, {"SrcT", "Tparams", "T"}, 0)) return type;
  }
  return std::nullopt;
}

PartialShape shape_in(const NodeDef& def, int64_t port) {
  for (const char* name : {"shape", "_output_shapes", "output_shapes"}) {
    std::optional<AttrValue> shapes = def.attr(name, AttrValue::Shape);
    PartialShape shape =
        shapes && port < std::ssize(shapes->bytes) ? decode_shape(shapes->bytes[port]) : std::nullopt;
    if (shape) return shape;
  }
  if (!contains(std::array{"DecodeJpeg", "DecodeAndCropJpeg", "DecodePng", "DecodeBmp"}, def.op))
    return std::nullopt;
  Ints channels = def.attr("channels", AttrValue::Int).value_or(AttrValue()).integers;
  return Ints{-1, -1, channels.size() == 1 && channels[0] > 0 ? channels[0] : -1};
}

}  // namespace

Edge find_tensor(Graph& graph, std::string_view tensor, const Edges& outputs) {
  Vertex* vertex = graph.top_level(node_part(tensor));
  if (vertex == nullptr) vertex = find_inlined(graph, node_part(tensor), outputs);
  Edge edge = vertex != nullptr ? graph.output_named(vertex, tensor) : Edge();
  if (edge.from == nullptr) throw Error(ErrorKind::Value, "the model has no tensor named {}", quote(tensor));
  if (vertex->scope->depth > 0)
    throw Error(ErrorKind::Value, "tensor {} exists only inside a branch or a loop", quote(tensor));
  return edge;
}

Ports loose_ends(Graph& graph) {
  std::unordered_multimap<std::string_view, std::string_view> readers;
  Names pending;
  bool is_traced = false;
  for (const NodeDef& def : graph.definition().nodes) {
    for (std::string_view input : def.inputs) {
      if (!input.starts_with('^')) readers.emplace(node_part(input), def.name);
    }
    if (def.op.starts_with("Placeholder")) pending.push_back(def.name);
    is_traced = is_traced || def.attr("_user_specified_name", AttrValue::String);
  }
  std::unordered_set<std::string_view> varying;
  while (!pending.empty()) {
    auto [reader, end] = readers.equal_range(pending.back());
    for (pending.pop_back(); reader != end; ++reader) {
      if (varying.insert(reader->second).second) pending.push_back(reader->second);
    }
  }

  std::vector<Vertex*> ends =
      map(graph.definition().nodes, [&](const NodeDef& def) { return graph.top_level(def.name); });
  std::erase_if(
      ends, [&](const Vertex* vertex) { return readers.contains(vertex->name) || !gives_result(*vertex); });
  auto keep_any = [&](const std::unordered_set<std::string_view>& better) {
    auto is_better = [&](const Vertex* vertex) { return better.contains(vertex->name); };
    bool has_any = std::ranges::any_of(ends, is_better);
    if (has_any) std::erase_if(ends, std::not_fn(is_better));
    return has_any;
  };
  if (!(is_traced || varying.empty()) || !keep_any(function_results(graph.definition()))) keep_any(varying);

  Ports ports;
  for (Vertex* vertex : ends) {
    for (int64_t port : iota(0, output_count(*vertex)))
      ports.push_back({to_string(Edge{vertex, port}), {vertex, port}});
  }
  return ports;
}

InputSpec stated_type(Graph& graph, const Port& port) {
  Edge source = source_of(port.edge);
  const NodeDef& def = *source.from->def;
  std::optional<int64_t> type =
      type_in(def, {"dtype", "DstT", "out_type", "Tout", "output_types", "component_types"}, source.port);
  if (!type) type = type_for_reader(graph, source);
  if (!type) type = type_in(def, {"T"}, source.port);
  InputSpec spec{port.name, type ? dtype_of(*type) : DType::Unknown};
  if (PartialShape shape = shape_in(def, source.port))
    spec.shape = map(*shape, [](int64_t size) { return size < 0 ? DimSpec("") : DimSpec(size); });
  return spec;
}

}  // namespace ferrule::import::tensorflow
