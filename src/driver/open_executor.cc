#include "driver/open_executor.h"

#include "driver/lazy_executor.h"
#include "emit/interface.h"
#include "import/inputs.h"
#include "ir/text.h"
#include "support/stack.h"

namespace ferrule::driver {
namespace {

using runtime::Value;
using runtime::ValueKind;

bool is_open_param(const ir::Type& type, const ir::Definition& entry) {
  bool is_open = false;
  walk(type, [&](const ir::Ref& node) {
    if (const auto* tensor = node.as<ir::TensorType>())
      is_open |= (tensor->dtype == DType::Unknown && !tensor->dtype_var) ||
                 (tensor->rank < 0 && tensor->shape_var.as<ir::TypeVar>() == nullptr);
    is_open |= node.as<ir::TypeVar>() != nullptr && entry.needs_specialising();
    return is_type(node.kind());
  });
  return is_open;
}

/// Only a size of 1 is taken as it is: it decides how operators broadcast.
ir::Type tensor_type_of(const Value& value, bool keeps_ones) {
  DType dtype =
      value.kind() == ValueKind::Number ? convert_number(value, DType::Unknown).dtype() : value.dtype();
  return ir::TensorInfo{
      dtype,
      map(value.shape(), [&](int64_t size) { return size == 1 && keeps_ones ? ir::Dim(1) : ir::any_size(); })}
      .type();
}

/// An expression with the type of `value`, as far as a look at a few of its parts can tell.
ir::Expr sample_of(const Value& value, bool is_in_container, int& budget) {
  require_stack();
  auto samples = [&](std::span<const Value> items, bool contained) {
    return map(items, [&](const Value& item) { return sample_of(item, contained, budget); });
  };
  if (value.is_tensor() || value.kind() == ValueKind::Number)
    return ir::Expr::make(ir::Var{"", tensor_type_of(value, !is_in_container)});
  if (value.kind() == ValueKind::Tuple)
    return ir::Expr::make(ir::Tuple{samples(value.items(), is_in_container)});
  if (--budget < 0) return ir::Expr::make(ir::Var{});
  switch (value.kind()) {
    case ValueKind::Array:
      return ir::Expr::make(ir::Array{samples(value.items().first(value.items().empty() ? 0 : 1), true)});
    case ValueKind::Data:
      return ir::Expr::make(ir::Construct{std::string(value.constructor()), samples(value.items(), true)});
    case ValueKind::Ref:
      return ir::Expr::make(ir::RefNew{sample_of(value.to<runtime::RefObject>().read(), true, budget)});
    default: return ir::Expr::make(ir::Var{});
  }
}

runtime::Signature signature_of(const ir::Definition& entry, const import::PortNotes& notes) {
  emit::Interface interface(entry.function.get<ir::Function>(), entry.type.get<ir::FuncType>());
  emit::annotate(interface.signature, notes);
  return std::move(interface.signature);
}

class OpenExecutor final : public LazyExecutor {
 public:
  OpenExecutor(import::Imported program, const ir::Definition& entry, std::string device,
               CompileEntry compile)
      : LazyExecutor(signature_of(entry, program.ports), std::move(device)),
        program_(std::move(program)),
        compile_(std::move(compile)) {
    const ir::Types& params = entry.type.get<ir::FuncType>().params;
    std::ranges::copy_if(iota(0, std::ssize(params)), std::back_inserter(open_),
                         [&](int64_t i) { return is_open_param(params[i], entry); });
  }

  const runtime::Program& program() const override {
    throw Error(ErrorKind::Value,
                "the model is compiled at each call's dtypes and ranks, so it cannot be saved")
        .hint("give a full type to " + join(open_, " and ", [this](int64_t i) {
                const runtime::Port& port = signature().inputs[i];
                return fmt::format("input {}, which is {}", quote(port.name), port.type);
              }));
  }

 private:
  Variant variant_for(std::span<const Value> inputs, const Ints& /*symbols*/) const override {
    ir::Types types(inputs.size());
    for (int64_t i : open_) types[i] = type_of(inputs[i]);
    return {join(ir::to_strings(types)), [this, types] { return compile_for(types); }};
  }

  ir::Type type_of(const Value& value) const {
    if (value.is_tensor()) return tensor_type_of(value, /*keeps_ones=*/true);
    int budget = 64;
    return ir::TypeChecker({.types = program_.module.types}).type_of(sample_of(value, false, budget));
  }

  std::shared_ptr<Executor> compile_for(const ir::Types& types) const {
    ir::Exprs params = program_.module.function(program_.entry).params;
    for (int64_t i : open_)
      params[i] = ir::Expr::make(ir::Var{params[i].get<ir::Var>().name, types[i]}, params[i].origin());
    return compile_(import::with_params(program_, params));
  }

  import::Imported program_;
  CompileEntry compile_;
  Ints open_;  ///< Which parameters.
};

}  // namespace

bool is_open_entry(const ir::Definition& entry) {
  return std::ranges::any_of(entry.type.get<ir::FuncType>().params,
                             [&](const ir::Type& param) { return is_open_param(param, entry); });
}

std::shared_ptr<runtime::Executor> make_open_executor(const import::Imported& program,
                                                      const ir::Definition& entry, std::string device,
                                                      CompileEntry compile) {
  return std::make_shared<OpenExecutor>(program, entry, std::move(device), std::move(compile));
}

}  // namespace ferrule::driver
