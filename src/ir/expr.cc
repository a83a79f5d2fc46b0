#include "ir/expr.h"

#include "arith/print.h"

namespace ferrule::ir {

std::string to_string(const TensorInfo& info) { return to_string(info.dtype) + bracketed(info.shape); }

const Function& Module::main() const {
  auto entry = functions.find("main");
  if (entry == functions.end()) throw Error(ErrorKind::Value, "the module has no function @main");
  return entry->second.get<Function>();
}

Expr make_var(std::string name, const TensorInfo& info, Origin origin) {
  return Expr::make(Var{std::move(name), info.type()}, std::move(origin));
}

Expr make_constant(runtime::Tensor value) { return Expr::make(Constant{std::move(value)}); }

Expr make_constant(DType dtype, Ints shape, const Dims& elements) {
  runtime::Tensor value = runtime::Tensor::empty(dtype, std::move(shape));
  FERRULE_ASSERT(value.count() == std::ssize(elements));
  for (int64_t i = 0; i < value.count(); ++i) write_constant(cast(dtype, elements[i]), value.element(i));
  return make_constant(std::move(value));
}

Function make_function(Exprs params, std::vector<Binding> bindings, Exprs results) {
  return {std::move(params), Expr::make(Let{std::move(bindings), Expr::make(Tuple{std::move(results)})})};
}

TensorInfo info_of(const Expr& atom) {
  if (const auto* constant = atom.as<Constant>())
    return {constant->value.dtype, to_dims(constant->value.shape)};
  const auto* var = atom.as<Var>();
  const TensorType* type = var != nullptr ? var->type.as<TensorType>() : nullptr;
  if (type == nullptr)
    throw Error(ErrorKind::Type, "a tensor is needed here, not a {}",
                (var != nullptr && var->type ? var->type : atom).kind());
  if (!type->dims || type->dtype == DType::Unknown) {
    throw Error(ErrorKind::Unsupported, "the rank and dtype of {} must be known", quote(var->name));
  }
  return {type->dtype, *type->dims};
}

const Exprs& arguments_of(const Expr& value) {
  static const Exprs none;
  if (const auto* call = value.as<OpCall>()) return call->args;
  if (const auto* call = value.as<Call>()) return call->args;
  return none;
}

bool has_fixed_attrs(const OpCall& call) {
  return std::ranges::all_of(call.attrs, [](const Attr& attr) {
    return !std::holds_alternative<Dims>(attr) || to_ints(std::get<Dims>(attr));
  });
}

std::optional<Dim> scalar_value(const Expr& atom) {
  const auto* constant = atom.as<Constant>();
  if (constant == nullptr || constant->value.count() != 1) return std::nullopt;
  return arith::read_constant(constant->value.dtype, constant->value.data);
}

Dims to_dims(const Ints& sizes) { return {sizes.begin(), sizes.end()}; }

std::optional<Ints> to_ints(const Dims& dims) {
  if (!std::ranges::all_of(dims, arith::is_const)) return std::nullopt;
  return map(dims, [](const Dim& dim) { return dim->value; });
}

}  // namespace ferrule::ir
