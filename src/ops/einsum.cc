#include "ops/einsum.h"

#include "ops/core/common.h"

namespace ferrule::ops {
namespace {

/// One label for each axis: a letter, or for the axes of "...", their negative distance from its end.
using Labels = Ints;

struct Labelled {
  Value value;
  Labels labels;

  int64_t axis(int64_t label) const { return std::ranges::find(labels, label) - labels.begin(); }
  Exprs sizes(const Labels& some) const {
    return map(some, [&](int64_t label) { return value.dim(axis(label)); });
  }
  Value in_order(const Labels& order) const {
    return transpose(value, map(order, [&](int64_t label) { return axis(label); }));
  }
};

Labels read_labels(std::string_view term, int64_t ellipsis_rank) {
  Labels labels;
  for (bool seen_ellipsis = false; !term.empty(); term.remove_prefix(1)) {
    if (term.starts_with("...") && !std::exchange(seen_ellipsis, true)) {
      labels = concat(labels, iota(-ellipsis_rank, 0));
      term.remove_prefix(2);
    } else if (std::isalpha(static_cast<unsigned char>(term[0])) != 0) {
      labels.push_back(term[0]);
    } else {
      throw Error(ErrorKind::Value, "einsum: unexpected {} in the equation", quote(term.substr(0, 1)));
    }
  }
  return labels;
}

template <class Keep>
Labels only(Labels labels, Keep keep) {
  std::erase_if(labels, [&](int64_t label) { return !keep(label); });
  return labels;
}

/// Takes the diagonal of each repeated label: with the two axes last and merged, it is a strided slice.
Labelled take_diagonals(const Labelled& x) {
  for (int64_t second = 0; second < x.value.rank(); ++second) {
    int64_t first = x.axis(x.labels[second]);
    if (first == second) continue;
    std::optional<int64_t> size = as_int(x.value.dim(first));
    if (!size || x.value.dim(second) != *size)
      throw Error(ErrorKind::Value, "einsum: the axes of a repeated label must have the same fixed size");
    Ints others =
        only(iota(0, x.value.rank()), [&](int64_t axis) { return axis != first && axis != second; });
    Value merged = reshape(transpose(x.value, concat(others, {first, second})),
                           concat(permuted(x.value.shape(), others), {*size * *size}));
    return take_diagonals({slice_axis(merged, std::ssize(others), 0, *size, *size + 1),
                           permuted(x.labels, concat(others, {first}))});
  }
  return x;
}

Labelled sum_all_but(const Labelled& x, const Labels& kept) {
  Ints axes = only(iota(0, x.value.rank()), [&](int64_t axis) { return !contains(kept, x.labels[axis]); });
  return {drop_axes(reduce("add", x.value, axes), axes),
          only(x.labels, [&](int64_t label) { return contains(kept, label); })};
}

Labelled contract(Labelled a, Labelled b, const Labels& kept) {
  a = sum_all_but(a, concat(kept, b.labels));
  b = sum_all_but(b, concat(kept, a.labels));
  Labels batch = only(a.labels, [&](int64_t l) { return contains(b.labels, l) && contains(kept, l); });
  Labels inner = only(a.labels, [&](int64_t l) { return !contains(kept, l); });
  Labels rows = only(a.labels, [&](int64_t l) { return !contains(b.labels, l); });
  Labels columns = only(b.labels, [&](int64_t l) { return !contains(a.labels, l); });
  for (int64_t label : inner) {  // Summed axes broadcast too, and must agree one by one.
    for (auto [x, other] : {std::pair(&a, &b), std::pair(&b, &a)}) {
      x->value = broadcast(x->value,
                           with_entry(Exprs(x->labels.size(), 1), x->axis(label), other->sizes({label})[0]));
    }
  }
  Value left = reshape(a.in_order(concat(concat(batch, rows), inner)),
                       concat(a.sizes(batch), {product(a.sizes(rows)), product(a.sizes(inner))}));
  Value right = reshape(b.in_order(concat(concat(batch, inner), columns)),
                        concat(b.sizes(batch), {product(b.sizes(inner)), product(b.sizes(columns))}));
  Value result = inner.empty() ? left * right : call("matmul", {left, right});
  Exprs shape =
      concat(concat(sublist(result.shape(), 0, std::ssize(batch)), a.sizes(rows)), b.sizes(columns));
  return {reshape(result, shape), concat(concat(batch, rows), columns)};
}

}  // namespace

Value einsum(const std::string& equation, const Values& operands) {
  std::string text = equation;
  std::erase(text, ' ');
  size_t arrow = text.find("->");
  std::string inputs = text.substr(0, arrow) + ",";
  auto mismatch = [&] {
    return Error(ErrorKind::Value, "einsum: the equation {} does not fit its operands", quote(equation));
  };
  if (std::ranges::count(inputs, ',') != std::ssize(operands)) throw mismatch();

  std::vector<Labelled> terms;
  Labels all;
  for (const Value& operand : operands) {
    std::string term = inputs.substr(0, inputs.find(','));
    inputs.erase(0, term.size() + 1);
    Labels labels = read_labels(term, operand.rank() - std::ssize(read_labels(term, 0)));
    if (std::ssize(labels) != operand.rank()) throw mismatch();
    all = concat(all, labels);
    terms.push_back(take_diagonals({operand, labels}));
  }
  std::ranges::sort(all);
  int64_t ellipsis_rank = all.empty() ? 0 : std::max<int64_t>(-all[0], 0);
  Labels output = arrow != std::string::npos ? read_labels(text.substr(arrow + 2), ellipsis_rank)
                                             : concat(iota(-ellipsis_rank, 0), only(all, [&](int64_t l) {
                                                        return l > 0 && std::ranges::count(all, l) == 1;
                                                      }));
  if (!std::ranges::all_of(output,
                           [&](int64_t l) { return contains(all, l) && std::ranges::count(output, l) == 1; }))
    throw mismatch();

  Labelled result = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) {
    Labels kept = output;
    for (size_t later = i + 1; later < terms.size(); ++later) kept = concat(kept, terms[later].labels);
    result = contract(result, terms[i], kept);
  }
  return sum_all_but(result, output).in_order(output);
}

}  // namespace ferrule::ops
