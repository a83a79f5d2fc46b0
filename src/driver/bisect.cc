#include "driver/bisect.h"

#include "ir/op.h"
#include "ir/walk.h"

namespace ferrule::driver {
namespace {

/// A variable of `main`, and the steps at which it is made and last used.
struct Lifetime {
  ir::Expr var;
  size_t made, last_used;
};

std::vector<Lifetime> lifetimes_in(const ir::Let& body) {
  std::vector<Lifetime> lifetimes;
  std::unordered_map<ir::Expr, size_t> numbers;
  for (size_t step = 0; step <= body.bindings.size(); ++step) {
    bool is_result = step == body.bindings.size();
    for_each_use(is_result ? body.body : body.bindings[step].value, [&](const ir::Expr& var) {
      if (auto known = numbers.find(var); known != numbers.end()) lifetimes[known->second].last_used = step;
    });
    if (is_result || body.bindings[step].value.kind() == ir::NodeKind::Function) continue;
    for (const ir::Expr& var : variables_of(body.bindings[step].var)) {
      numbers[var] = lifetimes.size();
      lifetimes.push_back({var, step, step});
    }
  }
  return lifetimes;
}

/// The first `steps` of `main`, which then gives these variables.
ir::Module cut_short(ir::Module module, size_t steps, const std::vector<Lifetime>& results) {
  ir::Function main{
      module.main().params,
      ir::Expr::make(ir::Let{
          sublist(module.main().bindings(), 0, static_cast<int64_t>(steps)),
          ir::Expr::make(ir::Tuple{map(results, [](const Lifetime& result) { return result.var; })})})};
  main.type_params = module.main().type_params;
  module.functions["main"] = ir::Expr::make(std::move(main));
  return module;
}

}  // namespace

std::optional<Divergence> find_divergence(const import::Source& source, const CompileOptions& options,
                                          const std::vector<runtime::Value>& arguments,
                                          std::optional<double> tolerance) {
  ir::Module module = normalise(source, options).module;
  const std::vector<ir::Binding>& bindings = module.main().bindings();
  std::vector<Lifetime> lifetimes = lifetimes_in(module.main().body.get<ir::Let>());
  auto run_until = [&](size_t steps, const std::vector<Lifetime>& results, bool optimises) {
    CompileOptions own = optimises ? options : CompileOptions{.executor = "debug"};
    static_cast<import::ImportOptions&>(own) = {};
    own.cache = false;
    std::vector<runtime::Value> given = arguments;
    return compile({.module = cut_short(module, steps, results)}, own)->run(given);
  };
  runtime::Value reference = run_until(bindings.size(), lifetimes, /*optimises=*/false);

  auto compare_after = [&](size_t steps) {
    std::vector<Lifetime> live;
    std::vector<runtime::Value> wanted;
    for (size_t i = 0; i < lifetimes.size(); ++i) {
      if (lifetimes[i].made >= steps || lifetimes[i].last_used < steps) continue;
      live.push_back(lifetimes[i]);
      wanted.push_back(reference.items()[i]);
    }
    return compare(run_until(steps, live, /*optimises=*/true), runtime::Value::tuple(wanted), tolerance);
  };
  size_t agrees = 0, differs = bindings.size();
  Comparison found = compare_after(differs);
  if (found.is_close) return std::nullopt;
  while (differs - agrees > 1) {
    size_t middle = std::midpoint(agrees, differs);
    Comparison there = compare_after(middle);
    (there.is_close ? agrees : differs) = middle;
    if (!there.is_close) found = there;
  }
  const ir::Expr& step = bindings[differs - 1].value;
  const auto* call = step.as<ir::OpCall>();
  return Divergence{step.origin(), call != nullptr ? call->op->name : to_string(step.kind()), found};
}

}  // namespace ferrule::driver
