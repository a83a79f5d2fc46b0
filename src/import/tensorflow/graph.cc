#include "import/tensorflow/graph.h"

#include <charconv>

#include "import/tensorflow/frames.h"
#include "import/tensorflow/node.h"
#include "support/scope_exit.h"
#include "support/stack.h"

namespace ferrule::import::tensorflow {
namespace {

/// Functions that call one another twice over could inline to more than any memory holds.
constexpr size_t most_vertices = 1 << 21;

const Names call_ops = {"PartitionedCall", "StatefulPartitionedCall"}, if_ops = {"If", "StatelessIf"},
            case_ops = {"Case", "StatelessCase"}, while_ops = {"While", "StatelessWhile"};

Names functions_in(const NodeDef& def, std::string_view attribute) {
  std::optional<AttrValue> value = def.attr(attribute, AttrValue::Function);
  if (value && !value->bytes.empty()) return value->bytes;
  throw Error(ErrorKind::Format, "{}: attribute {} names no function", def.op, attribute);
}

}  // namespace

Effect effect_of(std::string_view op) {
  if (op == "Assert" || op.starts_with("CheckNumerics")) return Effect::Check;
  for (const char* start :
       {"Assign", "Apply", "SparseApply", "ResourceApply", "ResourceSparseApply", "ResourceScatter",
        "ResourceStridedSliceAssign", "StridedSliceAssign", "CountUpTo", "ResourceCountUpTo",
        "InitializeTable", "LookupTableImport", "LookupTableInsert", "LookupTableRemove", "RngReadAndSkip"}) {
    if (op.starts_with(start)) return Effect::Write;
  }
  return op.starts_with("Scatter") && find_converter(op) == nullptr ? Effect::Write : Effect::None;
}

void Vertex::become_broken(Error error) {
  role = Role::Broken;
  if (!problem) problem = std::move(error);
}

void Vertex::allow_attributes(const Names& known) {
  for (const auto& [attribute, value] : def->attributes) {
    if (contains(known, attribute) || is_implied(*def, attribute)) continue;
    become_broken(
        {ErrorKind::Unsupported, "{}: attribute {} is not supported", printable(def->op), quote(attribute)});
  }
}

std::string describe(const Vertex& vertex) {
  std::string_view name = vertex.name;
  return fmt::format("node {} ({})", quote(name.substr(name.size() - std::min<size_t>(name.size(), 300))),
                     printable(vertex.def->op.substr(0, 200)));
}

std::string to_string(const Edge& edge) {
  return edge.port == 0 ? edge.from->name : fmt::format("{}:{}", edge.from->name, edge.port);
}

Edge source_of(Edge edge) {
  // A damaged graph may have a cycle of these.
  for (size_t steps = 0; steps < most_vertices; ++steps) {
    const Vertex& vertex = *edge.from;
    bool renames = vertex.role == Role::Forward || vertex.op() == "Identity";
    if (!renames || edge.port < 0 || edge.port >= std::ssize(vertex.inputs)) break;
    edge = vertex.inputs[edge.port];
  }
  return edge;
}

Edge resource_of(const Vertex& vertex) {
  return vertex.inputs.empty() ? Edge() : resource_of(vertex.inputs[0]);
}

Edge resource_of(Edge edge) {
  edge = source_of(edge);
  for (size_t steps = 0; edge.from != nullptr && steps < most_vertices; ++steps) {
    const Vertex& source = *edge.from;
    if ((source.role != Role::Carried && source.role != Role::Loop) || edge.port >= std::ssize(source.inputs))
      break;
    edge = source_of(source.inputs[edge.port]);
  }
  return edge;
}

std::string_view node_part(std::string_view tensor) { return tensor.substr(0, tensor.find(':')); }

Names structural_operators() {
  return concat(concat(concat(call_ops, if_ops), concat(case_ops, while_ops)),
                {"IdentityN", "Switch", "RefSwitch", "_SwitchN", "Merge", "Enter", "RefEnter", "Exit",
                 "LoopCond", "NextIteration"});
}

Graph::Graph(GraphDef definition) : definition_(std::move(definition)), scopes_(1) {
  add_nodes(definition_.nodes, "", root(), top_level_);
}

Vertex* Graph::top_level(std::string_view name) const {
  auto found = top_level_.find(name);
  return found != top_level_.end() ? found->second : nullptr;
}

Edge Graph::output_named(Vertex* vertex, std::string_view tensor) const {
  size_t first = tensor.find(':'), last = tensor.rfind(':');
  if (first == std::string_view::npos) return {vertex, 0};
  int32_t index = 0;
  auto [end, problem] = std::from_chars(tensor.begin() + last + 1, tensor.end(), index);
  if (problem != std::errc() || end != tensor.end() || index < 0) return {};
  if (first == last) return {vertex, index};

  // Where an operator has several outputs with names, each of those is one tensor.
  std::string_view op = vertex->def->op;
  const Converter* converter = find_converter(op);
  Names outputs = converter != nullptr                 ? converter->outputs
                  : op.ends_with("Switch")             ? Names{"output_false", "output_true"}
                  : op == "Merge"                      ? Names{"output", "value_index"}
                  : definition_.functions.contains(op) ? decode_function(definition_.functions.at(op)).results
                                                       : Names();
  auto named = std::ranges::find(outputs, tensor.substr(first + 1, last - first - 1));
  return named != outputs.end() || outputs.empty() ? Edge{vertex, named - outputs.begin() + index} : Edge();
}

Vertex* Graph::add_vertex(std::string name, const NodeDef* def, Scope* scope, Role role, Edges inputs) {
  return &vertices_.emplace_back(
      Vertex{std::ssize(vertices_), std::move(name), def, scope, role, std::move(inputs)});
}

Scope* Graph::add_scope(Scope* parent) { return &scopes_.emplace_back(Scope{parent, parent->depth + 1}); }

void Graph::add_nodes(const std::vector<NodeDef>& nodes, const std::string& prefix, Scope* scope,
                      Members& members) {
  std::vector<Vertex*> body = map(nodes, [&](const NodeDef& def) {
    Vertex* vertex = add_vertex(prefix + std::string(def.name), &def, scope, Role::Operator);
    if (members.emplace(def.name, vertex).second) return vertex;
    throw Error(ErrorKind::Format, "{} is defined twice", describe(*vertex));
  });
  for (Vertex* vertex : body) {
    for (std::string_view tensor : vertex->def->inputs) {
      Edge edge = resolve(tensor, members, *vertex);
      (edge.port == Edge::control ? vertex->after : vertex->inputs).push_back(edge);
    }
  }
  rebuild_frames(*this, body, scope);
  for (Vertex* vertex : body) {
    try {
      if (vertex->role == Role::Operator) expand(*vertex);
    } catch (const Error& error) {
      vertex->become_broken(error);
    }
  }
}

Edge Graph::resolve(std::string_view tensor, const Members& members, Vertex& user) {
  bool is_control = tensor.starts_with('^');
  auto found = members.find(node_part(tensor.substr(is_control ? 1 : 0)));
  Edge edge = found == members.end() ? Edge()
              : is_control           ? Edge{found->second, Edge::control}
                                     : output_named(found->second, tensor);
  if (edge.from != nullptr) return edge;
  Vertex* missing = add_vertex(user.name, user.def, root(), Role::Broken);
  missing->become_broken({ErrorKind::Format, "it reads tensor {}, which nothing defines", quote(tensor)});
  return {missing, is_control ? Edge::control : 0};
}

void Graph::expand(Vertex& vertex) {
  const NodeDef& def = *vertex.def;
  std::string prefix = vertex.name + "/";
  if (def.op == "IdentityN") {
    vertex.role = Role::Forward;
    vertex.allow_attributes({});
  } else if (def.op == "Assert" && !vertex.inputs.empty()) {
    // Its message shows only constants, so nothing else need be computed, or even be supported.
    Edges details = sublist(vertex.inputs, 1, std::ssize(vertex.inputs));
    vertex.inputs.resize(1);
    for (const Edge& edge : details) {
      source_of(edge).from->op() == "Const" ? vertex.inputs.push_back(edge)
                                            : vertex.after.push_back({edge.from, Edge::control});
    }
  } else if (bool is_call = contains(call_ops, def.op); is_call || definition_.functions.contains(def.op)) {
    Block body = inline_function(is_call ? functions_in(def, "f")[0] : def.op, vertex, prefix, vertex.scope,
                                 vertex.inputs);
    vertex.role = Role::Forward;
    vertex.inputs = std::move(body.results);
    vertex.after = concat(std::move(vertex.after), body.effects);
    vertex.allow_attributes(
        {"f", "config", "config_proto", "executor_type"});  // These three say how to run it.
  } else if (bool is_if = contains(if_ops, def.op); is_if || contains(case_ops, def.op)) {
    if (vertex.inputs.empty()) throw Error(ErrorKind::Format, "{}: input 0 is missing", def.op);
    for (std::string_view branch :
         is_if ? Names{functions_in(def, "then_branch")[0], functions_in(def, "else_branch")[0]}
               : functions_in(def, "branches")) {
      vertex.blocks.push_back(
          inline_function(branch, vertex, fmt::format("{}{}/", prefix, vertex.blocks.size()),
                          add_scope(vertex.scope), sublist(vertex.inputs, 1, std::ssize(vertex.inputs))));
    }
    vertex.role = Role::Choice;
    vertex.selects_by_index = !is_if;
    vertex.inputs.resize(1);
    vertex.allow_attributes({"then_branch", "else_branch", "branches", "output_shapes"});
  } else if (contains(while_ops, def.op)) {
    Scope* inside = add_scope(vertex.scope);
    Edges variables = map(iota(0, std::ssize(vertex.inputs)), [&](int64_t k) {
      return Edge{vertex.variables.emplace_back(
          add_vertex(fmt::format("{}{}", prefix, k), &def, inside, Role::Carried, {{&vertex, k}}))};
    });
    Block test = inline_function(functions_in(def, "cond")[0], vertex, prefix + "cond/", inside, variables);
    if (test.results.size() != 1)
      throw Error(ErrorKind::Format, "{}: its condition must give one tensor", def.op);
    vertex.condition = {add_vertex(prefix + "cond", &def, inside, Role::Forward, test.results)};
    vertex.condition.from->after = test.effects;
    vertex.blocks = {
        inline_function(functions_in(def, "body")[0], vertex, prefix + "body/", inside, variables)};
    if (vertex.blocks[0].results.size() != variables.size())
      throw Error(ErrorKind::Format, "{}: its body must give one tensor for each variable", def.op);
    vertex.role = Role::Loop;
    vertex.allow_attributes({"cond", "body", "output_shapes", "parallel_iterations"});
  }
}

Block Graph::inline_function(std::string_view name, Vertex& caller, const std::string& prefix, Scope* scope,
                             const Edges& arguments) {
  require_stack();
  if (!definition_.functions.contains(name))
    throw Error(ErrorKind::Format, "it calls function {}, which the graph's library lacks", quote(name));
  if (contains(calling_, name))
    throw Error(ErrorKind::Unsupported, "function {} calls itself, and recursion is not supported",
                quote(name));
  if (vertices_.size() > most_vertices || calling_.size() > 200)
    throw Error(ErrorKind::Unsupported,
                "with its functions inlined, the graph is too large or too deeply nested");
  if (!functions_.contains(name)) functions_[name] = decode_function(definition_.functions[name]);
  const FunctionDef& function = functions_[name];
  if (function.arguments.size() != arguments.size()) {
    throw Error(ErrorKind::Format, "function {} takes {} arguments, but is given {}", quote(name),
                function.arguments.size(), arguments.size());
  }
  calling_.push_back(name);
  ScopeExit leave([this] { calling_.pop_back(); });

  static const NodeDef argument{"", "argument"};
  Members members;
  for (size_t i = 0; i < arguments.size(); ++i) {
    Vertex* given = add_vertex(prefix + std::string(function.arguments[i]), &argument, scope, Role::Forward,
                               {arguments[i]});
    // A variable is read only after the writes that the call waits for.
    if (scope == caller.scope) given->after = caller.after;
    members[function.arguments[i]] = given;
  }
  add_nodes(function.nodes, prefix, scope, members);
  return {scope,
          map(function.returned, [&](std::string_view tensor) { return resolve(tensor, members, caller); }),
          map(function.effects,
              [&](std::string_view node) { return resolve("^" + std::string(node), members, caller); })};
}

}  // namespace ferrule::import::tensorflow
