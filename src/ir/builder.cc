#include "ir/builder.h"

#include <ranges>

#include "ir/structural.h"
#include "ir/values_op.h"
#include "ir/walk.h"
#include "runtime/objects.h"
#include "support/hash.h"
#include "support/scope_exit.h"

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

Error in_call_of(const OpDef& op, const Error& cause, const Exprs& operands) {
  Error error = cause.within(op.name);
  for (size_t i = 0; i < std::min<size_t>(operands.size(), 8); ++i)
    error.note(fmt::format("operand {}: {}", i, info_of(operands[i])));
  return error;
}

bool can_be_dropped(const Expr& value) {
  constexpr std::array pure = {NodeKind::Var,   NodeKind::Global, NodeKind::Extern,   NodeKind::OpCall,
                               NodeKind::Tuple, NodeKind::Array,  NodeKind::Function, NodeKind::Construct};
  return contains(pure, value.kind());
}

}  // namespace

Expr make_constant(const Number& number, DType dtype) {
  const Dim& given = number.value;
  if (!is_const(given)) throw Error(ErrorKind::Value, "a number must be a constant, and {} is not", given);
  runtime::Value value = given->dtype == DType::Bool ? runtime::Value(is_true(given))
                         : is_float(given->dtype)    ? runtime::Value(as_real(given).value_or(0))
                                                     : runtime::Value(given->value);
  return make_constant(to_tensor(convert_number(value, dtype)));
}

OpCall settle(OpCall call) {
  const OpDef& op = *call.op;
  op.require_form(call.attrs, call.args.size());
  auto is_number = [](const Expr& arg) { return arg.as<Number>() != nullptr; };
  if (std::ranges::any_of(call.args, is_number)) {
    // With no tensor beside them, integers follow a float.
    DType beside = DType::Unknown;
    for (const Expr& arg : call.args) {
      if (is_number(arg) && is_float(arg.get<Number>().value->dtype)) beside = DType::F32;
    }
    for (const Expr& arg : call.args) {
      if (!is_number(arg) && info_of(arg).dtype != DType::Bool) beside = info_of(arg).dtype;
    }
    for (Expr& arg : call.args) {
      if (!is_number(arg)) continue;
      bool adapts = op.fusion == Fusion::Elementwise && arg.get<Number>().value->dtype != DType::Bool;
      try {
        arg = make_constant(arg.get<Number>(), adapts ? beside : DType::Unknown);
      } catch (const Error& cause) {
        throw in_call_of(op, cause, {});
      }
    }
  }
  for (size_t i = 0; i < op.attrs.size() && !call.args.empty(); ++i) {
    auto* axis = std::get_if<int64_t>(&call.attrs[i]);
    if (axis == nullptr || *axis >= 0 || op.attrs[i].name != "axis" || op.attrs[i].takes_anything()) continue;
    if (int64_t rank = info_of(call.args[0]).rank(); *axis >= -rank) *axis += rank;
  }
  return call;
}

TensorInfo apply_rule(const OpCall& call, std::vector<Require>& deferred) {
  TypeContext ctx(map(call.args, info_of));
  try {
    TensorInfo result = call.op->infer(call.attrs, ctx);
    if (result.rank() > max_rank)
      throw ctx.error("the result has {} axes, and the limit is {}", result.rank(), max_rank);
    for (const Dim& size : result.shape) {
      if (size->dtype != DType::I64) throw ctx.error("a size must be an i64, and {} is not", size);
      if (is_const(size) && size->value > 0 && !is_index(size))
        throw ctx.error("the size {} is too large", size);
      if (int budget = 2000; !is_brief(size, budget))
        throw Error(ErrorKind::Unsupported, "the formula for a size is too long; fix the input shapes");
      if (!is_true(size >= 0))
        ctx.require(size >= 0, "the result's shape {} has a negative size", bracketed(result.shape));
    }
    if (std::optional<Ints> sizes = to_ints(result.shape);
        sizes && !runtime::dense_bytes(result.dtype, *sizes)) {
      throw Error(ErrorKind::Memory, "the result, {}, is too large for any memory", result);
    }
    deferred = ctx.deferred();
    return result;
  } catch (const Error& cause) {
    throw in_call_of(*call.op, cause, call.args);
  }
}

OpDef as_layer(OpDef composite, Fusion fusion) {
  composite.fusion = fusion;
  composite.infer = [expand = composite.expand](const Attrs& attrs, TypeContext& ctx) {
    Builder trial(Layers::Expanded);
    Exprs operands = map(ctx.operands(), [](const TensorInfo& info) { return make_var("", info); });
    Expr result = expand(attrs, trial, operands)[0];
    Function expansion = trial.finish(operands, {result}, {});
    for (const Binding& binding : expansion.bindings()) {
      if (const auto* check = binding.value.as<Require>())
        ctx.require(check->condition, "{}", check->message);
    }
    return info_of(result);
  };
  return composite;
}

Expr Builder::call(const OpDef& op, Attrs attrs, Exprs args) try {
  OpCall call = settle({&op, std::move(attrs), std::move(args)});
  if (op.expand && (!op.is_layer() || layers_ == Layers::Expanded)) return expand(call);
  // Equal small constants become one node, so that equal calls on them are seen to be equal.
  for (Expr& arg : call.args) {
    const auto* constant = arg.as<Constant>();
    if (constant != nullptr && constant->value.count() <= 8)
      arg = small_constants_.try_emplace(fingerprint(arg), arg).first->second;
  }
  for (auto [at, end] = by_hash_.equal_range(hash_of(call)); at != end; ++at) {
    const OpCall* earlier = definition(at->second);  // Null if its block has ended.
    if (earlier != nullptr && earlier->op == call.op && earlier->args == call.args &&
        earlier->attrs == call.attrs)
      return at->second;
  }
  std::vector<Require> deferred;
  TensorInfo result = apply_rule(call, deferred);
  for (const Require& check : deferred) require(check.condition, op.name + ": " + check.message);
  if (Expr known = shortcut(call, result)) return known;
  return bind_call(std::move(call), result);
} catch (Error& error) {
  throw error.at(origin_);
}

Expr Builder::expand(const OpCall& call) {
  try {
    Exprs results = call.op->expand(call.attrs, *this, call.args);
    return results.size() == 1 ? results[0] : Expr::make(Tuple{std::move(results)});
  } catch (const Error& cause) {
    throw cause.within(call.op->name);
  }
}

Expr Builder::expand_layer(const OpCall& call) {
  ScopeExit restore([this, outer = std::exchange(layers_, Layers::Expanded)] { layers_ = outer; });
  return expand(call);
}

Expr Builder::shortcut(const OpCall& call, const TensorInfo& result) {
  if (!call.op->compute || call.op->name == Values::name) return {};

  bool is_small = as_int(result.count()).value_or(INT64_MAX) <= small_count && to_ints(result.shape);
  // Arithmetic that gives 16-bit floats is not rounded until something needs it to be.
  if (is_half(result.dtype) && call.op->fusion != Fusion::Injective && call.op->name != "cast")
    is_small = false;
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
  // One element tells as much as all, and spares the algebra of their indices.
  bool by_element = call.op->fusion == Fusion::Elementwise && call.attrs.empty();
  te::Tensors operands = map(call.args, [&](const Expr& arg) {
    TensorInfo info = info_of(arg);
    if (by_element) info.shape.clear();
    std::optional<Dim> value = scalar_value(arg);
    return value ? te::literal(info.dtype, info.shape, {*value})
                 : te::placeholder(arith::data_var("x", info.dtype), info.shape);
  });
  te::Tensor formula = call.op->compute(call.attrs, operands, operands[0].shape());
  const te::Index& axes = formula.definition().axes;
  return te::inline_reads(formula(axes)) == te::inline_reads(operands[0](axes)) ? call.args[0] : Expr();
}

Expr Builder::bind_call(OpCall call, const TensorInfo& result) {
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
  require_later({condition, message});
}

void Builder::require_later(const Require& check) {
  if (is_true(check.condition) || !required_.insert(check.condition).second) return;
  bindings_.push_back({{}, Expr::make(check, origin_)});
}

Expr Builder::compute_now(const Expr& atom) {
  if (!evaluate_ || !constant_.contains(atom)) return atom;
  if (auto known = computed_.find(atom); known != computed_.end()) return known->second;
  std::map<int64_t, Binding> needed;
  for (Exprs pending = {atom}; !pending.empty();) {
    int64_t at = position(pending.back());
    pending.pop_back();
    if (at >= 0 && needed.emplace(at, bindings_[at]).second)
      pending = concat(std::move(pending), arguments_of(bindings_[at].value));
  }
  Function function =
      make_function({}, map(needed, [](const auto& entry) { return entry.second; }), {&atom, 1});
  return computed_[atom] = make_constant(evaluate_(function)[0]);
}

Dims Builder::read_sizes(const Expr& atom) {
  if (auto earlier = sizes_read_.find(atom); earlier != sizes_read_.end()) return earlier->second;
  TensorInfo info = info_of(atom);
  std::optional<int64_t> count = as_int(info.count());
  if (!is_integer(info.dtype) || !count || *count > small_count)
    throw Error(ErrorKind::Type, "sizes must be a few integers, not {}", info).at(origin_);
  std::optional<Dims> known = contents(compute_now(atom));
  if (known &&
      std::ranges::all_of(*known, [](const Dim& size) { return is_true(cast(DType::I64, size) >= 0); }))
    return map(*known, [](const Dim& size) { return cast(DType::I64, size); });
  Dims sizes = map(iota(0, *count), [](int64_t) { return arith::size_var("size"); });
  bind(Narrow{atom, Type::make(ShapeType{sizes, *count})});
  return sizes_read_[atom] = sizes;
}

Expr Builder::block(const std::function<Expr()>& write) {
  size_t first = bindings_.size();
  ScopeExit close([&, outer = origin_] {
    for (const Binding& binding : std::span(bindings_).subspan(first)) {
      if (const auto* check = binding.value.as<Require>()) required_.erase(check->condition);
      if (const auto* narrow = binding.value.as<Narrow>()) sizes_read_.erase(narrow->value);
      positions_.erase(binding.var());
    }
    bindings_.resize(first);
    origin_ = outer;
  });
  Expr result = write();
  return Expr::make(Let{needed_for(first, {result}), result});
}

Expr Builder::fail_later(const Error& error) {
  if (error.kind() != ErrorKind::Value) throw Error(error);
  set_origin({});
  require_later({arith::boolean(false), error.what()});
  // A match with no clauses never gives a value, and so has any type.
  return bind(Match{bind(Tuple{}), {}, true});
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

std::vector<Binding> Builder::needed_for(size_t first, const Exprs& results) const {
  std::unordered_set<Expr> needed;
  auto need = [&](const Expr& var) { needed.insert(var); };
  for (const Expr& result : results) for_each_use(result, need);
  std::vector<Binding> kept;
  for (const Binding& binding : std::views::reverse(std::span(bindings_).subspan(first))) {
    bool is_used = std::ranges::any_of(variables_of(binding.pattern),
                                       [&](const Expr& var) { return needed.contains(var); });
    if (!is_used && can_be_dropped(binding.value)) continue;
    kept.push_back(binding);
    for_each_use(binding.value, need);
  }
  std::ranges::reverse(kept);
  return kept;
}

Function Builder::finish(Exprs params, const Exprs& results, std::vector<std::string> result_names) const {
  Function function = make_function(std::move(params), needed_for(0, results), results);
  function.result_names = std::move(result_names);
  return function;
}

Function Builder::finish(const Function& like, const Exprs& results) const {
  return with_body(like, needed_for(0, results), results);
}

}  // namespace ferrule::ir
