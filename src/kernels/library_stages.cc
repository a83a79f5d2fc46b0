#include "kernels/library_stages.h"

#include "arith/rewrite.h"
#include "ir/replay.h"
#include "te/lower.h"

namespace ferrule::kernels {
namespace {

using arith::Expr;
using arith::Exprs;
using arith::Op;

/// `e` with no reads but those of the user's tensors.
Expr down_to_stages(const Expr& e) {
  return rewrite(e, [](const Expr& part) {
    if (part->op != Op::Read) return part;
    const te::Tensor::Definition& read = te::Tensor::read_by(part).definition();
    return read.producer != nullptr ? part
                                    : down_to_stages(substitute(read.body, pair_up(read.axes, part->args)));
  });
}

te::Formula formula_of(Exprs axes, const Expr& element) {
  if (element->op != Op::Reduce) return {std::move(axes), {element}};
  auto combine = static_cast<Op>(element->value);
  Expr left = arith::data_var("x", element->dtype), right = arith::data_var("y", element->dtype);
  te::Reducer reducer{
      {left}, {right}, {apply(combine, {left, right})}, {identity_of(combine, element->dtype)}};
  return {std::move(axes), {element->args[0]}, te::Reduction{reducer, te::reduction_axes(element)}};
}

/// A read of a new stage, over the axes on which the reduction depends.
Expr hoist(const std::string& name, const Expr& reduction) {
  Exprs outer = find_all(reduction, Op::Var), own = te::reduction_axes(reduction);
  std::erase_if(outer, [&](const Expr& var) { return te::is_size(var) || contains(own, var); });
  std::ranges::sort(outer, {}, [](const Expr& var) { return var->value; });
  Exprs axes = map(outer, [](const Expr& var) { return te::make_axis(var->name, var->extent); });
  return te::make_compute(name + ".part",
                          formula_of(axes, substitute(reduction, pair_up(outer, axes))))[0](outer);
}

te::Tensor stage_for(const std::string& name, const te::Tensor& tensor, te::LibraryCall library) {
  Exprs axes = map(iota(0, tensor.rank()),
                   [&](int64_t i) { return te::make_axis(fmt::format("ax{}", i), tensor.dim(i)); });
  Expr element = down_to_stages(tensor(axes));
  auto without_reductions = [&](const Expr& e) {
    return rewrite(e, [&](const Expr& part) { return part->op == Op::Reduce ? hoist(name, part) : part; });
  };
  return te::make_compute(name, formula_of(axes, element).transformed(without_reductions),
                          std::make_shared<te::LibraryCall>(std::move(library)))[0];
}

class StageWriter {
 public:
  StageWriter(const ir::Builder& builder, const ir::Exprs& params, const te::Tensors& operands)
      : builder_(builder) {
    for (size_t i = 0; i < params.size(); ++i) stages_.emplace(params[i], operands[i]);
  }

  void add(const ir::Binding& binding, const std::string& name) {
    if (const auto* check = binding.value.as<ir::Require>()) return conditions_.push_back(*check);
    const auto* call = binding.value.as<ir::OpCall>();
    if (call == nullptr) throw Error(ErrorKind::Unsupported, "a size in a kernel cannot depend on data");
    te::LibraryCall library{*call, {}, conditions_};
    for (const ir::Expr& arg : call->args) {
      if (arg.as<ir::Var>() != nullptr) library.operands.push_back(stages_.at(arg));
    }
    auto [dtype, shape] = info_of(binding.var());
    std::string own = name.empty() ? call->op->name : name;
    if (call->op->compute) {
      te::Tensors formulas = map(call->args, [this](const ir::Expr& arg) { return formula(arg); });
      stages_.emplace(binding.var(),
                      stage_for(own, call->op->compute(call->attrs, formulas, shape), std::move(library)));
    } else {
      te::Script script{{}, library.operands, {te::make_placeholder(own, dtype, shape)}};
      stages_.emplace(binding.var(),
                      te::make_script(own, std::move(script), std::make_shared<te::LibraryCall>(library))[0]);
    }
  }

  /// A stage of its own, even if it is an operand or a constant.
  te::Tensor result(const ir::Expr& atom, const std::string& name) const {
    return builder_.definition(atom) != nullptr
               ? stages_.at(atom)
               : stage_for(name.empty() ? "copy" : name, formula(atom), {.conditions = conditions_});
  }

 private:
  /// Never a placeholder, whose buffer an operator might read directly.
  te::Tensor formula(const ir::Expr& atom) const {
    auto [dtype, shape] = info_of(atom);
    if (atom.as<ir::Var>() != nullptr) return te::compute(shape, stages_.at(atom));
    if (std::optional<ir::Dims> elements = builder_.contents(atom))
      return te::literal(dtype, shape, *elements);
    throw Error(ErrorKind::Unsupported, "a kernel cannot hold a constant of over {} elements",
                ir::Builder::small_count)
        .hint("make it a placeholder");
  }

  const ir::Builder& builder_;
  std::unordered_map<ir::Expr, te::Tensor> stages_;
  std::vector<ir::Require> conditions_;
};

}  // namespace

te::Tensors library_stages(const std::string& name, const ir::Function& function,
                           const te::Tensors& operands) {
  ir::Builder b(ir::Layers::Expanded);
  ir::Exprs results = leaves_of(replay(b, function.body, function.params, function.params));
  ir::Function flat = b.finish(function.params, results, {});
  StageWriter writer(b, function.params, operands);
  for (const ir::Binding& binding : flat.bindings())
    writer.add(binding, contains(results, binding.var()) ? name : "");
  return map(results, [&](const ir::Expr& result) { return writer.result(result, name); });
}

te::Tensors function_stage(const std::string& name, const std::string& function, const te::Tensors& operands,
                           const te::Tensors& results) {
  return te::make_script(
      name, {{}, operands, results},
      std::make_shared<te::LibraryCall>(te::LibraryCall{.operands = operands, .function = function}));
}

}  // namespace ferrule::kernels
