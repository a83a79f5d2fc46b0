#include "import/onnx/catalog.h"

#include "import/onnx/converters.h"
#include "import/onnx/order.h"
#include "support/stack.h"

namespace ferrule::import::onnx {
namespace {

std::string qualified_name(const NodeProto& node) {
  return node.domain.empty() ? std::string(node.op_type) : fmt::format("{}.{}", node.domain, node.op_type);
}

}  // namespace

class Catalog::Survey {
 public:
  explicit Survey(const Catalog& catalog) : catalog_(catalog) {}

  /// Gives the number of nodes that there are once every function is written out.
  int64_t visit(const NodeProto& node, const Opsets& opsets, int depth) {
    Meaning meaning = catalog_.meaning_of(node, opsets);
    if (meaning.index() == 0) {
      std::string name = quote(qualified_name(node));
      if (all_converters().contains(qualified_name(node)))
        name += fmt::format(" at opset {}", version_of(node.domain, opsets));
      missing.add(name, describe(node));
    }
    const auto* function = std::get_if<const FunctionProto*>(&meaning);
    int64_t count = function != nullptr ? visit(**function) : 1;
    for (const GraphProto& graph : subgraphs_of(node, depth + 1)) count += visit(graph, opsets, depth + 1);
    return count;
  }

  MissingOperators missing;

 private:
  int64_t visit(const GraphProto& graph, const Opsets& opsets, int depth) {
    int64_t count = 0;
    for (const NodeProto& node : graph.nodes) count += visit(node, opsets, depth);
    return count;
  }

  int64_t visit(const FunctionProto& function) {
    constexpr int64_t most_nodes = 1 << 22, unfinished = -1;
    require_stack();
    auto [count, is_new] = counts_.try_emplace(&function, unfinished);
    if (is_new) count->second = 1 + visit(function.body, catalog_.opsets_in(function), 0);
    if (count->second == unfinished)
      throw Error(ErrorKind::Format, "function {} calls itself", quote(function.name));
    if (count->second > most_nodes)
      throw Error(ErrorKind::Unsupported, "function {} expands to more than {} nodes", quote(function.name),
                  most_nodes);
    return count->second;
  }

  const Catalog& catalog_;
  std::map<const FunctionProto*, int64_t> counts_;
};

Catalog::Catalog(const ModelProto& model) : model_(model) {
  for (const FunctionProto& function : model.functions) {
    if (!functions_.try_emplace({function.domain, function.name, function.overload}, &function).second)
      throw Error(ErrorKind::Format, "function {} is defined twice", quote(function.name));
  }
}

Meaning Catalog::meaning_of(const NodeProto& node, const Opsets& opsets) const {
  if (auto found = functions_.find({node.domain, node.op_type, node.overload}); found != functions_.end())
    return found->second;
  std::string name = qualified_name(node);
  auto found = all_converters().find(name);
  if (found != all_converters().end() && found->second.first_opset <= version_of(node.domain, opsets))
    return &found->second;
  if (const ir::OpDef* stand_in = ir::find_stand_in(name)) return stand_in;
  auto old = old_converters().find(name);
  return old != old_converters().end() ? Meaning(&old->second) : Meaning();
}

Opsets Catalog::opsets_in(const FunctionProto& function) const {
  Opsets opsets = function.opsets;
  opsets.insert(model_.opsets.begin(), model_.opsets.end());
  return opsets;
}

void Catalog::require_meanings(const std::vector<const NodeProto*>& nodes) const {
  Survey survey(*this);
  for (const NodeProto* node : nodes) survey.visit(*node, model_.opsets, 0);
  if (!survey.missing.empty()) throw survey.missing.error();
}

int64_t version_of(std::string_view domain, const Opsets& opsets) {
  auto found = opsets.find(domain);
  return found != opsets.end() ? found->second : 1;
}

}  // namespace ferrule::import::onnx
