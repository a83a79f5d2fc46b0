#include "driver/pipeline.h"

#include <cstdio>

#include "driver/emit_program.h"
#include "ir/text.h"
#include "passes/passes.h"
#include "runtime/graph_executor.h"

namespace ferrule::driver {
namespace {

/// Compiles a function of constants for this machine, whatever the target, and runs it. The results share
/// one block, so that small weights lie in huge pages too.
std::vector<runtime::Tensor> evaluate_constants(const ir::Function& function, const Context& outer) {
  Context host{Target::named("cpu"), outer.threads, [&](std::string_view, size_t done, size_t total) {
                 outer.progress("preparing weights", done, total);
               }};
  runtime::GraphExecutor executor(
      emit_program(
          passes::fuse(passes::select_kernels(function, host.target, /*winograd=*/false), host.target), host),
      host.threads);

  std::vector<runtime::Tensor> results;
  Ints offsets = {0};
  for (const ir::Expr& result : function.results()) {
    results.push_back({info_of(result).dtype, ir::to_ints(info_of(result).shape).value_or(Ints())});
    offsets.push_back(offsets.back() + round_up(results.back().byte_count(), runtime::buffer_alignment));
  }
  std::shared_ptr<void> block = runtime::allocate(offsets.back());
  for (size_t i = 0; i < results.size(); ++i) {
    results[i].data = static_cast<char*>(block.get()) + offsets[i];
    results[i].owner = block;
  }
  return executor.run({}, {.out = results});
}

}  // namespace

ir::Module as_module(ir::Function function) { return {{{"main", ir::Expr::make(std::move(function))}}}; }

ir::Function optimize(ir::Function function, const Context& context) {
  using ir::Function;
  auto evaluate = [&](const Function& constants) { return evaluate_constants(constants, context); };
  const std::vector<std::pair<const char*, std::function<Function(const Function&)>>> pipeline = {
      {"sink_transposes", passes::sink_transposes},
      {"simplify", passes::simplify},
      {"select_kernels",
       [&](const Function& f) { return passes::select_kernels(f, context.target, context.winograd); }},
      {"fold_constants", [&](const Function& f) { return passes::fold_constants(f, evaluate); }},
      {"fuse", [&](const Function& f) { return passes::fuse(f, context.target); }},
  };
  for (const auto& [name, pass] : pipeline) {
    context.progress(name, 0, 0);
    function = pass(function);
    if (wants_dump(name))
      std::fputs(fmt::format("# after {}\n{}", name,
                             to_text(as_module(function),
                                     wants_dump("weights") ? ir::Weights::Written : ir::Weights::Elided))
                     .c_str(),
                 stderr);
  }
  return function;
}

}  // namespace ferrule::driver
