#include "kernels/gpu/runs.h"

#include "arith/rewrite.h"

namespace ferrule::kernels::gpu {

int run_length(const Expr& extent, int64_t most) {
  while (most > 1 && extent % most != 0) most /= 2;
  return static_cast<int>(std::max<int64_t>(most, 1));
}

int run_length(const Expr& extent, DType dtype) {
  return run_length(extent, std::min(widest_access / byte_size(dtype), 8));
}

Exprs add_each(const Exprs& left, const Exprs& right) {
  return unrolled(std::ssize(left), [&](int64_t i) { return left[i] + right[i]; });
}

Exprs larger_of_each(const Exprs& left, const Exprs& right) {
  return unrolled(std::ssize(left), [&](int64_t i) { return select(left[i] < right[i], right[i], left[i]); });
}

Expr clamped(loop::Builder& b, const Expr& position, const Expr& extent) {
  return b.let_index("i", min(position, extent - 1), extent);
}

Index place_in_grid(loop::Builder& b, const Expr& block, const Exprs& grid) {
  Index at = unflatten(block, grid);
  for (size_t axis = 0; axis < at.size(); ++axis) at[axis] = b.let_index("i", at[axis], grid[axis]);
  return at;
}

Exprs compute_together(loop::Builder& b, const Exprs& values) {
  using arith::Op;
  Exprs conditions;
  std::unordered_map<Expr, Exprs> choices;
  for (const Expr& value : values) {
    visit(value, [&](const Expr& e) {
      if (e->op != Op::If) return e->op != Op::Reduce;
      Exprs& alike = choices[e->args[0]];
      if (alike.empty()) conditions.push_back(e->args[0]);
      if (!contains(alike, e)) alike.push_back(e);
      return false;
    });
  }
  arith::Substitution chosen;
  for (const Expr& condition : conditions) {
    const Exprs& alike = choices[condition];
    if (alike.size() == 1) continue;
    for (const Expr& choice : alike) chosen[choice] = arith::data_var("chosen", choice->dtype);
    auto take = [&](size_t arm) {
      Exprs results = compute_together(b, map(alike, [&](const Expr& choice) { return choice->args[arm]; }));
      for (size_t i = 0; i < alike.size(); ++i) b.assign(chosen[alike[i]], results[i]);
    };
    b.when(condition, [&] { take(1); }, [&] { take(2); });
  }
  // The checks come first and then the loads, with nothing between them that could branch.
  Exprs straight = substitute(values, chosen);
  for (Op kind : {Op::Checked, Op::Load}) {
    arith::Substitution done;
    for (const Expr& value : straight) {
      visit(value, [&](const Expr& e) {
        if (e->op == kind && !done.contains(e))
          done[e] = kind == Op::Load ? b.let("loaded", e) : b.let_index("checked", e, e->args[1]);
        return e->op != kind && e->op != Op::If && e->op != Op::Reduce;
      });
    }
    straight = substitute(straight, done);
  }
  return map(straight, [&](const Expr& value) { return b.let("element", te::compute_reductions(b, value)); });
}

void store_runs(loop::Builder& b, const Expr& buffer, const std::vector<ResultRun>& runs) {
  Exprs values;
  for (const ResultRun& run : runs) {
    for (const Group::Finished& element : run.elements) values.push_back(element.value);
  }
  values = compute_together(b, values);
  auto first = values.begin();
  for (const ResultRun& run : runs) {
    b.when(run.is_inside, [&] {
      for (int64_t i = 0; i < std::ssize(run.elements); ++i)
        b.store(buffer, run.elements[i].offset, first[i]);
    });
    first += std::ssize(run.elements);
  }
}

}  // namespace ferrule::kernels::gpu
