#include "import/onnx/order.h"

#include <unordered_map>
#include <unordered_set>

#include "import/order.h"

namespace ferrule::import::onnx {
namespace {

/// A node's inputs, and the names that its subgraphs take from around it.
Names dependencies(const NodeProto& node, int depth) {
  Names names = node.inputs;
  for (const GraphProto& graph : subgraphs_of(node, depth + 1)) {
    Names used = names_of(graph.outputs);
    std::unordered_set<std::string_view> own;
    for (const ValueInfoProto& input : graph.inputs) own.insert(input.name);
    for (const TensorProto& tensor : graph.initializers) own.insert(tensor.name);
    for (const NodeProto& inner : graph.nodes) {
      own.insert(inner.outputs.begin(), inner.outputs.end());
      std::ranges::copy(dependencies(inner, depth + 1), std::back_inserter(used));
    }
    std::ranges::copy_if(used, std::back_inserter(names),
                         [&](std::string_view name) { return !own.contains(name); });
  }
  std::erase(names, "");
  return names;
}

class NodeSorter {
 public:
  NodeSorter(const GraphProto& graph, const std::function<bool(std::string_view)>& is_given)
      : is_given_(is_given) {
    for (const NodeProto& node : graph.nodes) {
      for (std::string_view name : node.outputs) {
        if (name.empty() || (!is_given(name) && producers_.emplace(name, &node).second)) continue;
        throw Error(ErrorKind::Format, "tensor {} is defined twice, the second time by {}", quote(name),
                    describe(node));
      }
    }
  }

  /// Null for a name that is given.
  const NodeProto* producer(std::string_view name, const NodeProto* user) const {
    if (auto found = producers_.find(name); found != producers_.end()) return found->second;
    if (is_given_(name)) return nullptr;
    if (user == nullptr)
      throw Error(ErrorKind::Value, "the model has no tensor named {} to give as an output", quote(name));
    throw Error(ErrorKind::Format, "{} reads tensor {}, which nothing defines", describe(*user), quote(name));
  }

  std::vector<const NodeProto*> sort(std::vector<const NodeProto*> roots) const {
    auto producers = [this](const NodeProto& node) {
      auto found = map(dependencies(node, 0), [&](std::string_view name) { return producer(name, &node); });
      std::erase(found, nullptr);
      return found;
    };
    std::erase(roots, nullptr);
    return in_dependency_order(roots, producers);
  }

 private:
  const std::function<bool(std::string_view)>& is_given_;
  std::unordered_map<std::string_view, const NodeProto*> producers_;
};

}  // namespace

std::string describe(const NodeProto& node) {
  auto brief = [](std::string_view text) { return quote(text.substr(0, 200)); };
  std::string op = printable(node.op_type.substr(0, 200));
  if (!node.name.empty() || node.outputs.empty()) return fmt::format("node {} ({})", brief(node.name), op);
  return fmt::format("the node that gives {} ({})", brief(node.outputs[0]), op);
}

std::vector<GraphProto> subgraphs_of(const NodeProto& node, int depth) {
  constexpr int most_depth = 64;
  std::vector<GraphProto> graphs;
  for (const AttributeProto& attribute : node.attributes) {
    if (attribute.type != AttributeProto::Graph) continue;
    if (depth > most_depth)
      throw Error(ErrorKind::Unsupported, "subgraphs are nested more than {} deep", most_depth);
    graphs.push_back(decode_graph(attribute.bytes));
  }
  return graphs;
}

std::vector<const NodeProto*> needed_nodes(const GraphProto& graph, const Names& outputs,
                                           const std::function<bool(std::string_view)>& is_given) {
  NodeSorter sorter(graph, is_given);
  std::vector<const NodeProto*> needed =
      sorter.sort(map(outputs, [&](std::string_view name) { return sorter.producer(name, nullptr); }));
  std::ranges::sort(needed);  // Back into the file's order, which is the one that its author thought in.
  return sorter.sort(needed);
}

}  // namespace ferrule::import::onnx
