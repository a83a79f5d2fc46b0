#include "driver/program_writer.h"

#include <unordered_set>

#include "arith/rewrite.h"
#include "driver/plan_memory.h"
#include "ir/op.h"
#include "kernels/generate.h"
#include "kernels/work.h"
#include "loop/builder.h"

namespace ferrule::driver {

using runtime::Place;

class ProgramWriter::RegionWriter {
 public:
  explicit RegionWriter(ProgramWriter& writer) : writer_(writer) {}

  runtime::Region write(const ir::Function& function, const ir::Dims& symbols) {
    region_.symbols = map(symbols, [this](const ir::Dim& size) { return writer_.interface.name_of(size); });
    for (size_t i = 0; i < function.params.size(); ++i) add_buffer(function.params[i], Place::Input, i);
    for (const ir::Binding& binding : function.bindings()) {
      writer_.context_.progress("generating kernels", &binding - function.bindings().data(),
                                function.bindings().size());
      if (const auto* check = binding.value.as<ir::Require>()) {
        region_.guards.push_back({size_register(cast(DType::I64, check->condition)), check->message,
                                  to_string(binding.value.origin())});
      } else if (const auto* reshape = binding.value.as<ir::OpCall>()) {
        int32_t same = buffer_of(reshape->args[0]);
        buffers_[binding.var] = same;
      } else {
        add_launch(binding);
      }
    }
    for (const ir::Expr& result : function.results()) add_result(result);
    plan_memory(region_, typical_bytes_);
    add_sizes(symbols);
    return std::move(region_);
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

  void add_sizes(const ir::Dims& symbols) {
    region_.sizes = map(sizes_, [](const ir::Dim& size) { return as_int(size).value_or(0); });
    std::unordered_map<ir::Dim, int64_t> numbers;
    for (const ir::Dim& symbol : symbols) numbers.emplace(symbol, numbers.size());
    Ints open = iota(0, std::ssize(sizes_));
    std::erase_if(open, [&](int64_t i) { return is_const(sizes_[i]); });
    // LLVM takes quadratic time over one straight stretch of code.
    constexpr int64_t most_at_once = 256;
    for (int64_t first = 0; first < std::ssize(open); first += most_at_once)
      add_size_kernel(sublist(open, first, std::min(first + most_at_once, std::ssize(open))), numbers);
  }

  void add_size_kernel(const Ints& registers, const std::unordered_map<ir::Dim, int64_t>& symbols) {
    loop::Kernel kernel{"sizes",
                        {arith::data_var("symbols", DType::I64), arith::data_var("registers", DType::I64)}};
    loop::Builder b(kernel);
    std::unordered_set<ir::Dim> seen;
    for (int64_t i : registers) {
      visit(sizes_[i], [&](const ir::Dim& part) {
        if (!seen.insert(part).second) return false;
        if (symbols.contains(part)) b.assign(part, load(kernel.buffers[0], symbols.at(part)));
        return true;
      });
      b.store(kernel.buffers[1], i, sizes_[i]);
    }
    region_.size_kernels.push_back(writer_.kernels_.add(std::move(kernel)));
  }

  int32_t add_buffer(const ir::Expr& atom, Place place, size_t index) {
    ir::TensorInfo info = info_of(atom);
    region_.buffers.push_back({place, static_cast<int32_t>(index), info.dtype, size_registers(info.shape)});
    typical_bytes_.push_back(estimate(info.count()) * byte_size(info.dtype));
    return buffers_[atom] = static_cast<int32_t>(region_.buffers.size() - 1);
  }

  int32_t buffer_of(const ir::Expr& atom) {
    if (auto known = buffers_.find(atom); known != buffers_.end()) return known->second;
    return add_buffer(atom, Place::Constant, writer_.add_constant(atom.get<ir::Constant>().value));
  }

  void add_launch(const ir::Binding& binding) {
    const auto& call = binding.value.get<ir::Call>();
    KernelCall use = writer_.kernels_.add(binding.value);
    runtime::Launch launch{use.kernel, map(call.args, [this](const ir::Expr& arg) { return buffer_of(arg); }),
                           size_registers(use.sizes), size_register(use.max_tasks),
                           size_register(use.scratch_bytes)};
    launch.buffers.push_back(add_buffer(binding.var, Place::Arena, 0));
    launch.origins = map(call.callee.get<ir::Function>().bindings(),
                         [](const ir::Binding& inner) { return to_string(inner.value.origin()); });
    kernels::Work work = kernels::work_of(call);
    launch.flops = size_register(work.flops);
    launch.bytes = size_register(work.bytes);
    launch.weight_bytes = size_register(work.weight_bytes);
    region_.launches.push_back(std::move(launch));
  }

  /// The kernel that computes an output writes straight into it.
  void add_result(const ir::Expr& atom) {
    int32_t number = buffer_of(atom);
    if (runtime::Buffer& buffer = region_.buffers[number]; buffer.place == Place::Arena) {
      buffer.place = Place::Output;
      buffer.index = static_cast<int32_t>(region_.results.size());
    }
    region_.results.push_back({number, size_registers(info_of(atom).shape)});
  }

  ProgramWriter& writer_;
  runtime::Region region_;
  std::unordered_map<ir::Expr, int32_t> buffers_;
  Ints typical_bytes_;
  std::unordered_map<ir::Dim, int32_t> registers_;
  ir::Dims sizes_;
};

ProgramWriter::ProgramWriter(const ir::Function& main, const Context& context)
    : interface(main),
      program{context.target.name, context.target.architecture, context.target.features, interface.signature},
      context_(context),
      kernels_([&](const ir::Function& group) { return kernels::generate(group, context.target); }) {}

int32_t ProgramWriter::add_region(const ir::Function& function, const ir::Dims& symbols) {
  program.regions.push_back(RegionWriter(*this).write(function, symbols));
  return static_cast<int32_t>(program.regions.size() - 1);
}

int32_t ProgramWriter::add_constant(const runtime::Tensor& value) {
  auto [entry, is_new] = constants_.try_emplace({value.data, value.byte_count()},
                                                static_cast<int32_t>(program.constants.size()));
  if (!is_new) return entry->second;
  runtime::Tensor kept = value;
  if (value.borrowed && copies_borrowed_constants) {
    kept = runtime::Tensor::empty(value.dtype, value.shape);
    kept.copy_from(value.data);
  }
  program.constants.push_back({kept.bytes(), kept.owner});
  return entry->second;
}

runtime::Program ProgramWriter::finish() {
  program.device = context_.target.device;
  kernels_.compile(context_, program);
  return std::move(program);
}

}  // namespace ferrule::driver
