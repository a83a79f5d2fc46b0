#include "emit/program_writer.h"

#include "emit/region.h"
#include "ir/structural.h"
#include "kernels/generate.h"
#include "ops/core/at_load.h"

namespace ferrule::emit {

ProgramWriter::ProgramWriter(const ir::Function& main, const Context& context)
    : context(context),
      interface(main),
      program{context.target.name, context.target.architecture, context.target.features, interface.signature},
      kernels(context,
              [&](const ir::Function& group) { return ferrule::kernels::generate(group, context.target); }) {}

int32_t ProgramWriter::add_region(const ir::Function& function, const ir::Dims& symbols) {
  std::vector<ir::Binding> in_each_run;
  for (const ir::Binding& binding : function.bindings()) {
    bool is_early = runs_at_load(binding);
    (is_early ? preparation_ : in_each_run).push_back(binding);
    if (!is_early) continue;
    prepared_.insert(binding.var());
    dead_weights.follow(binding);
  }
  program.regions.push_back(
      write_region(*this, with_body(function, std::move(in_each_run), function.results()), symbols));
  return static_cast<int32_t>(program.regions.size() - 1);
}

bool ProgramWriter::runs_at_load(const ir::Binding& binding) const {
  bool follows = false;
  for (const ir::Expr& arg : arguments_of(binding.value)) {
    if (arg.as<ir::Constant>() == nullptr && !prepared_.contains(arg)) return false;
    follows = follows || prepared_.contains(arg);
  }
  const auto* call = binding.value.as<ir::Call>();
  if (call == nullptr || !size_vars(call->callee).empty()) return follows && call == nullptr;
  const ir::Binding& last = call->callee.get<ir::Function>().bindings().back();
  return follows || ir::match<ops::AtLoad>(last.value.as<ir::OpCall>());
}

std::optional<int32_t> ProgramWriter::number_of_prepared(const ir::Expr& atom) {
  if (!prepared_.contains(atom)) return std::nullopt;
  if (!contains(prepared_results_, atom)) prepared_results_.push_back(atom);
  return static_cast<int32_t>(std::ranges::find(prepared_results_, atom) - prepared_results_.begin());
}

int32_t ProgramWriter::add_constant(const runtime::Tensor& value) {
  if (auto known = constants_.find(value.bytes()); known != constants_.end()) return known->second;
  runtime::Tensor kept = value;
  if (value.borrowed && copies_borrowed_constants) {
    kept = runtime::Tensor::empty(value.dtype, value.shape);
    kept.copy_from(value.data);
  }
  program.constants.push_back({kept.bytes(), kept.owner});
  return constants_[kept.bytes()] = static_cast<int32_t>(program.constants.size() - 1);
}

runtime::Program ProgramWriter::finish() {
  if (!prepared_results_.empty()) {
    prepared_.clear();
    program.preparation = static_cast<int32_t>(program.regions.size());
    program.regions.push_back(
        write_region(*this, ir::make_function({}, preparation_, prepared_results_), {}));
  }
  program.device = context.target.device;
  kernels.finish(program);
  return std::move(program);
}

}  // namespace ferrule::emit
