#include "driver/emit_program.h"

#include "arith/rewrite.h"
#include "driver/plan_memory.h"
#include "ir/op.h"
#include "kernels/generate.h"
#include "loop/builder.h"

namespace ferrule::driver {
namespace {

using runtime::Place;

class ProgramEmitter {
 public:
  ProgramEmitter(const ir::Function& function, const Context& context)
      : function_(function),
        context_(context),
        interface_(function),
        kernels_([&](const ir::Function& group) { return kernels::generate(group, context.target); }) {}

  runtime::Program emit() {
    program_ = {context_.target.name, context_.target.architecture, context_.target.features,
                interface_.signature};
    for (size_t i = 0; i < function_.params.size(); ++i) add_buffer(function_.params[i], Place::Input, i);
    for (const ir::Binding& binding : function_.bindings()) {
      context_.progress("generating kernels", &binding - function_.bindings().data(),
                        function_.bindings().size());
      if (const auto* check = binding.value.as<ir::Require>()) {
        program_.guards.push_back({size_register(cast(DType::I64, check->condition)), check->message,
                                   to_string(binding.value.origin())});
      } else if (const auto* reshape = binding.value.as<ir::OpCall>()) {
        int32_t same = buffer_of(reshape->args[0]);
        buffers_[binding.var] = same;
      } else {
        add_launch(binding);
      }
    }
    for (const ir::Expr& result : function_.results()) add_result(result);
    plan_memory(program_, typical_bytes_);

    program_.kernels = map(kernels_.kernels(), [](const loop::Kernel& kernel) { return kernel.name; });
    kernels_.add(size_kernel());
    program_.size_registers = static_cast<int32_t>(sizes_.size());
    program_.code = kernels_.compile(context_);
    return std::move(program_);
  }

 private:
  runtime::SizeRegister size_register(const ir::Dim& size) {
    auto [entry, is_new] = registers_.try_emplace(size, static_cast<int32_t>(sizes_.size()));
    if (is_new) sizes_.push_back(size);
    return entry->second;
  }

  std::vector<runtime::SizeRegister> size_registers(const ir::Dims& sizes) {
    return map(sizes, [this](const ir::Dim& size) { return size_register(size); });
  }

  loop::Kernel size_kernel() const {
    loop::Kernel kernel{runtime::size_kernel, {arith::data_var("registers", DType::I64)}, interface_.symbols};
    loop::Builder b(kernel);
    for (int64_t i = 0; i < std::ssize(sizes_); ++i) b.store(kernel.buffers[0], i, sizes_[i]);
    return kernel;
  }

  int32_t add_buffer(const ir::Expr& atom, Place place, size_t index) {
    ir::TensorInfo info = info_of(atom);
    program_.buffers.push_back({place, static_cast<int32_t>(index), info.dtype, size_registers(info.shape)});
    typical_bytes_.push_back(estimate(info.count()) * byte_size(info.dtype));
    return buffers_[atom] = static_cast<int32_t>(program_.buffers.size() - 1);
  }

  int32_t buffer_of(const ir::Expr& atom) {
    if (auto known = buffers_.find(atom); known != buffers_.end()) return known->second;
    runtime::Tensor value = atom.get<ir::Constant>().value;
    if (value.borrowed && !function_.params.empty()) {  // The model must outlive changes to its source file.
      runtime::Tensor copy = runtime::Tensor::empty(value.dtype, value.shape);
      copy.copy_from(value.data);
      value = copy;
    }
    program_.constants.push_back({value.bytes(), value.owner});
    return add_buffer(atom, Place::Constant, program_.constants.size() - 1);
  }

  void add_launch(const ir::Binding& binding) {
    const auto& call = binding.value.get<ir::Call>();
    runtime::Launch launch{kernels_.add(binding.value),
                           map(call.args, [this](const ir::Expr& arg) { return buffer_of(arg); })};
    launch.buffers.push_back(add_buffer(binding.var, Place::Arena, 0));
    const loop::Kernel& kernel = kernels_.kernels()[launch.kernel];
    launch.sizes = size_registers(kernel.sizes);
    launch.max_tasks = size_register(kernel.max_tasks);
    launch.scratch_bytes = size_register(scratch_offset(kernel, kernel.scratch.size()));
    launch.origins = map(call.callee.get<ir::Function>().bindings(),
                         [](const ir::Binding& inner) { return to_string(inner.value.origin()); });
    program_.launches.push_back(std::move(launch));
  }

  /// The kernel that computes an output writes straight into it.
  void add_result(const ir::Expr& atom) {
    int32_t number = buffer_of(atom);
    if (runtime::Buffer& buffer = program_.buffers[number]; buffer.place == Place::Arena) {
      buffer.place = Place::Output;
      buffer.index = static_cast<int32_t>(program_.results.size());
    }
    program_.results.push_back({number, size_registers(info_of(atom).shape)});
  }

  const ir::Function& function_;
  const Context& context_;
  Interface interface_;
  KernelSet kernels_;
  runtime::Program program_;
  std::unordered_map<ir::Expr, int32_t> buffers_;
  Ints typical_bytes_;
  std::unordered_map<ir::Dim, int32_t> registers_;
  ir::Dims sizes_;
};

}  // namespace

runtime::Program emit_program(const ir::Function& function, const Context& context) {
  return ProgramEmitter(function, context).emit();
}

}  // namespace ferrule::driver
