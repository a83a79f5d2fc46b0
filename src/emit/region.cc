#include "emit/region.h"

#include <unordered_set>

#include "arith/rewrite.h"
#include "emit/plan_memory.h"
#include "kernels/work.h"
#include "loop/builder.h"
#include "ops/core/layout.h"

namespace ferrule::emit {
namespace {

using runtime::Place;

const ir::Function& group_of(const ir::Binding& binding) {
  return binding.value.get<ir::Call>().callee.get<ir::Function>();
}

/// A call of a kernel that copies `x`.
ir::Binding copy_of(const ir::Expr& x, const Origin& origin) {
  ir::TensorInfo info = info_of(x);
  ir::OpCall same{&ir::op_named(ops::Broadcast::name), ir::encode_attrs(ops::Broadcast{info.shape}), {x}};
  ir::Binding copy{make_var("", info), ir::Expr::make(std::move(same), origin)};
  return {copy.var(), passes::outline({copy})};
}

class RegionWriter {
 public:
  explicit RegionWriter(ProgramWriter& writer) : writer_(writer) {}

  runtime::Region write(const ir::Function& function, const ir::Dims& symbols) {
    region_.symbols = map(symbols, [this](const ir::Dim& size) { return writer_.interface.name_of(size); });
    for (size_t i = 0; i < function.params.size(); ++i) add_buffer(function.params[i], Place::Input, i);
    find_last_uses(function);
    for (const ir::Binding& binding : function.bindings()) {
      writer_.context.progress("generating kernels", &binding - function.bindings().data(),
                               function.bindings().size());
      if (const auto* check = binding.value.as<ir::Require>()) {
        region_.guards.push_back({size_register(cast(DType::I64, check->condition)), check->message,
                                  to_string(binding.value.origin())});
      } else if (const auto* reshape = binding.value.as<ir::OpCall>()) {
        int32_t same = buffer_of(reshape->args[0]);
        buffers_[binding.var()] = same;
      } else if (group_of(binding).bindings().back().value.get<ir::OpCall>().op->updates_first_operand) {
        add_update(binding);
      } else {
        add_launch(binding, add_buffer(binding.var(), Place::Arena, 0));
      }
    }
    for (const ir::Expr& result : function.results()) add_result(result);
    plan_memory(region_, typical_bytes_);
    add_sizes(symbols);
    return std::move(region_);
  }

 private:
  /// A reshape shares its operand's memory, so its uses count as the operand's.
  ir::Expr owner_of(const ir::Expr& atom) const { return owners_.contains(atom) ? owners_.at(atom) : atom; }

  void find_last_uses(const ir::Function& function) {
    for (const ir::Binding& binding : function.bindings()) {
      if (const auto* reshape = binding.value.as<ir::OpCall>())
        owners_[binding.var()] = owner_of(reshape->args[0]);
      if (binding.value.as<ir::Call>() == nullptr) continue;
      for (const ir::Expr& arg : arguments_of(binding.value)) last_uses_[owner_of(arg)] = &binding;
    }
    for (const ir::Expr& result : function.results()) last_uses_[owner_of(result)] = nullptr;
  }

  /// An operator that changes part of its first operand works in that operand's memory, if nothing needs the
  /// old elements. Otherwise they are copied first. For an input, only the run can tell.
  void add_update(const ir::Binding& binding) {
    const ir::Function& group = group_of(binding);
    const ir::Exprs &args = binding.value.get<ir::Call>().args,
                    &inner = group.bindings().back().value.get<ir::OpCall>().args;
    const ir::Expr& old = args[std::ranges::find(group.params, inner[0]) - group.params.begin()];
    auto shares_memory = [&](const ir::Expr& arg) { return owner_of(arg) == owner_of(old); };
    int64_t reads = 0;
    for (const ir::Binding& each : group.bindings())
      reads += std::ranges::count(each.value.get<ir::OpCall>().args, inner[0]);
    bool is_free = last_uses_[owner_of(old)] == &binding && std::ranges::count_if(args, shares_memory) == 1 &&
                   reads == 1;
    int32_t updated = buffer_of(old);
    if (runtime::Buffer source = region_.buffers[updated]; !is_free || source.place != Place::Arena) {
      ir::Binding copy = copy_of(old, binding.value.origin());
      updated = add_buffer(copy.var(), Place::Arena, 0);
      add_launch(copy, updated);
      // A constant with one element is part of the kernel, and so is no operand.
      region_.launches.back().is_copy = region_.launches.back().buffers.size() == 2;
      if (is_free && source.place == Place::Input) updated_inputs_[updated] = source.index;
    }
    buffers_[binding.var()] = updated;
    add_launch(binding, updated);
  }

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
    region_.size_kernels.push_back(writer_.kernels.add(std::move(kernel)));
  }

  int32_t add_buffer(const ir::Expr& atom, Place place, size_t index) {
    ir::TensorInfo info = info_of(atom);
    region_.buffers.push_back({place, static_cast<int32_t>(index), info.dtype, size_registers(info.shape)});
    typical_bytes_.push_back(estimate(info.count()) * byte_size(info.dtype));
    return buffers_[atom] = static_cast<int32_t>(region_.buffers.size() - 1);
  }

  int32_t buffer_of(const ir::Expr& atom) {
    if (auto known = buffers_.find(atom); known != buffers_.end()) return known->second;
    if (std::optional<int32_t> prepared = writer_.number_of_prepared(atom))
      return add_buffer(atom, Place::Prepared, *prepared);
    return add_buffer(atom, Place::Constant, writer_.add_constant(atom.get<ir::Constant>().value));
  }

  void add_launch(const ir::Binding& binding, int32_t result) {
    size_t first = region_.launches.size();
    for (const KernelCall& use :
         writer_.kernels.add(binding.value, writer_.dead_weights.slow_down(binding.value))) {
      add_launch(binding.value.get<ir::Call>(), use, result);
      region_.launches.back().is_alternative = region_.launches.size() > first + 1;
    }
  }

  void add_launch(const ir::Call& call, const KernelCall& use, int32_t result) {
    runtime::Launch launch{use.kernel, map(call.args, [this](const ir::Expr& arg) { return buffer_of(arg); }),
                           size_registers(use.sizes), size_register(use.max_tasks),
                           size_register(use.scratch_bytes)};
    launch.buffers.push_back(result);
    launch.origins = map(call.callee.get<ir::Function>().bindings(),
                         [](const ir::Binding& inner) { return to_string(inner.value.origin()); });
    launch.precision = kernels::precision_of(call.callee.get<ir::Function>());
    kernels::Work work = kernels::work_of(call);
    launch.flops = size_register(work.flops);
    launch.bytes = size_register(work.bytes);
    launch.weight_bytes = size_register(work.weight_bytes);
    region_.launches.push_back(std::move(launch));
  }

  /// The kernel that computes an output writes straight into it.
  void add_result(const ir::Expr& atom) {
    int32_t number = buffer_of(atom);
    runtime::Result result{number, size_registers(info_of(atom).shape)};
    if (runtime::Buffer& buffer = region_.buffers[number]; buffer.place == Place::Arena) {
      if (updated_inputs_.contains(number)) result.updated_input = updated_inputs_[number];
      buffer.place = Place::Output;
      buffer.index = static_cast<int32_t>(region_.results.size());
    }
    region_.results.push_back(std::move(result));
  }

  ProgramWriter& writer_;
  runtime::Region region_;
  std::unordered_map<ir::Expr, int32_t> buffers_;
  std::unordered_map<ir::Expr, ir::Expr> owners_;
  std::unordered_map<ir::Expr, const ir::Binding*> last_uses_;  ///< Null for a result.
  std::map<int32_t, int32_t> updated_inputs_;                   ///< By the buffer that starts as their copy.
  Ints typical_bytes_;
  std::unordered_map<ir::Dim, int32_t> registers_;
  ir::Dims sizes_;
};

}  // namespace

runtime::Region write_region(ProgramWriter& writer, const ir::Function& function, const ir::Dims& symbols) {
  return RegionWriter(writer).write(function, symbols);
}

}  // namespace ferrule::emit
