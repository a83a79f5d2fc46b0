#include "driver/debug_executor.h"

#include "arith/rewrite.h"
#include "kernels/generate.h"
#include "passes/passes.h"
#include "runtime/library.h"

namespace ferrule::driver {
namespace {

using runtime::Tensor;

class DebugExecutor final : public runtime::Executor {
 public:
  DebugExecutor(const ir::Function& function, const Context& context)
      : function_(function), interface_(function), kernels_(kernels::generate_plain) {
    for (const ir::Binding& binding : function.bindings()) {
      Step& step = steps_.emplace_back(Step{binding});
      if (!binding.var) continue;
      step.binding.value = passes::outline({binding});
      step.kernel = kernels_.add(step.binding.value);
      for (const ir::Expr& arg : arguments_of(step.binding.value)) last_use_[arg] = steps_.size() - 1;
    }
    for (const ir::Expr& result : function.results()) last_use_[result] = steps_.size();
    library_ = std::make_unique<runtime::Library>(kernels_.compile(context).view);
  }

  const runtime::Signature& signature() const override { return interface_.signature; }
  const runtime::Program* program() const override { return nullptr; }

 private:
  struct Step {
    ir::Binding binding;
    int32_t kernel = -1;
  };

  struct Run {
    Ints symbols;
    arith::Substitution sizes;
    std::unordered_map<ir::Expr, Tensor> values;

    int64_t evaluate(const ir::Dim& size) const { return substitute(size, sizes)->value; }
    Ints evaluate(const ir::Dims& dims) const {
      return map(dims, [this](const ir::Dim& size) { return evaluate(size); });
    }
    const Tensor& value(const ir::Expr& atom) const {
      return atom.as<ir::Constant>() != nullptr ? atom.get<ir::Constant>().value : values.at(atom);
    }
  };

  std::vector<Tensor> execute(std::span<const Tensor> inputs,
                              const runtime::RunOptions& options) const override {
    Run run;
    signature().bind(inputs, run.symbols);
    run.sizes = pair_up(interface_.symbols, ir::to_dims(run.symbols));
    for (size_t i = 0; i < inputs.size(); ++i) run.values[function_.params[i]] = inputs[i];
    for (size_t i = 0; i < steps_.size(); ++i) {
      try {
        perform(steps_[i], run);
      } catch (Error& error) {
        throw error.at(steps_[i].binding.value.origin());
      }
      for (const ir::Expr& arg : arguments_of(steps_[i].binding.value)) {
        if (last_use_.at(arg) == i) run.values.erase(arg);
      }
    }
    return map(iota(0, std::ssize(function_.results())), [&](int64_t i) {
      const Tensor& value = run.value(function_.results()[i]);
      if (!options.out.empty()) signature().check_destination(i, options.out[i], value.shape);
      Tensor output = options.out.empty() ? Tensor::empty(value.dtype, value.shape) : options.out[i];
      output.copy_from(value.data);
      return output;
    });
  }

  void perform(const Step& step, Run& run) const {
    if (const auto* check = step.binding.value.as<ir::Require>()) {
      if (run.evaluate(check->condition) == 0) throw signature().unmet(check->message, run.symbols);
      return;
    }
    ir::TensorInfo info = info_of(step.binding.var);
    Tensor result = run.values[step.binding.var] = Tensor::empty(info.dtype, run.evaluate(info.shape));
    if (result.count() == 0) return;
    const loop::Kernel& kernel = kernels_.kernels()[step.kernel];
    std::vector<void*> buffers = concat(
        map(arguments_of(step.binding.value), [&](const ir::Expr& arg) { return run.value(arg).data; }),
        {result.data});
    std::shared_ptr<void> scratch =
        runtime::allocate(run.evaluate(scratch_offset(kernel, kernel.scratch.size())));
    if (library_->kernel(kernel.name)(buffers.data(), run.evaluate(kernel.sizes).data(), scratch.get(), 0,
                                      1) != 0)
      throw runtime::index_error();
  }

  ir::Function function_;
  Interface interface_;
  KernelSet kernels_;
  std::vector<Step> steps_;
  std::unordered_map<ir::Expr, size_t> last_use_;
  std::unique_ptr<runtime::Library> library_;
};

}  // namespace

std::unique_ptr<runtime::Executor> make_debug_executor(const ir::Function& function, const Context& context) {
  return std::make_unique<DebugExecutor>(function, context);
}

}  // namespace ferrule::driver
