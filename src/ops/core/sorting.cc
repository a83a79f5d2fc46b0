// Elements are compared through unsigned keys that have the same order, with NaN as the largest.

#include "ops/core/sorting.h"

#include <cmath>

#include "arith/rewrite.h"
#include "loop/team.h"

namespace ferrule::ops {
namespace {

using arith::Op;

constexpr int64_t most_by_insertion = 32, digit_bits = 8, digit_values = 1 << digit_bits;

/// One line along the axis, on a CPU. It keeps the best that it has met, in order, and passes over whatever
/// does not beat the last of those. So selecting a few from many costs about one comparison for each.
class LineSorter {
 public:
  LineSorter(loop::Builder& b, const FirstInOrder& op, const Tensor& x, const Expr& out)
      : b_(b),
        op_(op),
        x_(x),
        out_(out),
        length_(x.dim(op.axis)),
        wanted_(op.count[0]),
        capacity_(min(2 * wanted_ + b.large(512), length_)) {
    if (x.dtype() == DType::Bool) return;
    DType key = loop::unsigned_like(accumulator_of(x.dtype()));
    keys_ = b.scratch("keys", key, 2 * capacity_ + 1);
    places_ = b.scratch("places", DType::I64, 2 * capacity_ + 1);
    counts_ = b.scratch("counts", DType::I64, digit_values);
  }

  void write(const Index& line) {
    line_ = line;
    if (x_.dtype() == DType::Bool) return partition();
    b_.when(wanted_ <= b_.large(most_by_insertion), [this] { insert_each(); }, [this] { sort_in_batches(); });
  }

 private:
  Expr element(const Expr& k) const { return te::inline_reads(x_(with_entry(line_, op_.axis, k))); }
  Expr key(const Expr& k) const { return sort_key(element(k), op_.descending); }

  /// It also holds where either is NaN, which the keys then sort out.
  Expr may_beat(const Expr& candidate, const Expr& bound) const {
    return !(op_.descending ? candidate <= bound : bound <= candidate);
  }

  /// Visits the positions whose elements pass `test`, and perhaps others.
  void visit_where(const Expr& begin, const Expr& end, const std::function<Expr(const Expr&)>& test,
                   const loop::Builder::Body& body) {
    if (product(sublist(x_.shape(), op_.axis + 1, x_.rank())) != 1) return b_.loop("k", begin, end, body);
    b_.loop_where(begin, end, [&](const Expr& k) { return test(element(k)); }, body);
  }

  Expr kept_element(const Expr& slot) { return element(b_.let_index("place", load(places_, slot), length_)); }

  void keep(const Expr& slot, const Expr& key, const Expr& place) {
    b_.store(keys_, slot, key);
    b_.store(places_, slot, place);
  }

  void give(const Expr& rank, const Expr& place) {
    b_.store(out_, flatten(with_entry(line_, op_.axis, rank), with_entry(x_.shape(), op_.axis, wanted_)),
             place);
  }

  /// Bools need no comparing. Each position is written, and the next overwrites it unless it belongs there.
  void partition() {
    Expr found = b_.local("found", 0);
    for (bool takes : {op_.descending, !op_.descending}) {
      b_.when(found < wanted_, [&] {
        auto belongs = [&](const Expr& flag) { return takes ? flag : !flag; };
        visit_where(0, length_, belongs, [&](const Expr& k) {
          b_.when(found < wanted_, [&] { give(b_.let_index("rank", found, wanted_), k); });
          b_.assign(found, found + cast(DType::I64, belongs(element(k))));
        });
      });
    }
  }

  /// Into the `filled` that are kept. If they are as many as are wanted, the last falls off the end.
  void insert(const Expr& k, const Expr& filled) {
    Expr own = b_.let("own", key(k)), later = b_.local("later", 0);
    b_.loop("j", filled,
            [&](const Expr& j) { b_.assign(later, later + cast(DType::I64, own < load(keys_, j))); });
    b_.loop("j", later, [&](const Expr& j) {
      keep(filled - j, load(keys_, filled - j - 1), load(places_, filled - j - 1));
    });
    keep(filled - later, own, k);
  }

  void insert_each() {
    b_.loop("k", wanted_, [&](const Expr& k) { insert(k, k); });
    Expr bound = b_.local("bound", kept_element(wanted_ - 1));
    auto is_candidate = [&](const Expr& x) { return may_beat(x, bound); };
    visit_where(wanted_, length_, is_candidate, [&](const Expr& k) {
      b_.when(is_candidate(element(k)), [&] {
        insert(k, wanted_);
        b_.assign(bound, kept_element(wanted_ - 1));
      });
    });
    b_.loop("k", wanted_, [&](const Expr& k) { give(k, load(places_, k)); });
  }

  /// Gathers candidates, and whenever another batch might not fit, sorts them and drops the surplus.
  void sort_in_batches() {
    Expr batch = select(capacity_ < length_, max((capacity_ - wanted_) / 2, 1), max(length_, 1));
    Expr held = b_.local("held", 0), half = b_.local("half", 0), bound = b_.local("bound", element(0));
    Expr has_bound = b_.local("has_bound", arith::boolean(false));
    b_.loop("batch", ceil_div(length_, batch), [&](const Expr& number) {
      Expr end = min((number + 1) * batch, length_);
      auto is_candidate = [&](const Expr& x) { return !has_bound || may_beat(x, bound); };
      visit_where(number * batch, end, is_candidate, [&](const Expr& k) {
        b_.when(is_candidate(element(k)), [&] {
          keep(half + held, key(k), k);
          b_.assign(held, held + 1);
        });
      });
      b_.when(capacity_ < held + batch || eq(end, length_), [&] {
        sort_by_digits(held, half);
        b_.assign(held, wanted_);
        b_.assign(bound, kept_element(half + wanted_ - 1));
        b_.assign(has_bound, arith::boolean(true));
      });
    });
    b_.loop("k", wanted_, [&](const Expr& k) { give(k, load(places_, half + k)); });
  }

  /// A radix sort from the lowest byte up, which is stable. It goes back and forth between the two halves of
  /// the arrays, and `half` is where the current one starts.
  void sort_by_digits(const Expr& held, const Expr& half) {
    Expr varying = b_.local("varying", arith::integer(keys_->dtype, 0));
    b_.loop("j", held, [&](const Expr& j) {
      b_.assign(varying, varying || apply(Op::Xor, {load(keys_, half + j), load(keys_, half)}));
    });
    b_.loop("digit", byte_size(keys_->dtype), [&](const Expr& number) {
      auto digit_of = [&](const Expr& key) {
        return cast(DType::U8, apply(Op::Shr, {key, cast(keys_->dtype, number * digit_bits)}));
      };
      auto digit = [&](const Expr& j) {
        return b_.let_index("value", cast(DType::I64, digit_of(load(keys_, half + j))), digit_values);
      };
      auto advance = [&](const Expr& value, const Expr& by) {
        Expr before = b_.let("before", load(counts_, value));
        b_.store(counts_, value, before + by);
        return before;
      };
      b_.when(!eq(digit_of(varying), 0), [&] {
        b_.loop("value", digit_values, [&](const Expr& value) { b_.store(counts_, value, 0); });
        b_.loop("j", held, [&](const Expr& j) { advance(digit(j), 1); });
        Expr start = b_.local("start", capacity_ - half);
        b_.loop("value", digit_values, [&](const Expr& value) {
          Expr count = b_.let("count", load(counts_, value));
          b_.store(counts_, value, start);
          b_.assign(start, start + count);
        });
        b_.loop("j", held, [&](const Expr& j) {
          keep(advance(digit(j), 1), load(keys_, half + j), load(places_, half + j));
        });
        b_.assign(half, capacity_ - half);
      });
    });
  }

  loop::Builder& b_;
  const FirstInOrder& op_;
  Tensor x_;
  Expr out_, length_, wanted_, capacity_, keys_, places_, counts_;
  Index line_;
};

}  // namespace

/// Floats are told apart by their bits, since a GPU may compare a subnormal number as zero.
Expr sort_key(const Expr& element, bool descending) {
  Expr x = cast(element->dtype == DType::Bool ? DType::U8 : accumulator_of(element->dtype), element);
  DType dtype = loop::unsigned_like(x->dtype);
  Expr key = x->dtype == dtype ? x : bitcast(dtype, x), ones = arith::integer(dtype, -1);
  Expr sign = apply(Op::Shl, {arith::integer(dtype, 1), 8 * byte_size(dtype) - 1});
  if (is_float(x->dtype)) {
    Expr magnitude = key && apply(Op::Xor, {sign, ones}), infinity = bitcast(dtype, like(x, HUGE_VAL));
    key = select(infinity < magnitude, ones, select(eq(key, magnitude), sign + magnitude, sign - magnitude));
  } else if (is_signed(x->dtype)) {
    key = apply(Op::Xor, {key, sign});
  }
  return descending ? apply(Op::Xor, {key, ones}) : key;
}

TensorInfo Argsort::infer(TypeContext& ctx) const {
  ctx.require_axis(axis, ctx[0].rank());
  return {DType::I64, ctx[0].shape};
}

void Argsort::emit(loop::Builder& b, const Tensors& x, const Expr& out) const {
  FirstInOrder{*this, {x[0].dim(axis)}}.emit(b, x, out);
}

TensorInfo FirstInOrder::infer(TypeContext& ctx) const {
  ctx.require_axis(axis, ctx[0].rank());
  ctx.require_length(count.size(), 1, "count");
  ctx.require(0 <= count[0] && count[0] <= ctx[0].dim(axis), "it cannot take {} of {} elements", count[0],
              ctx[0].dim(axis));
  return {DType::I64, with_entry(ctx[0].shape, axis, count[0])};
}

void FirstInOrder::emit(loop::Builder& b, const Tensors& x, const Expr& out) const {
  const Exprs& shape = x[0].shape();
  Exprs result = with_entry(shape, axis, count[0]);
  if (product(result) == 0) return;
  LineSorter sorter(b, *this, x[0], out);
  b.parallel(with_entry(shape, axis, 1), product(shape) * 2 + product(result) * 40,
             [&](const Index& line) { sorter.write(line); });
}

FERRULE_OP(Argsort, 1, 1);
FERRULE_OP(FirstInOrder, 1, 1);

}  // namespace ferrule::ops
