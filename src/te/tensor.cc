#include "te/tensor.h"

#include "arith/rewrite.h"
#include "support/error.h"

namespace ferrule::te {
namespace {

using arith::Op;

Exprs fresh_axes(const char* name, const Exprs& shape) {
  return map(shape, [&](const Expr& size) { return size == 1 ? Expr(0) : index_var(name, size); });
}

/// Chooses among `elements[begin, end)` by bisection.
Expr pick(const Exprs& elements, const Expr& position, int64_t begin, int64_t end) {
  if (end - begin == 1) return elements[begin];
  int64_t middle = (begin + end) / 2;
  return select(position < middle, pick(elements, position, begin, middle),
                pick(elements, position, middle, end));
}

/// An element may not depend on its index, as along an axis of size 1. The index must be checked even so, by
/// a test that never holds and that the algebra does not see through.
Expr with_check(const Expr& element, const Expr& index) {
  if (index->op != Op::Checked || contains(find_all(element, Op::Checked), index)) return element;
  return select(cast(DType::F32, index) < 0, arith::integer(element->dtype, 0), element);
}

Expr inline_memoized(const Expr& e, arith::Substitution& done) {
  if (auto known = done.find(e); known != done.end()) return known->second;
  Exprs args = map(e->args, [&](const Expr& arg) { return inline_memoized(arg, done); });
  if (e->op != Op::Read) return done[e] = with_args(e, args);
  const Tensor::Definition& tensor = Tensor::read_by(e).definition();
  Expr element = inline_memoized(substitute(tensor.body, pair_up(tensor.axes, args)), done);
  for (const Expr& index : args) element = with_check(element, index);
  return done[e] = element;
}

}  // namespace

Expr Tensor::operator()(const Index& index) const {
  FERRULE_ASSERT(index.size() == shape().size());
  return arith::read(self_, dtype(), index);
}

Expr Tensor::broadcast(const Index& index, const Exprs& result) const {
  return (*this)(broadcast_index(shape(), index, result));
}

Index broadcast_index(const Exprs& shape, const Index& index, const Exprs& result) {
  size_t skipped = result.size() - shape.size();
  Index own;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Expr &size = shape[axis], &position = index[skipped + axis];
    // A size that may turn out to be 1 gets a stride of 0 or 1, which keeps the index linear.
    own.push_back(size == result[skipped + axis] ? position : position * clamp(size - 1, 0, 1));
  }
  return own;
}

Tensor compute(Exprs shape, const std::function<Expr(const Index&)>& element) {
  Exprs axes = fresh_axes("i", shape);
  return Tensor(Tensor::Definition{std::move(shape), axes, element(axes)});
}

Tensor placeholder(const Expr& buffer, Exprs shape) {
  Exprs axes = fresh_axes("i", shape);
  Expr element = load(buffer, flatten(axes, shape));
  return Tensor(Tensor::Definition{std::move(shape), axes, element, buffer});
}

Tensor literal(DType dtype, Exprs shape, const Exprs& elements) {
  return compute(shape, [&](const Index& i) {
    return elements.empty() ? arith::integer(dtype, 0)
                            : pick(elements, flatten(i, shape), 0, std::ssize(elements));
  });
}

Tensor reshape(const Tensor& x, Exprs shape) {
  if (x.definition().buffer.defined()) return placeholder(x.definition().buffer, std::move(shape));
  return compute(shape, [&](const Index& i) { return x(unflatten(flatten(i, shape), x.shape())); });
}

Expr reduce(Op combine, const Exprs& extents, const std::function<Expr(const Index&)>& term) {
  Exprs axes = fresh_axes("k", extents);
  Expr body = term(axes);
  std::erase(axes, 0);
  DType carried = combine == Op::Add || combine == Op::Mul ? accumulator_of(body->dtype) : body->dtype;
  return cast(body->dtype, arith::reduce(combine, cast(carried, body), axes));
}

Expr inline_reads(const Expr& e) {
  arith::Substitution done;
  return inline_memoized(e, done);
}

Expr unroll_reductions(const Expr& value, int64_t most_terms) {
  return rewrite(value, [&](const Expr& e) {
    if (e->op != Op::Reduce) return e;
    Exprs axes = sublist(e->args, 1, std::ssize(e->args));
    Exprs extents = map(axes, [](const Expr& axis) { return axis->extent; });
    int64_t terms = as_int(product(extents)).value_or(INT64_MAX);
    if (terms > most_terms) return e;
    auto combine = static_cast<Op>(e->value);
    Expr total = identity_of(combine, e->dtype);
    for (int64_t k = 0; k < terms; ++k)
      total = apply(combine, {total, substitute(e->args[0], pair_up(axes, unflatten(k, extents)))});
    return total;
  });
}

std::optional<Exprs> evaluate(const Tensor& tensor) {
  constexpr int64_t most_terms = 64;
  int64_t count = as_int(product(tensor.shape())).value_or(INT64_MAX);
  if (count > most_terms) return std::nullopt;
  Exprs elements;
  for (int64_t i = 0; i < count; ++i) {
    Expr element = unroll_reductions(inline_reads(tensor(unflatten(i, tensor.shape()))), most_terms);
    bool settled = true;
    visit(element, [&](const Expr& e) {
      return settled = settled && e->op != Op::Reduce && e->op != Op::Checked && e->op != Op::Load;
    });
    if (!settled) return std::nullopt;
    elements.push_back(element);
  }
  return elements;
}

}  // namespace ferrule::te
