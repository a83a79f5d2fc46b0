#include "import/tensorflow/prune.h"

namespace ferrule::import::tensorflow {
namespace {

Edges as_control(Edges edges) {
  for (Edge& edge : edges) edge.port = Edge::control;
  return edges;
}

/// What a vertex needs in order to run at all.
Edges needs_to_run(const Vertex& vertex) {
  if (vertex.role == Role::Operator || vertex.role == Role::Choice) return vertex.inputs;
  return vertex.role == Role::Loop ? Edges{vertex.condition} : Edges();
}

/// What it needs besides for one output.
Edges needs_for_port(const Vertex& vertex, int64_t port) {
  auto at_port = [&](const Edges& edges) {
    if (port < std::ssize(edges)) return edges[port];
    throw Error(ErrorKind::Value, "{} has no output {}", describe(vertex), port);
  };
  if (vertex.role == Role::Broken) return {};
  Edges needs = map(vertex.blocks, [&](const Block& block) { return at_port(block.results); });
  if (vertex.role == Role::Forward || vertex.role == Role::Loop) needs.push_back(at_port(vertex.inputs));
  return needs;
}

/// Where to look for the effects that come before it.
Edges upstream_of(const Vertex& vertex) {
  if (vertex.role == Role::Carried || vertex.role == Role::Broken) return {};
  Edges edges = concat(vertex.inputs, vertex.after);
  if (vertex.role == Role::Loop) edges.push_back(vertex.condition);
  for (const Block& block : vertex.blocks)
    edges = concat(concat(std::move(edges), block.results), block.effects);
  return as_control(std::move(edges));
}

}  // namespace

bool Selection::needs(const Edge& edge) const {
  auto found = usage.find(edge.from);
  return fed.contains(edge) || (found != usage.end() && found->second.ports.contains(edge.port));
}

std::vector<Vertex*> Selection::reached() const {
  std::vector<Vertex*> vertices = map(usage, [](const auto& entry) { return entry.first; });
  std::ranges::sort(vertices, {}, &Vertex::number);
  return vertices;
}

std::vector<Vertex*> Selection::running() const {
  std::vector<Vertex*> vertices = reached();
  std::erase_if(vertices, [this](Vertex* vertex) { return !usage.at(vertex).runs; });
  return vertices;
}

Selection prune(const Edges& outputs, const std::set<Edge>& given, const std::vector<Vertex*>& effects) {
  std::set<const void*> with_effect(effects.begin(),
                                    effects.end());  // The vertices, and the scopes around them.
  for (const Vertex* vertex : effects) {
    for (const Scope* scope = vertex->scope; scope != nullptr; scope = scope->parent)
      with_effect.insert(scope);
  }
  auto has_effect = [&](const Vertex* vertex) {
    return with_effect.contains(vertex) || std::ranges::any_of(vertex->blocks, [&](const Block& block) {
             return with_effect.contains(block.scope);
           });
  };

  Selection selection;
  for (Edges pending = outputs; !pending.empty();) {
    auto [vertex, port] = pending.back();
    pending.pop_back();
    if (given.contains({vertex, std::max<int64_t>(port, 0)})) {
      if (port != Edge::control) selection.fed.insert({vertex, port});
      continue;
    }
    auto [at, is_new] = selection.usage.try_emplace(vertex);
    Usage& usage = at->second;
    Edges needs = is_new ? upstream_of(*vertex) : Edges();
    bool runs = port != Edge::control || (is_new && has_effect(vertex));
    if (runs && !std::exchange(usage.runs, true)) needs = concat(std::move(needs), needs_to_run(*vertex));
    if (port != Edge::control && usage.ports.insert(port).second) {
      needs = concat(std::move(needs), needs_for_port(*vertex, port));
      if (vertex->role == Role::Carried) pending.push_back(vertex->inputs[0]);
    }
    pending = concat(std::move(pending), needs);
    usage.needs = concat(std::move(usage.needs), needs);
  }
  return selection;
}

}  // namespace ferrule::import::tensorflow
