#include "import/tensorflow/variables.h"

#include "import/tensorflow/prune.h"

namespace ferrule::import::tensorflow {
namespace {

bool is_assignment(const Vertex& vertex) {
  return (vertex.op() == "Assign" || vertex.op() == "AssignVariableOp") && vertex.inputs.size() == 2;
}

const NodeDef* variable_of(const Vertex& vertex) { return resource_of(vertex).from->def; }

}  // namespace

Variables::Variables(Graph& graph, std::string_view restore_op, std::filesystem::path prefix)
    : prefix_(std::move(prefix)) {
  Vertex* restore = graph.top_level(node_part(restore_op));
  if (restore == nullptr || prefix_.empty()) return;
  std::map<Vertex*, Names> restored;
  for (const Vertex* assign : prune({{restore, Edge::control}}).reached()) {
    if (!is_assignment(*assign)) continue;
    auto [reader, port] = source_of(assign->inputs[1]);
    if (reader->op() != "RestoreV2" || reader->inputs.size() < 2) continue;
    auto [keys, is_new] = restored.try_emplace(reader);
    if (is_new) {
      std::optional<AttrValue> names =
          source_of(reader->inputs[1]).from->def->attr("value", AttrValue::Tensor);
      if (names && !names->is_list) keys->second = decode_tensor(names->bytes[0]).strings;
    }
    if (port < std::ssize(keys->second)) keys_[variable_of(*assign)] = keys->second[port];
  }
  follow_copies(graph);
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
  if (!checkpoint_) checkpoint_.emplace(prefix_);
  return checkpoint_->read(key->second);
}

}  // namespace ferrule::import::tensorflow
