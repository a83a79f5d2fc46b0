#include "import/tensorflow/variables.h"

#include "import/tensorflow/prune.h"

namespace ferrule::import::tensorflow {
namespace {

bool is_assignment(const Vertex& vertex) {
  return (vertex.op() == "Assign" || vertex.op() == "AssignVariableOp") && vertex.inputs.size() == 2;
}

bool is_filler(const Vertex& vertex) {
  return (vertex.op() == "LookupTableImportV2" || vertex.op() == "InitializeTableV2") &&
         vertex.inputs.size() == 3;
}

Names strings_in(const Edge& constant) {
  std::optional<AttrValue> value = source_of(constant).from->def->attr("value", AttrValue::Tensor);
  return value && !value->is_list ? decode_tensor(value->bytes[0]).strings : Names();
}

const NodeDef* variable_of(const Vertex& vertex) { return resource_of(vertex).from->def; }

}  // namespace

Variables::Variables(Graph& graph, std::string_view restore_op, std::filesystem::path prefix)
    : prefix_(std::move(prefix)) {
  for (const Vertex& vertex : graph.vertices()) {
    if (is_filler(vertex)) fillers_.try_emplace(variable_of(vertex), &vertex);
  }
  Vertex* restore = graph.top_level(node_part(restore_op));
  if (restore == nullptr || prefix_.empty()) return;
  for (const Vertex* vertex : prune({{restore, Edge::control}}).reached()) {
    if (is_filler(*vertex)) fillers_[variable_of(*vertex)] = vertex;
    if (std::optional<Saved> saved = is_assignment(*vertex) ? saved_as(vertex->inputs[1]) : std::nullopt)
      keys_[variable_of(*vertex)] = *saved;
  }
  follow_copies(graph);
}

std::optional<Variables::Saved> Variables::saved_as(Edge edge) {
  auto [reader, port] = source_of(edge);
  if (reader->op() != "RestoreV2" || reader->inputs.size() < 3) return std::nullopt;
  if (!restored_.contains(reader))
    restored_[reader] = {strings_in(reader->inputs[1]), strings_in(reader->inputs[2])};
  const auto& [keys, parts] = restored_[reader];
  if (port >= std::ssize(keys)) return std::nullopt;
  return Saved{keys[port], port < std::ssize(parts) ? parts[port] : ""};
}

/// For a Keras 3 layer, `tf.saved_model.save` restores a copy of each variable. The variable that the model
/// reads is then never assigned, and is the initial value of its copy.
void Variables::follow_copies(Graph& graph) {
  std::set<const NodeDef*> assigned;
  std::map<const NodeDef*, const NodeDef*> copies;
  for (const Vertex& vertex : graph.vertices()) {
    if (!is_assignment(vertex)) continue;
    assigned.insert(variable_of(vertex));
    const Vertex& value = *source_of(vertex.inputs[1]).from;
    if (value.op() == "ReadVariableOp" && !value.inputs.empty())
      copies[variable_of(value)] = variable_of(vertex);
  }
  for (const auto& [original, copy] : copies) {
    if (!assigned.contains(original) && keys_.contains(copy)) keys_[original] = keys_[copy];
  }
}

runtime::Tensor Variables::read(const NodeDef& variable) {
  auto key = keys_.find(&variable);
  if (key == keys_.end()) {
    throw Error(ErrorKind::Unsupported, "variable {} has no saved value", quote(variable.name))
        .hint("compile the path of a SavedModel, or freeze the graph with convert_variables_to_constants");
  }
  return read(key->second);
}

runtime::Tensor Variables::read(const Saved& saved) {
  if (!checkpoint_) checkpoint_.emplace(prefix_);
  return checkpoint_->read(saved.key, saved.part);
}

std::pair<Variables::Content, Variables::Content> Variables::read_table(const NodeDef& table) {
  auto content = [&](size_t input) -> Content {
    if (auto filler = fillers_.find(&table); filler != fillers_.end()) {
      Edge edge = source_of(filler->second->inputs[input]);
      if (edge.from->op() == "Cast" && !edge.from->inputs.empty()) edge = source_of(edge.from->inputs[0]);
      if (edge.from->op() == "Const") return edge.from->def;
      if (std::optional<Saved> saved = prefix_.empty() ? std::nullopt : saved_as(edge)) return read(*saved);
    }
    throw Error(ErrorKind::Unsupported, "table {} is not filled from constants or the checkpoint",
                quote(table.name));
  };
  return {content(1), content(2)};
}

}  // namespace ferrule::import::tensorflow
