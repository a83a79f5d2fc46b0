#include "tools/bisect.h"

#include "ir/op.h"
#include "ir/walk.h"

namespace ferrule::tools {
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
    for (const ir::Expr& var : variables_of(body.bindings[step].pattern)) {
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

/// The first cut that no result of `step` reaches, or the end.
size_t cut_past_results(const std::vector<Lifetime>& lifetimes, size_t step, size_t end) {
  size_t past = step + 1;
  for (const Lifetime& lifetime : lifetimes) {
    if (lifetime.made == step) past = std::max(past, lifetime.last_used + 1);
  }
  return std::min(past, end);
}

}  // namespace

std::optional<Divergence> find_divergence(const import::Source& source, const driver::CompileOptions& options,
                                          const std::vector<runtime::Value>& arguments,
                                          std::optional<double> tolerance) {
  ir::Module module = driver::import_normalized(source, options).module;
  const std::vector<ir::Binding>& bindings = module.main().bindings();
  std::vector<Lifetime> lifetimes = lifetimes_in(module.main().body.get<ir::Let>());
  auto run_until = [&](size_t steps, const std::vector<Lifetime>& results, bool optimises) {
    driver::CompileOptions own = optimises ? options : driver::CompileOptions{.executor = "debug"};
    static_cast<import::ImportOptions&>(own) = {};
    own.cache = false;
    std::vector<runtime::Value> given = arguments;
    return driver::compile({.module = cut_short(module, steps, results)}, own)->run(given);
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
    return driver::compare(run_until(steps, live, /*optimises=*/true), runtime::Value::tuple(wanted),
                           tolerance);
  };
  driver::Comparison whole = compare_after(bindings.size());
  if (whole.is_close) return std::nullopt;
  std::map<size_t, driver::Comparison> differing = {{bindings.size(), whole}};
  size_t agrees = 0;
  auto differs_after = [&](size_t steps) {
    if (differing.contains(steps)) return true;
    driver::Comparison there = compare_after(steps);
    if (there.accounts_for(whole.error)) return differing.emplace(steps, there).second;
    differing.erase(differing.begin(), differing.lower_bound(agrees = steps));
    return false;
  };
  // A large difference that does no harm, as in a mean that is all but 0, is gone a few uses later.
  auto lasts = [&](size_t steps) {
    constexpr int most_uses = 4;
    for (int use = 0; use < most_uses; ++use) {
      steps = cut_past_results(lifetimes, steps - 1, bindings.size());
      if (!differs_after(steps)) return false;
    }
    return true;
  };
  while (true) {
    while (differing.begin()->first - agrees > 1)
      differs_after(std::midpoint(agrees, differing.begin()->first));
    auto [steps, comparison] = *differing.begin();
    if (!lasts(steps)) continue;
    const ir::Expr& step = bindings[steps - 1].value;
    const auto* call = step.as<ir::OpCall>();
    return Divergence{step.origin(), call != nullptr ? call->op->name : to_string(step.kind()), comparison};
  }
}

}  // namespace ferrule::tools
