#include "te/operation.h"

#include "arith/print.h"
#include "arith/rewrite.h"
#include "support/error.h"

namespace ferrule::te {
namespace {

using arith::Op;

void require_extent(const Expr& extent, std::string_view owner) {
  if (is_invariant(extent) && !is_true(extent < 0)) return;
  throw Error(ErrorKind::Value, "{} cannot have the size {}", quote(owner), extent)
      .hint("a size is a formula of integers and of te.var; to leave terms out of a reduction, use where=");
}

Tensors finish(const std::string& name, decltype(Operation::work) work,
               const std::vector<std::pair<DType, Exprs>>& types,
               std::shared_ptr<const LibraryCall> library = {}) {
  auto op = std::make_shared<Operation>();
  op->name = name;
  op->work = std::move(work);
  op->library = std::move(library);
  for (const auto& [dtype, shape] : types) {
    if (dtype == DType::Unknown) throw Error(ErrorKind::Type, "{} needs a dtype", quote(op->name));
    for (const Expr& size : shape) require_extent(size, op->name);
    std::string own = types.size() == 1 ? name : fmt::format("{}.{}", name, op->definitions.size());
    op->definitions.push_back(placeholder(arith::data_var(printable(own), dtype), shape).definition());
    op->definitions.back().producer = op.get();
  }
  return op->outputs();
}

void require_sound(const Reduction& reduction, const Formula& formula) {
  const Reducer& reducer = reduction.reducer;
  if (reducer.combined.size() != formula.terms.size() || reducer.identities.size() != formula.terms.size()) {
    throw Error(ErrorKind::Value,
                "the reducer is given {} values, but combines them into {} and has {} identities",
                formula.terms.size(), reducer.combined.size(), reducer.identities.size());
  }
  for (size_t i = 0; i < formula.terms.size(); ++i) {
    for (const Expr& e : {reducer.combined[i], reducer.identities[i]}) {
      if (e->dtype != formula.terms[i]->dtype)
        throw Error(ErrorKind::Type, "value {} of the reducer is {}, but it gives {}", i,
                    formula.terms[i]->dtype, e->dtype);
    }
    if (!strangers(reducer.combined[i], concat(reducer.left, reducer.right)).empty() ||
        !tensors_read({reducer.combined[i]}).empty() || !is_const(reducer.identities[i]))
      throw Error(ErrorKind::Value,
                  "a reducer may use only its two arguments, and its identities must be constants");
  }
  if (reduction.condition->dtype != DType::Bool)
    throw Error(ErrorKind::Type, "where= must be a bool, not {}", reduction.condition->dtype);
  Exprs seen = formula.axes;
  for (const Expr& axis : reduction.axes) {
    if (axis->op != Op::Var || !axis->extent.defined() || contains(seen, axis))
      throw Error(ErrorKind::Value, "cannot reduce over {}", axis).hint("name each te.reduce_axis once");
    seen.push_back(axis);
  }
}

/// Index expressions that are not negative wherever `condition` has this value.
void gather_facts(const Expr& condition, bool value, Exprs& facts) {
  const Exprs& x = condition->args;
  if (condition->op == Op::Not) gather_facts(x[0], !value, facts);
  if (condition->op == (value ? Op::And : Op::Or)) {
    for (const Expr& part : x) gather_facts(part, value, facts);
  }
  // `a and b` and `a or b`, as scripts write them.
  if (condition->op == Op::If && x[value ? 2 : 1] == arith::boolean(!value)) {
    for (const Expr& part : {x[0], x[value ? 1 : 2]}) gather_facts(part, value, facts);
  }
  if (condition->op == Op::Le && is_index(x[0]) && is_index(x[1]))
    facts.push_back(value ? x[1] - x[0] : x[0] - x[1] - 1);
}

}  // namespace

Exprs Reducer::operator()(const Exprs& a, const Exprs& b) const {
  arith::Substitution given = pair_up(concat(left, right), concat(a, b));
  return map(combined, [&](const Expr& e) { return substitute(e, given); });
}

std::optional<Op> Reducer::plain() const {
  for (Op op : {Op::Add, Op::Mul, Op::Min, Op::Max}) {
    if (combined.size() == 1 && combined[0]->op == op &&
        std::ranges::is_permutation(combined[0]->args, concat(left, right)) &&
        identities[0] == identity_of(op, identities[0]->dtype))
      return op;
  }
  return std::nullopt;
}

Formula Formula::transformed(const std::function<Expr(const Expr&)>& change) const {
  Formula changed{axes, map(terms, change), reduction};
  if (reduction) changed.reduction->condition = change(reduction->condition);
  return changed;
}

void Script::visit(const Steps& steps, const std::function<void(const Step&)>& enter) {
  for (const Step& step : steps) {
    enter(step);
    visit(step.body, enter);
    visit(step.otherwise, enter);
  }
}

Exprs Script::expressions() const {
  Exprs all;
  visit(steps, [&](const Step& step) {
    all.push_back(step.kind == Step::Loop ? step.target->extent : step.target);
    if (step.kind == Step::Assign) all.push_back(step.value);
  });
  return all;
}

Tensors Script::arrays() const {
  Tensors declared;
  visit(steps, [&](const Step& step) {
    if (step.kind == Step::Declare && step.target->op == Op::Read)
      declared.push_back(Tensor::read_by(step.target));
  });
  return declared;
}

Tensors Operation::outputs() const {
  return map(definitions, [this](const Tensor::Definition& own) {
    return Tensor(std::shared_ptr<const Tensor::Definition>(shared_from_this(), &own));
  });
}

Tensor make_placeholder(const std::string& name, DType dtype, const Exprs& shape) {
  return finish(name, {}, {{dtype, shape}})[0];
}

Tensors make_compute(const std::string& name, Formula formula, std::shared_ptr<const LibraryCall> library) {
  if (formula.terms.empty()) throw Error(ErrorKind::Value, "{} computes nothing", quote(name));
  if (formula.reduction) {
    require_sound(*formula.reduction, formula);
    for (Expr& term : formula.terms) term = assuming(formula.reduction->condition, term);
  }
  for (const Expr& e : formula.expressions()) {
    if (Exprs unknown = strangers(e, concat(formula.axes, formula.reduction_axes())); !unknown.empty()) {
      throw Error(ErrorKind::Value, "{} uses {}, which is not one of its axes", quote(name), unknown[0])
          .hint("a reduce_axis must be reduced over, as in te.sum(..., axis=k)");
    }
  }
  Exprs shape = map(formula.axes, [](const Expr& axis) { return axis->extent; });
  auto types = map(formula.terms, [&](const Expr& term) { return std::pair(term->dtype, shape); });
  return finish(name, std::move(formula), types, std::move(library));
}

Tensors make_script(const std::string& name, Script script, std::shared_ptr<const LibraryCall> library) {
  Exprs known;
  Script::visit(script.steps, [&](const Step& step) {
    if (step.kind == Step::Loop || step.kind == Step::Declare) known.push_back(step.target);
  });
  for (const Expr& e : script.expressions()) {
    if (Exprs unknown = strangers(e, known); !unknown.empty())
      throw Error(ErrorKind::Value, "{} uses {}, which is not one of its variables", quote(name), unknown[0]);
  }
  auto types =
      map(script.results, [](const Tensor& result) { return std::pair(result.dtype(), result.shape()); });
  return finish(name, std::move(script), types, std::move(library));
}

Expr make_axis(const std::string& name, const Expr& extent) {
  require_extent(extent, name);
  return index_var(printable(name), extent);
}

Exprs copies_of(const Exprs& axes, std::string_view suffix) {
  return map(axes,
             [&](const Expr& axis) { return index_var(axis->name + std::string(suffix), axis->extent); });
}

Exprs axes_over(const Exprs& shape) {
  return map(iota(0, std::ssize(shape)),
             [&](int64_t i) { return index_var(fmt::format("ax{}", i), shape[i]); });
}

Expr checked_read(const Tensor& tensor, const Exprs& index) {
  if (std::ssize(index) != tensor.rank())
    throw Error(ErrorKind::Index, "{} has {} axes, but is given {} indices", quote(name_of(tensor)),
                tensor.rank(), index.size());
  return tensor(map(iota(0, tensor.rank()), [&](int64_t axis) {
    if (!is_integer(index[axis]->dtype))
      throw Error(ErrorKind::Type, "an index of {} must be an integer, not {}", quote(name_of(tensor)),
                  index[axis]->dtype);
    Expr position = checked(cast(DType::I64, index[axis]), tensor.dim(axis));
    // The proof that spared it a check may have taken a divisor to be positive.
    visit(index[axis], [&](const Expr& e) {
      if (is_index(e) && (e->op == Op::FloorDiv || e->op == Op::FloorMod) && e->args[1]->bounds.lo == 0)
        position = position + checked(0, e->args[1]);
      return is_index(e) && e->op != Op::Checked;
    });
    return position;
  }));
}

Expr assuming(const Expr& condition, const Expr& e) {
  Exprs facts = {0};
  gather_facts(condition, true, facts);
  auto holds = [&](const Expr& slack) {
    return std::ranges::any_of(facts, [&](const Expr& fact) { return is_true(fact <= slack); });
  };
  return rewrite(e, [&](const Expr& part) {
    const Exprs& x = part->args;
    return part->op == Op::Checked && is_index(x[0]) && holds(x[0]) && holds(x[1] - 1 - x[0]) ? x[0] : part;
  });
}

const Operation& producer_of(const Tensor& tensor) { return *tensor.definition().producer; }

size_t position_of(const Tensor& tensor) {
  return &tensor.definition() - producer_of(tensor).definitions.data();
}

const std::string& name_of(const Tensor& tensor) { return tensor.definition().buffer->name; }

Tensors tensors_read(const Exprs& expressions) {
  Tensors found;
  for (const Expr& e : expressions) {
    for (const Expr& read : find_all(e, Op::Read)) {
      if (Tensor tensor = Tensor::read_by(read); !contains(found, tensor)) found.push_back(tensor);
    }
  }
  return found;
}

Exprs reads_of(const Tensor& tensor, const Exprs& expressions) {
  Exprs found;
  for (const Expr& e : expressions) found = concat(found, find_all(e, Op::Read));
  std::erase_if(found, [&](const Expr& read) { return Tensor::read_by(read) != tensor; });
  return found;
}

bool is_size(const Expr& var) { return var->op == Op::Var && is_index(var) && !var->extent.defined(); }

Exprs strangers(const Expr& e, const Exprs& known) {
  Exprs vars = find_all(e, Op::Var);
  std::erase_if(vars, [&](const Expr& var) { return is_size(var) || contains(known, var); });
  return vars;
}

void add_sizes(const Exprs& expressions, Exprs& sizes) {
  for (const Expr& e : expressions) {
    for (const Expr& var : find_all(e, Op::Var)) {
      if (is_size(var) && !contains(sizes, var)) sizes.push_back(var);
    }
  }
}

bool is_invariant(const Expr& e) {
  return is_index(e) && strangers(e, {}).empty() && find_all(e, Op::Checked).empty();
}

}  // namespace ferrule::te
