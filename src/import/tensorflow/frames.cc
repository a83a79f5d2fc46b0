// A tensor lies in the innermost scope among those of its node's inputs, and only the control flow operators
// change that. So one pass in dependency order, without the back edges of loops, finds every scope.

#include "import/tensorflow/frames.h"

#include <set>

#include "import/order.h"

namespace ferrule::import::tensorflow {
namespace {

/// The operator, of which some variants pass variables, and one is what freezing makes of a Case.
std::string_view plain_op(const Vertex& vertex) {
  if (vertex.def->op == "_SwitchN") return "Switch";
  return vertex.def->op.substr(vertex.def->op.starts_with("Ref") ? 3 : 0);
}

Scope* scope_of(const Edge& edge) { return edge.from->scope; }

bool is_back_edge(const Edge& edge) { return plain_op(*edge.from) == "NextIteration"; }

class FrameBuilder {
 public:
  FrameBuilder(Graph& graph, Scope* base) : graph_(graph), base_(base) {}

  void rebuild(const std::vector<Vertex*>& body) {
    std::set<Vertex*> members(body.begin(), body.end());
    for (Vertex* vertex : body) {
      if (plain_op(*vertex) == "Enter") members.insert(join_loop(*vertex));
    }
    auto dependencies = [&](const Vertex& vertex) {
      std::vector<Vertex*> found;
      for (const Edge& edge : concat(vertex.inputs, vertex.after)) {
        if (members.contains(edge.from) && !is_back_edge(edge)) found.push_back(edge.from);
      }
      if (auto loop = loop_of_.find(&vertex); loop != loop_of_.end()) found.push_back(loop->second);
      return found;
    };
    for (Vertex* vertex : in_dependency_order(body, dependencies)) visit(*vertex);
    for (const auto& [name, loop] : loops_) {
      if (loop->condition.from == nullptr)
        loop->become_broken({ErrorKind::Format, "its frame has no LoopCond"});
    }
  }

 private:
  /// The scopes that one predicate guards.
  struct Fork {
    Edge predicate;
    bool by_index = false;
    std::vector<Scope*> sides;  ///< One for each output of a Switch: false comes first.
    Vertex* choice = nullptr;   ///< The latest.
  };

  /// A loop comes after all that enters it, so that its own scope is known before any of its insides.
  Vertex* join_loop(Vertex& enter) {
    std::optional<AttrValue> frame = enter.def->attr("frame_name", AttrValue::String);
    Vertex*& loop = loops_[frame && !frame->bytes.empty() ? frame->bytes[0] : ""];
    if (loop == nullptr) loop = graph_.add_vertex(enter.name, enter.def, base_, Role::Loop);
    loop->after = concat(concat(std::move(loop->after), enter.inputs), enter.after);
    return loop_of_[&enter] = loop;
  }

  void visit(Vertex& vertex) {
    for (Edges* edges : {&vertex.inputs, &vertex.after}) {
      for (Edge& edge : *edges) {
        if (auto side = sides_.find(edge); side != sides_.end()) edge = side->second;
        if (auto merged = choice_of_.find(edge.from); merged != choice_of_.end())
          read_.insert(merged->second);
        if (edge.from->scope->depth > vertex.scope->depth) vertex.scope = edge.from->scope;
      }
    }
    if (vertex.role == Role::Loop) {
      for (Edge& edge : vertex.after) edge.port = Edge::control;
      vertex.blocks = {{graph_.add_scope(vertex.scope)}};
      owner_[vertex.blocks[0].scope] = &vertex;
      return;
    }
    std::string_view op = plain_op(vertex);
    if (!contains(std::array{"Switch", "Merge", "Enter", "Exit", "LoopCond", "NextIteration"}, op)) return;
    vertex.role = Role::Forward;
    try {
      if (op != "Merge" && vertex.inputs.size() != (op == "Switch" ? 2U : 1U))
        throw Error(ErrorKind::Format, "{}: it cannot have {} inputs", op, vertex.inputs.size());
      if (op == "Switch") split(vertex);
      if (op == "Merge")
        std::ranges::any_of(vertex.inputs, is_back_edge) ? add_variable(vertex) : merge(vertex);
      if (op == "Enter") vertex.scope = loop_of_[&vertex]->blocks[0].scope;
      if (op == "Exit") leave(vertex);
      if (op == "LoopCond") loop_around(vertex).condition = {&vertex};
    } catch (const Error& error) {
      vertex.become_broken(error);
    }
    // Whether an Enter is constant shows in whether a Merge follows it.
    vertex.allow_attributes({"frame_name", "is_constant", "parallel_iterations", "num_outs"});
  }

  // ---- Loops ----

  Vertex& loop_around(const Vertex& vertex) {
    if (!owner_.contains(vertex.scope))
      throw Error(ErrorKind::Format, "{}: it is not in a loop", vertex.def->op);
    return *owner_[vertex.scope];
  }

  void add_variable(Vertex& merge) {
    Edges inputs = merge.inputs;
    std::ranges::stable_partition(inputs, is_back_edge);
    if (inputs.size() != 2 || !loop_of_.contains(inputs[1].from) || inputs[1].from->role != Role::Forward)
      throw Error(ErrorKind::Unsupported,
                  "Merge: a loop's variable must come from one Enter and one NextIteration");
    Vertex& loop = loop_around(merge);
    merge.role = Role::Carried;
    merge.inputs = {{&loop, std::ssize(loop.inputs)}};
    loop.inputs.push_back(inputs[1].from->inputs[0]);
    loop.variables.push_back(&merge);
    loop.blocks[0].results.push_back(inputs[0]);
  }

  void leave(Vertex& exit) {
    Vertex& loop = loop_around(exit);
    const Vertex& variable = *source_of(exit.inputs[0]).from;
    exit.scope = loop.scope;
    if (variable.role != Role::Carried || variable.inputs[0].from != &loop)
      throw Error(ErrorKind::Unsupported, "Exit: only a loop's own variables can leave it");
    exit.inputs = variable.inputs;
    exit.after.clear();
  }

  // ---- Branches ----

  void split(Vertex& gate) {
    Edge data = gate.inputs[0], predicate = gate.inputs[1];
    gate.inputs = {data, data};
    if (predicate.from->def->op == "LoopCond") return;
    Ints counts = gate.def->attr("num_outs", AttrValue::Int).value_or(AttrValue()).integers;
    int64_t count = counts.empty() ? 2 : std::clamp<int64_t>(counts[0], 1, 1 << 12);
    Fork& fork =
        forks_.try_emplace({source_of(predicate), gate.scope, count}, Fork{predicate, !counts.empty()})
            .first->second;
    gate.inputs.resize(count);
    for (int64_t side = 0; side < count; ++side) {
      if (side == std::ssize(fork.sides))
        fork_of_[fork.sides.emplace_back(graph_.add_scope(gate.scope))] = &fork;
      Scope* scope = fork.sides[side];
      Vertex* inside = graph_.add_vertex(gate.name, gate.def, scope, Role::Forward, {data});
      inside->after = gate.after;
      gate.inputs[side] = sides_[{&gate, side}] = {inside};
    }
  }

  /// Merges that nothing has read yet cannot depend on one another, so they share one choice.
  void merge(Vertex& merge) {
    Fork* fork = merge.inputs.empty() ? nullptr : fork_of_[merge.inputs[0].from->scope];
    if (merge.inputs.size() == 1 && (fork == nullptr || fork->sides.size() > 1))
      return merge.inputs.push_back(index_edge(merge, 0, merge.scope));
    if (fork == nullptr || !std::ranges::is_permutation(fork->sides, map(merge.inputs, scope_of))) {
      merge.scope = base_;
      throw Error(ErrorKind::Unsupported, "Merge: its inputs must be the sides of one Switch's predicate");
    }
    merge.scope = fork->sides[0]->parent;
    if (fork->choice == nullptr || read_.contains(fork->choice)) {
      fork->choice = graph_.add_vertex(merge.name, merge.def, merge.scope, Role::Choice, {fork->predicate});
      fork->choice->blocks = map(fork->sides, [](Scope* side) { return Block{side}; });
      fork->choice->selects_by_index = fork->by_index;
      if (!fork->by_index) std::ranges::reverse(fork->choice->blocks);
    }
    for (Block& block : fork->choice->blocks) {
      int64_t taken = std::ranges::find(merge.inputs, block.scope, scope_of) - merge.inputs.begin();
      block.results =
          concat(std::move(block.results), {merge.inputs[taken], index_edge(merge, taken, block.scope)});
    }
    int64_t ports = std::ssize(fork->choice->blocks[0].results);
    merge.inputs = {{fork->choice, ports - 2}, {fork->choice, ports - 1}};
    choice_of_[&merge] = fork->choice;
  }

  Edge index_edge(const Vertex& merge, int64_t index, Scope* scope) {
    Vertex* constant = graph_.add_vertex(merge.name, merge.def, scope, Role::Index);
    constant->index = index;
    return {constant};
  }

  Graph& graph_;
  Scope* base_;
  std::map<std::string_view, Vertex*> loops_;
  std::unordered_map<const Vertex*, Vertex*> loop_of_, choice_of_;
  std::unordered_map<const Scope*, Vertex*> owner_;
  std::map<std::tuple<Edge, Scope*, int64_t>, Fork> forks_;
  std::unordered_map<const Scope*, Fork*> fork_of_;
  std::map<Edge, Edge> sides_;
  std::set<Vertex*> read_;
};

}  // namespace

void rebuild_frames(Graph& graph, const std::vector<Vertex*>& body, Scope* scope) {
  auto is_flow = [](const Vertex* vertex) {
    return contains(std::array{"Switch", "Merge", "Enter"}, plain_op(*vertex));
  };
  if (std::ranges::any_of(body, is_flow)) FrameBuilder(graph, scope).rebuild(body);
}

}  // namespace ferrule::import::tensorflow
