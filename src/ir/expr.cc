#include "ir/expr.h"

#include <array>

#include "arith/print.h"
#include "support/stack.h"

namespace ferrule::ir {
namespace {

constexpr std::array<std::string_view, 5> kind_names = {"Type", "Shape", "ShapeVar", "BaseType",
                                                        "Constraint"};

}  // namespace

std::string to_string(Kind kind) { return std::string(kind_names[static_cast<size_t>(kind)]); }

std::optional<Kind> parse_kind(std::string_view name) {
  const auto* found = std::ranges::find(kind_names, name);
  if (found == kind_names.end()) return std::nullopt;
  return static_cast<Kind>(found - kind_names.begin());
}

std::string to_string(const TensorInfo& info) { return to_string(info.dtype) + bracketed(info.shape); }

const Function& Module::function(const std::string& name) const {
  auto found = functions.find(name);
  if (found == functions.end())
    throw Error(ErrorKind::Value, "the module has no function @{}", printable(name));
  return expect<Function>(found->second, "@" + printable(name));
}

Module as_module(Function function) { return {{{"main", Expr::make(std::move(function))}}}; }

void refuse_node(const Ref& node, std::string_view role, std::string_view wanted) {
  if (!node) throw Error(ErrorKind::Type, "{} is missing", role);
  throw Error(ErrorKind::Type, "{} must be of kind {}, not {}", role, wanted, node.kind()).at(node.origin());
}

Expr make_var(std::string name, const TensorInfo& info, Origin origin) {
  return Expr::make(Var{std::move(name), info.type()}, std::move(origin));
}

Expr make_constant(runtime::Tensor value) { return Expr::make(Constant{std::move(value)}); }

std::optional<runtime::Tensor> tensor_from_hex(DType dtype, const Ints& shape, std::string_view digits) {
  std::optional<std::string> bytes = from_hex(digits);
  if (!bytes || dtype == DType::Unknown || runtime::dense_bytes(dtype, shape) != std::ssize(*bytes))
    return std::nullopt;
  runtime::Tensor value = runtime::Tensor::empty(dtype, shape);
  value.copy_from(bytes->data());
  return value;
}

Expr make_constant(DType dtype, Ints shape, const Dims& elements) {
  runtime::Tensor value = runtime::Tensor::empty(dtype, std::move(shape));
  FERRULE_ASSERT(value.count() == std::ssize(elements));
  for (int64_t i = 0; i < value.count(); ++i) write_constant(cast(dtype, elements[i]), value.element(i));
  return make_constant(std::move(value));
}

Function make_function(Exprs params, std::vector<Binding> bindings, std::span<const Expr> results) {
  Expr result = results.size() == 1 ? results[0] : Expr::make(Tuple{{results.begin(), results.end()}});
  return {std::move(params), Expr::make(Let{std::move(bindings), std::move(result)})};
}

Function with_body(Function old, std::vector<Binding> bindings, std::span<const Expr> results) {
  Expr result = old.returns_tuple() ? Expr::make(Tuple{{results.begin(), results.end()}}) : results[0];
  old.body = Expr::make(Let{std::move(bindings), std::move(result)});
  return old;
}

bool is_known_tensor(const Expr& atom) {
  const auto* var = atom.as<Var>();
  const auto* type = var != nullptr ? var->type.as<TensorType>() : nullptr;
  return atom.as<Constant>() != nullptr || (type != nullptr && type->dims && type->dtype != DType::Unknown);
}

TensorInfo info_of(const Expr& atom) {
  if (const auto* constant = atom.as<Constant>())
    return {constant->value.dtype, to_dims(constant->value.shape)};
  const auto* var = atom.as<Var>();
  const TensorType* type = var != nullptr ? var->type.as<TensorType>() : nullptr;
  if (type == nullptr)
    throw Error(ErrorKind::Type, "a tensor is needed here, not a {}",
                var != nullptr && var->type ? var->type.kind() : atom.kind());
  if (!type->dims || type->dtype == DType::Unknown) {
    throw Error(ErrorKind::Unsupported, "the rank and dtype of {} must be known", quote(var->name));
  }
  return {type->dtype, *type->dims};
}

Pattern tuple_pattern(const Exprs& vars, Origin origin) {
  return Pattern::make(TuplePattern{{vars.begin(), vars.end()}}, std::move(origin));
}

Exprs variables_of(const Pattern& pattern) {
  if (pattern.as<Var>() != nullptr) return {Expr(pattern)};
  require_stack();
  Exprs variables;
  auto add = [&](const Patterns& parts) {
    for (const Pattern& part : parts) variables = concat(std::move(variables), variables_of(part));
  };
  if (const auto* tuple = pattern.as<TuplePattern>()) add(tuple->items);
  if (const auto* data = pattern.as<ConstructorPattern>()) add(data->args);
  return variables;
}

Exprs operands_of(const Expr& e) {
  switch (e.kind()) {
    case NodeKind::OpCall: return e.get<OpCall>().args;
    case NodeKind::Call: return concat({e.get<Call>().callee}, e.get<Call>().args);
    case NodeKind::Tuple: return e.get<Tuple>().items;
    case NodeKind::Project: return {e.get<Project>().tuple};
    case NodeKind::Array: return e.get<Array>().items;
    case NodeKind::If: return {e.get<If>().condition};
    case NodeKind::Construct: return e.get<Construct>().args;
    case NodeKind::Match: return {e.get<Match>().value};
    case NodeKind::RefNew: return {e.get<RefNew>().value};
    case NodeKind::RefRead: return {e.get<RefRead>().ref};
    case NodeKind::RefWrite: return {e.get<RefWrite>().ref, e.get<RefWrite>().value};
    case NodeKind::Narrow: return {e.get<Narrow>().value};
    default: return {};
  }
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
