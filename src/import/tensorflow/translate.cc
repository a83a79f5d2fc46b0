#include "import/tensorflow/translate.h"

#include "import/control.h"
#include "import/order.h"
#include "support/scope_exit.h"

namespace ferrule::import::tensorflow {
namespace {

/// As TensorFlow decides a condition: a scalar is true unless it is 0, and anything else unless it is empty.
Value truth_of(const Value& x) {
  return x.rank() == 0 ? cast(DType::Bool, x) : Value(x.builder(), x.builder().scalar(0 < x.count()));
}

/// The one row of `given`, or `fallback` if it has none.
Value given_or(const Value& given, const Value& fallback) {
  if (given.rank() != fallback.rank() + 1)
    throw Error(ErrorKind::Value, "its default has {} axes, but the input has {}", fallback.rank(),
                given.rank() - 1);
  Dims shape = map(iota(0, fallback.rank()), [&](int64_t axis) {
    return is_const(given.dim(axis + 1)) ? given.dim(axis + 1)
                                         : select(given.dim(0) > 0, given.dim(axis + 1), fallback.dim(axis));
  });
  Value both = concatenate({reshape(given, {given.count()}), reshape(fallback, {fallback.count()})}, 0);
  return reshape(slice_axis(both, 0, 0, product(shape)), shape);
}

class Translator {
 public:
  Translator(const Selection& selection, const Feeds& feeds, ir::Builder& builder, const ReadWeight& weight,
             const std::string& file)
      : selection_(selection),
        feeds_(feeds),
        builder_(builder),
        weight_(weight),
        file_(file),
        budget_(1000 * std::ssize(selection.usage) + 100000) {}

  Translation write_graph(const Edges& outputs, const Scope* root) {
    for (const Vertex* vertex : selection_.running()) {
      if (effect_of(vertex->op()) != Effect::Write || vertex->inputs.empty()) continue;
      for (const Scope* scope = vertex->scope; scope != nullptr; scope = scope->parent) {
        if (!contains(written_in_[scope], resource_of(*vertex)))
          written_in_[scope].push_back(resource_of(*vertex));
      }
    }
    std::vector<State> states;
    Edges kept;
    for (const Edge& resource : written_in_[root]) {
      const auto* saved = (state_[resource] = evaluate({resource}, {}, root)[0]).as<Value>();
      if (saved == nullptr) continue;
      std::string name = to_string(resource);
      ir::Expr param =
          ir::make_var(name, {saved->dtype(), concat({arith::size_var(name + ".given")}, saved->shape())});
      state_[resource] = given_or({builder_, param}, *saved);
      states.push_back({name, param});
      kept.push_back(resource);
    }
    Items results = evaluate(outputs, {}, root);
    for (size_t i = 0; i < kept.size(); ++i) states[i].last = state_[kept[i]].tensor();
    return {results, states};
  }

 private:
  /// Writes whatever in `scope` is still missing for `values` and `effects`.
  Items evaluate(const Edges& values, const Edges& effects, const Scope* scope) {
    auto dependencies = [this](Vertex& vertex) { return unwritten(selection_.usage.at(&vertex).needs); };
    std::vector<Vertex*> needed = in_dependency_order(unwritten(concat(values, effects)), dependencies);
    // In the file's order a list is read before it is written, so that the write need not copy it.
    std::ranges::sort(needed, {}, &Vertex::number);
    // A choice or a loop comes after all that its blocks read from outside, and writes their insides itself.
    for (Vertex* vertex : in_dependency_order(needed, dependencies)) {
      if (vertex->scope == scope || vertex->role == Role::Broken) define(vertex, write(*vertex));
    }
    return map(values, [this](const Edge& edge) { return lookup(edge); });
  }

  std::vector<Vertex*> unwritten(const Edges& edges) const {
    std::vector<Vertex*> vertices;
    for (const Edge& edge : edges) {
      if (!feeds_.given.contains(edge) && !written_.contains(edge.from) &&
          selection_.usage.contains(edge.from))
        vertices.push_back(edge.from);
    }
    return vertices;
  }

  void define(const Vertex* vertex, Items items) {
    written_[history_.emplace_back(vertex)] = std::move(items);
  }

  /// What a block has written is gone when it ends.
  void forget_since(size_t mark) {
    for (; history_.size() > mark; history_.pop_back()) written_.erase(history_.back());
  }

  Item lookup(const Edge& edge) const {
    if (auto given = feeds_.given.find(edge); given != feeds_.given.end()) return given->second;
    auto found = written_.find(edge.from);
    if (found == written_.end())
      throw Error(ErrorKind::Unsupported, "{} exists only inside a branch or a loop", quote(to_string(edge)));
    if (edge.port >= std::ssize(found->second))
      throw Error(ErrorKind::Format, "{} has no output {}", describe(*edge.from), edge.port);
    return found->second[edge.port];
  }

  Items write(Vertex& vertex) {
    const Usage& usage = selection_.usage.at(&vertex);
    if (!usage.runs) return {};
    Origin origin(file_, describe(vertex));
    try {
      if (--budget_ < 0) throw Error(ErrorKind::Unsupported, "the loops are nested too deeply");
      builder_.set_origin(origin);
      Ints ports(usage.ports.begin(), usage.ports.end());
      switch (vertex.role) {
        case Role::Operator: return convert(vertex, usage);
        case Role::Forward: return spread(lookup_all(permuted(vertex.inputs, ports)), ports);
        case Role::Choice: return spread(choose(vertex, ports), ports);
        case Role::Loop: return spread(iterate(vertex, ports), ports);
        case Role::Index: return {Value(builder_, builder_.scalar(arith::integer(DType::I32, vertex.index)))};
        case Role::Carried: throw Error(ErrorKind::Format, "it is read outside its loop");
        case Role::Broken:
          return Items(ports.empty() ? 0 : std::min<int64_t>(ports.back(), 1 << 12) + 1,
                       Unusable{Error(vertex.problem.value()).at(origin)});
      }
      FERRULE_UNREACHABLE();
    } catch (Error& error) {
      throw error.at(origin);
    }
  }

  Items lookup_all(const Edges& edges) const {
    return map(edges, [this](const Edge& edge) { return lookup(edge); });
  }

  static Items spread(const Items& items, const Ints& ports) {
    Items all(ports.empty() ? 0 : ports.back() + 1);
    for (size_t i = 0; i < ports.size(); ++i) all[ports[i]] = items[i];
    return all;
  }

  Items convert(Vertex& vertex, const Usage& usage) {
    if (lacks_converter(vertex)) throw find_missing(selection_).value();
    Items inputs = map(vertex.inputs, [this](const Edge& edge) {
      auto variable = state_.empty() ? state_.end() : state_.find(resource_of(edge));
      return variable != state_.end() ? variable->second : lookup(edge);
    });
    Items results = Node(*vertex.def, inputs, usage.ports, builder_, weight_).convert();
    if (effect_of(vertex.op()) == Effect::Write) {
      state_[resource_of(vertex)] = results[0];
      ++writes_;
    }
    if (auto input = feeds_.overrides.find({&vertex}); input != feeds_.overrides.end())
      return {given_or(input->second, results[0].tensor())};
    return results;
  }

  // The variables that a choice or a loop writes pass through it as more results, after its own.

  Edges written_by(const Vertex& vertex) {
    Edges all;
    for (const Block& block : vertex.blocks) {
      for (const Edge& resource : written_in_[block.scope]) {
        if (!contains(all, resource)) all.push_back(resource);
      }
    }
    return all;
  }

  Items with_state(Items own, const Edges& resources) {
    return concat(std::move(own), map(resources, [this](const Edge& resource) { return state_[resource]; }));
  }

  Items take_state(Items all, const Edges& resources) {
    for (size_t i = resources.size(); i-- > 0; all.pop_back()) state_[resources[i]] = all.back();
    return all;
  }

  Items write_block(const Block& block, const Ints& ports) {
    ScopeExit leave([this, mark = history_.size()] { forget_since(mark); });
    Edges effects = map(block.results, [](const Edge& edge) { return Edge{edge.from, Edge::control}; });
    return evaluate(permuted(block.results, ports), concat(effects, block.effects), block.scope);
  }

  Items choose(const Vertex& vertex, const Ints& ports) {
    Value selector = lookup(vertex.inputs[0]).tensor();
    Edges resources = written_by(vertex);
    Items before = with_state({}, resources);
    // An index that is out of range selects the last branch.
    std::function<Items(size_t)> from = [&, origin = builder_.origin()](size_t k) {
      auto own = [&] {
        take_state(before, resources);
        return with_state(write_block(vertex.blocks[k], ports), resources);
      };
      if (k + 1 == vertex.blocks.size()) return own();
      builder_.set_origin(origin);
      return write_choice(
          vertex.selects_by_index ? equal(reshape(selector, {}), static_cast<double>(k)) : truth_of(selector),
          own, [&] { return from(k + 1); });
    };
    return take_state(from(0), resources);
  }

  Items iterate(const Vertex& vertex, const Ints& ports) {
    size_t mark = history_.size();
    ScopeExit leave([&] { forget_since(mark); });
    Edges resources = written_by(vertex);
    auto goes_on = [&](const Items& state) {
      forget_since(mark);
      take_state(state, resources);
      for (size_t i = 0; i < ports.size(); ++i) define(vertex.variables[ports[i]], {state[i]});
      size_t writes = writes_;
      Value holds = truth_of(evaluate({vertex.condition}, {}, vertex.blocks[0].scope)[0].tensor());
      if (writes_ != writes)
        throw Error(ErrorKind::Unsupported, "a loop's condition cannot write a variable");
      return holds;
    };
    auto step = [&](const Items&) { return with_state(write_block(vertex.blocks[0], ports), resources); };
    Items start = with_state(lookup_all(permuted(vertex.inputs, ports)), resources);
    return take_state(write_loop(builder_, start, goes_on, step), resources);
  }

  const Selection& selection_;
  const Feeds& feeds_;
  ir::Builder& builder_;
  const ReadWeight& weight_;
  const std::string& file_;
  int64_t budget_;  ///< Each level of loops multiplies how often a vertex is written.
  std::unordered_map<const Vertex*, Items> written_;
  std::vector<const Vertex*> history_;
  std::map<const Scope*, Edges> written_in_;  ///< The variables, also those of inner scopes.
  std::map<Edge, Item> state_;                ///< What each of them holds now.
  size_t writes_ = 0;
};

/// Where the supported part of a graph meets the rest.
struct Cuts {
  std::set<std::string> inputs, outputs;

  explicit Cuts(const Selection& selection) {
    for (const Vertex* vertex : selection.running()) {
      if (vertex->role != Role::Operator || vertex->scope->depth > 0 || vertex->op() == "Identity") continue;
      for (const Edge& input : vertex->inputs) {
        Edge source = source_of(input);
        if (lacks_converter(*source.from) && !lacks_converter(*vertex)) inputs.insert(to_string(source));
        if (lacks_converter(*vertex) && !lacks_converter(*source.from) && !source.from->inputs.empty())
          outputs.insert(to_string(source));
      }
    }
  }
};

}  // namespace

bool lacks_converter(const Vertex& vertex) {
  return vertex.role == Role::Operator && find_converter(vertex.op()) == nullptr &&
         ir::find_stand_in(vertex.op()) == nullptr;
}

Translation translate(const Selection& selection, const Edges& outputs, const Feeds& feeds,
                      ir::Builder& builder, const ReadWeight& weight, const std::string& file) {
  const Scope* root = outputs[0].from->scope;
  while (root->parent != nullptr) root = root->parent;
  return Translator(selection, feeds, builder, weight, file).write_graph(outputs, root);
}

std::optional<Error> find_missing(const Selection& selection) {
  MissingOperators missing;
  for (const Vertex* vertex : selection.running()) {
    if (lacks_converter(*vertex)) missing.add(quote(vertex->op()), describe(*vertex));
  }
  if (missing.empty()) return std::nullopt;
  Error error = missing.error();
  Cuts cuts(selection);
  auto some = [](const std::set<std::string>& names) {
    return join(std::vector(names.begin(), std::next(names.begin(), std::min<int64_t>(std::ssize(names), 8))),
                ", ", quote);
  };
  if (!cuts.outputs.empty()) error.hint(fmt::format("here that would be outputs=[{}]", some(cuts.outputs)));
  if (!cuts.inputs.empty())
    error.hint(fmt::format("inputs=[{}] or --input-name compiles the part after them, with shapes= if needed",
                           some(cuts.inputs)));
  return error;
}

}  // namespace ferrule::import::tensorflow
