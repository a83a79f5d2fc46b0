#include "driver/pipeline.h"

#include <cstdio>

#include "emit/bytecode.h"
#include "ir/text.h"
#include "passes/passes.h"
#include "runtime/machine.h"

namespace ferrule::driver {
namespace {

using Functions = std::vector<ir::Function>;

void dump_after(const char* pass, const ir::Module& module) {
  if (!emit::wants_dump(pass)) return;
  ir::Weights weights = emit::wants_dump("weights") ? ir::Weights::Written : ir::Weights::Elided;
  std::fputs(fmt::format("# after {}\n{}", pass, to_text(module, weights)).c_str(), stderr);
}

using Pass = std::function<Functions(Functions)>;

/// The tests set FERRULE_VERIFY, which checks what each pass gives.
Pass verified(const char* name, const Pass& pass) {
  if (std::getenv("FERRULE_VERIFY") == nullptr) return pass;
  return [=](Functions functions) {
    Functions results = pass(std::move(functions));
    for (const ir::Function& result : results) passes::verify(result, name);
    return results;
  };
}

/// Runs a pass on all the dataflow functions of the module at once.
ir::Module apply_pass(ir::Module module, Form form, const Pass& pass) {
  Functions regions;
  if (form == Form::Graph) {
    regions.push_back(std::exchange(module, {}).main());  // So the pass can free what it replaces.
    return as_module(pass(std::move(regions))[0]);
  }
  passes::map_regions(module, [&](const ir::Function& region) { return regions.emplace_back(region); });
  regions = pass(regions);
  auto next = regions.begin();
  return passes::map_regions(module, [&](const ir::Function&) { return std::move(*next++); });
}

}  // namespace

// The results share one block, so that small weights lie in huge pages too.
std::vector<runtime::Tensor> evaluate_constants(const ir::Function& function, const emit::Context& outer) {
  emit::Context host{Target::named("cpu"), outer.threads, [&](std::string_view, size_t done, size_t total) {
                       outer.progress("preparing weights", done, total);
                     }};
  ir::Function wide =
      passes::expand_layers(passes::assign_precision(as_module(function), host.target).main(), host.target);
  ir::Function fused =
      passes::fuse(passes::select_kernels(wide, host.target, {.winograd = false}), host.target);
  emit::ProgramWriter writer(fused, host);
  writer.copies_borrowed_constants = false;
  writer.add_region(fused, {});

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
  runtime::Machine(writer.finish(), host.threads).run({}, {.out = results});
  return results;
}

ir::Module optimize(ir::Module module, Form form, const emit::Context& context) {
  using ir::Function;
  auto each = [](auto pass) { return [pass](const Functions& functions) { return map(functions, pass); }; };
  auto evaluate = [&](const Function& constants) { return evaluate_constants(constants, context); };
  const std::vector<std::pair<const char*, Pass>> pipeline = {
      {"recognise", each(passes::recognise)},
      {"halve_weights", each([&](const Function& f) {
         DType half = context.selection.half;
         return half == DType::Unknown ? f : passes::halve_weights(f, half, context.target, evaluate);
       })},
      {"expand_layers", each([&](const Function& f) { return passes::expand_layers(f, context.target); })},
      {"sink_transposes", each(passes::sink_transposes)},
      {"simplify", each(passes::simplify)},
      {"select_kernels",
       each([&](const Function& f) { return passes::select_kernels(f, context.target, context.selection); })},
      {"tabulate", each([&](const Function& f) { return passes::tabulate(f, context.target); })},
      {"requantize", each(passes::requantize)},
      {"fold_constants", [&](Functions all) { return passes::fold_constants(std::move(all), evaluate); }},
      {"fuse", each([&](const Function& f) { return passes::fuse(f, context.target); })},
  };
  dump_after("normalize", module);
  dump_after("assign_precision", module = passes::assign_precision(std::move(module), context.target));
  if (form == Form::Bytecode) {
    dump_after("batch_recurrences", module = passes::batch_recurrences(module));
    dump_after("outline_regions", module = passes::outline_regions(module));
  }
  for (const auto& [name, pass] : pipeline) {
    context.progress(name, 0, 0);
    dump_after(name, module = apply_pass(std::move(module), form, verified(name, pass)));
  }
  return module;
}

runtime::Program emit_program(const ir::Module& module, Form form, const emit::Context& context) {
  emit::ProgramWriter writer(module.main(), context);
  if (form == Form::Graph) {
    writer.add_region(module.main(), writer.interface.symbols);
  } else {
    emit::emit_bytecode(module, writer);
  }
  return writer.finish();
}

}  // namespace ferrule::driver
