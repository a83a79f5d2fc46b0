#include "ir/builder.h"

#include <ranges>

#include "ir/structural.h"
#include "ir/values_op.h"
#include "support/hash.h"

namespace ferrule::ir {
namespace {

uint64_t hash_of(const OpCall& call) {
  uint64_t hash = std::hash<const void*>()(call.op);
  for (const Expr& arg : call.args) hash = hash_combine(hash, std::hash<Expr>()(arg));
  for (const Attr& attr : call.attrs) {
    if (const auto* dims = std::get_if<Dims>(&attr)) {
      for (const Dim& dim : *dims) hash = hash_combine(hash, dim->hash);
    }
  }
  return hash;
}

/// Whether writing out `dim` takes few enough words. Sharing can make that exponential in its size.
bool is_brief(const Dim& dim, int& budget) {
  --budget;
  return budget > 0 && std::ranges::all_of(dim->args, [&](const Dim& arg) { return is_brief(arg, budget); });
}

}  // namespace

Expr Builder::call(const OpDef& op, Attrs attrs, Exprs args) {
  // Equal small constants become one node, so that equal calls on them are seen to be equal.
  for (Expr& arg : args) {
    const auto* constant = arg.as<Constant>();
    if (constant != nullptr && constant->value.count() <= 8)
      arg = small_constants_.try_emplace(fingerprint(arg), arg).first->second;
  }
  OpCall call{&op, std::move(attrs), std::move(args)};
  for (auto [at, end] = by_hash_.equal_range(hash_of(call)); at != end; ++at) {
    const OpCall& earlier = *definition(at->second);
    if (earlier.op == call.op && earlier.args == call.args && earlier.attrs == call.attrs) return at->second;
  }
  TensorInfo result = infer(call);
  if (Expr known = shortcut(call, result)) return known;
  return bind(std::move(call), result);
}

TensorInfo Builder::infer(const OpCall& call) {
  const OpDef& op = *call.op;
  std::vector<TensorInfo> operands;
  try {
    if (call.args.size() < op.min_operands || call.args.size() > op.max_operands) {
      throw Error(ErrorKind::Type, "{} operands were given, where {} {} needed", call.args.size(),
                  op.min_operands == op.max_operands ? "" : "at least", op.min_operands);
    }
    operands = map(call.args, info_of);
    TypeContext ctx(operands);
    TensorInfo result = op.infer(call.attrs, ctx);
    if (result.rank() > max_rank)
      throw ctx.error("the result has {} axes, and the limit is {}", result.rank(), max_rank);
    for (const Dim& size : result.shape) {
      if (size->dtype != DType::I64) throw ctx.error("a size must be an i64, and {} is not", size);
      if (is_const(size) && size->value > 0 && !is_index(size))
        throw ctx.error("the size {} is too large", size);
      if (int budget = 2000; !is_brief(size, budget))
        throw Error(ErrorKind::Unsupported, "the formula for a size is too long; fix the input shapes");
      ctx.require(size >= 0, "the result's shape {} has a negative size", bracketed(result.shape));
    }
    if (std::optional<Ints> sizes = to_ints(result.shape);
        sizes && !runtime::dense_bytes(result.dtype, *sizes)) {
      throw Error(ErrorKind::Memory, "the result, {}, is too large for any memory", result);
    }
    for (const Require& check : ctx.deferred()) require(check.condition, op.name + ": " + check.message);
    return result;
  } catch (const Error& cause) {
    Error error(cause.kind(), "{}: {}", op.name, cause.what());
    for (size_t i = 0; i < std::min<size_t>(operands.size(), 8); ++i)
      error.note(fmt::format("operand {}: {}", i, operands[i]));
    throw error.at(origin_);
  }
}

Expr Builder::shortcut(const OpCall& call, const TensorInfo& result) {
  if (!call.op->compute || call.op->name == Values::name) return {};

  bool is_small = as_int(result.count()).value_or(INT64_MAX) <= small_count && to_ints(result.shape);
  te::Tensors known;
  for (const Expr& arg : call.args) {
    std::optional<Dims> elements = is_small ? contents(arg) : std::nullopt;
    if (!elements) break;
    known.push_back(te::literal(info_of(arg).dtype, info_of(arg).shape, *elements));
  }
  if (is_small && known.size() == call.args.size()) {
    std::optional<Dims> elements = evaluate(call.op->compute(call.attrs, known, result.shape));
    auto brief = [](const Dim& element) {
      int budget = 200;
      return is_brief(element, budget);
    };
    if (elements && std::ranges::all_of(*elements, brief))
      return values(result.dtype, to_ints(result.shape).value_or(Ints()), *elements);
  }

  // The call changes nothing if its formula is just a read of the first operand at the same place.
  bool may_be_identity =
      call.op->fusion == Fusion::Injective || call.args.size() == 1 ||
      std::ranges::any_of(call.args, [](const Expr& arg) { return scalar_value(arg).has_value(); });
  if (!may_be_identity || call.args.empty() || call.args.size() > small_count ||
      info_of(call.args[0]) != result)
    return {};
  te::Tensors operands = map(call.args, [](const Expr& arg) {
    TensorInfo info = info_of(arg);
    std::optional<Dim> value = scalar_value(arg);
    return value ? te::literal(info.dtype, info.shape, {*value})
                 : te::placeholder(arith::data_var("x", info.dtype), info.shape);
  });
  te::Tensor formula = call.op->compute(call.attrs, operands, result.shape);
  const te::Index& axes = formula.definition().axes;
  return te::inline_reads(formula(axes)) == te::inline_reads(operands[0](axes)) ? call.args[0] : Expr();
}

Expr Builder::bind(OpCall call, const TensorInfo& result) {
  Expr var = make_var("", result, origin_);
  if (has_fixed_attrs(call) &&
      std::ranges::all_of(call.args, [&](const Expr& arg) { return is_constant(arg); })) {
    constant_.insert(var);
  }
  by_hash_.emplace(hash_of(call), var);
  positions_.emplace(var, bindings_.size());
  bindings_.push_back({var, Expr::make(std::move(call), origin_)});
  return var;
}

Expr Builder::values(DType dtype, Ints shape, Dims elements) {
  if (std::ranges::all_of(elements, arith::is_const)) return make_constant(dtype, std::move(shape), elements);
  return call(Values{dtype, std::move(shape), std::move(elements)}, {});
}

void Builder::require(const Dim& condition, const std::string& message) {
  if (is_false(condition)) throw Error(ErrorKind::Value, "{}", message).at(origin_);
  if (is_true(condition) || !required_.insert(condition).second) return;
  bindings_.push_back({{}, Expr::make(Require{condition, message}, origin_)});
}

const OpCall* Builder::definition(const Expr& atom) const {
  int64_t at = position(atom);
  return at < 0 ? nullptr : bindings_[at].value.as<OpCall>();
}

int64_t Builder::position(const Expr& atom) const {
  auto found = positions_.find(atom);
  return found == positions_.end() ? -1 : found->second;
}

std::optional<Dims> Builder::contents(const Expr& atom, int64_t most) const {
  if (std::optional<Values> symbolic = match<Values>(definition(atom))) {
    return map(symbolic->elements, [&](const Dim& element) { return cast(symbolic->dtype, element); });
  }
  const auto* constant = atom.as<Constant>();
  if (constant == nullptr || constant->value.count() > most) return std::nullopt;
  const runtime::Tensor& tensor = constant->value;
  return map(iota(0, tensor.count()),
             [&](int64_t i) { return arith::read_constant(tensor.dtype, tensor.element(i)); });
}

Function Builder::finish(Exprs params, Exprs results, std::vector<std::string> result_names) const {
  std::unordered_set<Expr> needed(results.begin(), results.end());
  std::vector<Binding> kept;
  for (const Binding& binding : std::views::reverse(bindings_)) {
    if (binding.var && !needed.contains(binding.var)) continue;
    kept.push_back(binding);
    needed.insert(arguments_of(binding.value).begin(), arguments_of(binding.value).end());
  }
  std::ranges::reverse(kept);
  Function function = make_function(std::move(params), std::move(kept), std::move(results));
  function.result_names = std::move(result_names);
  return function;
}

}  // namespace ferrule::ir
