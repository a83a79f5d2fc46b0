#include "kernels/group.h"

#include <ranges>

#include "arith/rewrite.h"
#include "ir/structural.h"
#include "ops/core/layout.h"
#include "ops/core/reduce.h"

namespace ferrule::kernels {
namespace {

/// Makes the index checks in the tensor's own formula fail with `status`.
te::Tensor blame(const te::Tensor& tensor, int64_t status) {
  te::Tensor::Definition definition = tensor.definition();
  definition.body = rewrite(definition.body, [&](const Expr& e) {
    return e->op == arith::Op::Checked ? checked(e->args[0], e->args[1], status) : e;
  });
  return te::Tensor(std::move(definition));
}

}  // namespace

Group::Group(const ir::Function& function, loop::Kernel& kernel)
    : function_(function), result_(function.results()[0]) {
  for (const ir::Expr& param : function.params) {
    ir::TensorInfo info = info_of(param);
    params_.emplace(
        param, te::placeholder(kernel.buffers.emplace_back(arith::data_var("in", info.dtype)), info.shape));
    if (byte_size(info.dtype) == 1 && info.count() == 256) kernel.tables.push_back(kernel.buffers.back());
  }
  out_ = kernel.buffers.emplace_back(arith::data_var("out", info_of(result_).dtype));
  kernel.sizes = size_vars(ir::Expr::make(function));

  for (const ir::Binding& binding : std::views::reverse(function.bindings())) {
    const auto& call = binding.value.get<ir::OpCall>();
    if (call.op->fusion >= ir::Fusion::Contraction) leading_.insert(leading_.begin(), &binding);
    if (ir::match<ops::Softmax>(&call)) softmax_ = &binding;
    if (binding.var() == result_ && ir::match<ops::Reshape>(&call) && call.args[0].as<ir::Var>() != nullptr)
      result_ = call.args[0];
  }
  complete(formulas_ = params_);
  if (leading_.empty()) return;
  anchor_ = leading_.back();
  leading_.pop_back();
  epilogue_ = follower(*anchor_, result_);
}

Group::Follower Group::follower(const ir::Binding& known, const ir::Expr& atom) const {
  ir::TensorInfo info = info_of(known.var());
  Expr variable = arith::data_var("known", info.dtype);
  Formulas formulas = params_;
  formulas.emplace(known.var(), te::compute(info.shape, [&](const Index&) { return variable; }));
  complete(formulas);
  return [variable, formula = formulas.at(atom)](const Index& index, const Expr& element) {
    return substitute(te::inline_reads(formula(index)), variable, element);
  };
}

te::Tensors Group::tensors_of(const ir::Exprs& atoms, const Formulas& formulas) {
  return map(atoms, [&](const ir::Expr& atom) {
    std::optional<Expr> scalar = scalar_value(atom);
    return scalar ? te::literal((*scalar)->dtype, info_of(atom).shape, {*scalar}) : formulas.at(atom);
  });
}

void Group::complete(Formulas& formulas) const {
  int64_t status = 0;
  for (const ir::Binding& binding : function_.bindings()) {
    const auto& call = binding.value.get<ir::OpCall>();
    ++status;
    if (formulas.contains(binding.var())) continue;
    if (!call.op->compute) {
      // Only a generator can compute it. What follows it still needs a tensor to read.
      ir::TensorInfo info = info_of(binding.var());
      formulas.emplace(binding.var(), te::placeholder(arith::data_var("anchor", info.dtype), info.shape));
      continue;
    }
    formulas.emplace(binding.var(), blame(call.op->compute(call.attrs, tensors_of(call.args, formulas),
                                                           info_of(binding.var()).shape),
                                          status));
  }
}

bool Group::transposes() const {
  return std::any_of(anchor_, &function_.bindings().back() + 1, [](const ir::Binding& binding) {
    return ir::match<ops::Transpose>(binding.value.as<ir::OpCall>()).has_value();
  });
}

std::optional<int64_t> Group::turned_from() const {
  std::optional<ops::Transpose> last =
      ir::match<ops::Transpose>(function_.bindings().back().value.as<ir::OpCall>());
  return last ? last->new_place_of_last_axis() : std::nullopt;
}

void Group::finish(loop::Builder& b, Index index, const Expr& elements, const Expr& mask) const {
  auto [offset, value] = finished(std::move(index), elements);
  b.store(out_, offset, value, mask);
}

Exprs Group::touched(Index index) const {
  auto [offset, value] =
      finished(std::move(index), arith::data_var("element", info_of(anchor_->var()).dtype));
  return concat(find_all(value, arith::Op::Load), {load(out_, offset)});
}

Group::Finished Group::finished(Index index, const Expr& elements) const {
  // Follow the elements to the result. Fusion has seen to it that every path moves them the same way.
  ir::Expr carrier = anchor_->var();
  for (const ir::Binding& binding : function_.bindings()) {
    const auto& call = binding.value.get<ir::OpCall>();
    if (carrier == result_ || !contains(call.args, carrier)) continue;
    if (auto reshape = ir::match<ops::Reshape>(&call))
      index = unflatten(flatten(index, info_of(carrier).shape), reshape->shape);
    if (auto transpose = ir::match<ops::Transpose>(&call)) index = permuted(index, transpose->order);
    carrier = binding.var();
  }
  return {flatten(index, result().shape()), epilogue_(index, elements)};
}

}  // namespace ferrule::kernels
