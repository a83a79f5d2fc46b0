#include "ir/types/solver.h"

#include "ir/types/relations.h"

namespace ferrule::ir {

std::optional<Type> Solver::result_of(TypeRelation relation) {
  relation.args.resize(relation.inputs);
  // An item keeps its unknowns, through which a reference in it can still widen.
  if (relation.name == item_relation && relation.inputs == 1 &&
      unifier_.head(relation.args[0]).as<TupleType>() != nullptr) {
    relation.args[0] = unifier_.head(relation.args[0]);
  } else {
    relation = unifier_.resolve(Type::make(std::move(relation))).get<TypeRelation>();
  }
  if (std::ranges::none_of(relation.args, Unifier::is_undecided)) return apply_relation(relation);

  Types decided =
      map(relation.args, [](const Type& arg) { return Unifier::is_undecided(arg) ? Type() : arg; });
  Types suggested = suggest_inputs(relation, decided);
  for (size_t i = 0; i < std::min(suggested.size(), decided.size()); ++i) {
    if (!decided[i] && suggested[i]) unifier_.flow(suggested[i], relation.args[i]);
    relation.args[i] = unifier_.resolve(relation.args[i]);
  }
  if (std::ranges::any_of(relation.args, Unifier::is_undecided)) return std::nullopt;
  return apply_relation(relation);
}

Type Solver::relate(std::string name, Types inputs, std::vector<NamedAttr> attrs, const Origin& origin) {
  auto count = std::ssize(inputs);
  TypeRelation relation{std::move(name), std::move(inputs), count, std::move(attrs)};
  if (std::optional<Type> result = result_of(relation)) return *result;
  Type result = relation.args.emplace_back(unifier_.unknown());
  waiting_.push_back({Type::make(std::move(relation), origin)});
  return result;
}

void Solver::collect_obligations(const Origin& use) {
  for (const Type& constraint : std::exchange(unifier_.obligations, {})) {
    if (constraint.as<TypeRelation>() != nullptr) waiting_.push_back({constraint, use});
  }
  if (waiting_.size() > 1 << 20) {
    throw Error(ErrorKind::Unsupported, "over a million operator calls are waiting for their types")
        .hint("annotate the parameters of the functions that make them");
  }
}

bool Solver::decide(const Waiting& waiting) {
  const auto& relation = waiting.relation.get<TypeRelation>();
  bool is_identity = relation.name == identity_relation;
  if (is_identity && relation.args.empty()) return true;
  try {
    std::optional<Type> result = is_identity ? relation.args[0] : result_of(relation);
    if (!result) return false;
    try {
      for (const Type& output : std::span(relation.args).subspan(is_identity ? 1 : relation.inputs))
        unifier_.flow(*result, is_identity ? unifier_.resolve(output) : output);
    } catch (const Error& error) {
      throw error.within(printable(relation.name));
    }
  } catch (Error& error) {
    error.at(waiting.relation.origin());
    if (waiting.use) error.note("in the function used at " + to_string(waiting.use));
    throw;
  }
  return true;
}

Types Solver::settle(size_t first) {
  auto start = [&] { return waiting_.begin() + static_cast<int64_t>(first); };
  for (bool advanced = true; advanced; collect_obligations({})) {
    auto end =
        std::remove_if(start(), waiting_.end(), [this](const Waiting& waiting) { return decide(waiting); });
    advanced = end != waiting_.end();
    waiting_.erase(end, waiting_.end());
  }
  Types left =
      map(std::span(start(), waiting_.end()), [](const Waiting& waiting) { return waiting.relation; });
  waiting_.resize(first);
  return left;
}

}  // namespace ferrule::ir
