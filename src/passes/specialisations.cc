#include "passes/specialisations.h"

#include "ir/structural.h"

namespace ferrule::passes {
namespace {

/// Inlining is for the sake of fusion, which a branch cuts short.
int64_t cost_of_inlining(const ir::Function& function) {
  constexpr int64_t per_branch = 100;
  auto is_branch = [](const ir::Binding& binding) {
    return binding.value.kind() == ir::NodeKind::If || binding.value.kind() == ir::NodeKind::Match;
  };
  return 1 + std::ssize(function.bindings()) +
         per_branch * std::ranges::count_if(function.bindings(), is_branch);
}

bool is_handed_on(const ir::Expr& param, const ir::Expr& function) {
  bool found = false;
  walk(function, [&](const ir::Ref& node) {
    const auto* call = node.as<ir::Call>();
    found = found || (call != nullptr && contains(call->args, param));
    return !found && is_compound(node.kind());
  });
  return found;
}

}  // namespace

std::string Specialisations::name_for(const Callable& callable, const ir::Exprs& weights) {
  const ir::Definition& definition = checker_.definition(callable.global);
  Request request{callable.global, callable.function, {}, weights};
  ir::Types arguments;
  for (const ir::Type& param : definition.type.get<ir::FuncType>().type_params) {
    if (!definition.needs_specialising()) break;
    // The caller's sizes mean nothing inside.
    arguments.push_back(request.types[param] = forget_sizes(callable.environment.resolve(param),
                                                            [](const ir::Dim&) { return false; }));
  }
  std::string key = fingerprint(ir::Type::make(ir::TupleType{arguments}));
  for (size_t i = 0; i < weights.size(); ++i) {
    if (weights[i]) key += fmt::format("{}:{}", i, weights[i].identity());
  }
  auto [at, is_new] = names_.try_emplace({callable.global, key});
  if (!is_new) return at->second;
  for (size_t n = names_.size(); !taken_.insert(request.name).second; ++n)
    request.name = fmt::format("{}_{}", callable.global, n);
  return at->second = waiting_.emplace_back(std::move(request)).name;
}

std::optional<Specialisations::Request> Specialisations::next_request() {
  if (waiting_.empty()) return std::nullopt;
  Request next = std::move(waiting_.front());
  waiting_.pop_front();
  return next;
}

ir::Exprs Specialisations::weights_among(const Callable& callable, const std::vector<Known>& args) {
  return map(iota(0, std::ssize(args)), [&](int64_t i) {
    const auto* checked = args[i]->as<Checked>();
    const auto* constant = checked != nullptr ? checked->atom.as<ir::Constant>() : nullptr;
    // Smaller ones are computed while normalising, so there might be no end of them.
    bool is_weight = constant != nullptr && constant->value.count() > ir::Builder::small_count &&
                     is_handed_on(callable.function.get<ir::Function>().params[i], callable.function);
    return is_weight ? checked->atom : ir::Expr();
  });
}

bool Specialisations::allows_inlining(const Callable& callable) {
  bool is_recursive = callable.var ? checker_.typing().recursive.contains(callable.var)
                                   : checker_.definition(callable.global).is_recursive;
  if (is_recursive || (copied_ > inlining_budget && written_.contains(callable.function))) return false;
  count_copy(callable.function);
  return true;
}

void Specialisations::count_copy(const ir::Expr& function) {
  // A function has to be written out once in any case.
  if (!written_.insert(function).second) copied_ += cost_of_inlining(function.get<ir::Function>());
  if (copied_ < 4 * inlining_budget) return;
  throw Error(ErrorKind::Unsupported, "closures that use one another need too many copies")
      .at(function.origin())
      .hint("annotate their parameters, or make them functions of the module");
}

}  // namespace ferrule::passes
