#include "loop/team.h"

#include <bit>

#include "support/lists.h"

namespace ferrule::loop {
namespace {

using arith::Op;

/// Lets a thread see another's values, whatever their dtypes, as words.
class Exchange {
 public:
  Exchange(Builder& b, const Exprs& values) : b_(b) {
    for (const Expr& value : values) {
      Expr bits = to_bits(value), theirs = cast(bits->dtype, add_word(bits));
      if (bits->dtype == DType::U64)
        theirs = theirs || apply(Op::Shl, {cast(DType::U64, add_word(apply(Op::Shr, {bits, 32}))), 32});
      received_.push_back(from_bits(value->dtype, theirs));
    }
  }

  const Exprs& received() const { return received_; }

  void shuffle(int distance) {
    for (size_t i = 0; i < own_.size(); ++i)
      b_.intrinsic(IntrinsicKind::ShuffleXor, {own_[i], distance}, {theirs_[i]});
  }

  void fetch_from(const Expr& partner) {
    Expr memory = b_.exchange_words(std::ssize(own_));
    b_.barrier();
    for (int64_t i = 0; i < std::ssize(own_); ++i) b_.store(memory, i * b_.threads() + b_.thread(), own_[i]);
    b_.barrier();
    for (int64_t i = 0; i < std::ssize(own_); ++i)
      b_.assign(theirs_[i], load(memory, i * b_.threads() + partner));
  }

 private:
  Expr add_word(const Expr& bits) {
    own_.push_back(cast(DType::U32, bits));
    return theirs_.emplace_back(arith::data_var("word", DType::U32));
  }

  Builder& b_;
  Exprs own_, theirs_, received_;
};

}  // namespace

DType unsigned_like(DType dtype) {
  int bytes = byte_size(dtype);
  return bytes == 1 ? DType::U8 : bytes == 2 ? DType::U16 : bytes == 4 ? DType::U32 : DType::U64;
}

Expr to_bits(const Expr& value) {
  return value->dtype == DType::Bool ? cast(DType::U8, value) : bitcast(unsigned_like(value->dtype), value);
}

Expr from_bits(DType dtype, const Expr& bits) {
  return dtype == DType::Bool ? cast(dtype, bits) : bitcast(dtype, cast(unsigned_like(dtype), bits));
}

Expr pack_halves(const Expr& low, const Expr& high) {
  return cast(DType::U32, to_bits(low)) || apply(Op::Shl, {cast(DType::U32, to_bits(high)), 16});
}

void all_reduce(Builder& b, Team team, const Exprs& totals, const Combine& combine) {
  Exchange exchange(b, totals);
  auto set_totals = [&](const Exprs& values) {
    Exprs settled = map(values, [&](const Expr& value) { return b.let("combined", value); });
    for (size_t i = 0; i < totals.size(); ++i) b.assign(totals[i], settled[i]);
  };
  Expr rank = team.rank(b);

  if (std::has_single_bit<unsigned>(team.size) && std::has_single_bit<unsigned>(team.stride)) {
    for (int step = 1; step < team.size; step *= 2) {
      int distance = step * team.stride;
      Expr is_left = eq(rank / step % 2, 0);
      b.when(
          distance < subgroup_size(), [&] { exchange.shuffle(distance); },
          [&] { exchange.fetch_from(b.thread() + select(is_left, distance, -distance)); });
      // Both partners combine in the same order, so that they agree on ties.
      Exprs left, right;
      for (size_t i = 0; i < totals.size(); ++i) {
        left.push_back(select(is_left, totals[i], exchange.received()[i]));
        right.push_back(select(is_left, exchange.received()[i], totals[i]));
      }
      set_totals(combine(left, right));
    }
    return;
  }

  for (int step = 1; step < team.size; step *= 2) {
    Expr has_partner = rank + step < team.size;
    exchange.fetch_from(b.thread() + select(has_partner, step * team.stride, 0));
    b.when(has_partner && eq(rank % (2 * step), 0),
           [&] { set_totals(combine(totals, exchange.received())); });
  }
  if (team.size == 1) return;
  exchange.fetch_from(b.thread() - rank * team.stride);
  set_totals(exchange.received());
}

}  // namespace ferrule::loop
