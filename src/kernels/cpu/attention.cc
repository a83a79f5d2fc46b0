#include "kernels/cpu/attention.h"

#include <cmath>

#include "arith/rewrite.h"
#include "kernels/attention_terms.h"
#include "kernels/cpu/auto_schedule.h"
#include "kernels/cpu/few_queries.h"
#include "kernels/cpu/tile_shape.h"
#include "kernels/cpu/turn.h"
#include "loop/passes.h"
#include "ops/core/layout.h"

namespace ferrule::kernels {
namespace {

using arith::Op;

/// Many queries run along the lanes. Both products then read the keys and the values where they lie, one
/// broadcast element at a time, and the softmax never reduces across lanes.
class QueryBlockWriter {
 public:
  QueryBlockWriter(loop::Builder& b, const Group& group, const AttentionTerms& terms, const Target& target)
      : b_(b), group_(group), t_(terms), target_(target), lanes_(target.lanes(terms.dtype())) {
    block_ = panel_width(is_const(t_.queries()) ? t_.queries() : Expr(8 * lanes_), t_.dtype(), target);
    height_ = most_tile_rows(block_ / lanes_, target);
    tile_keys_ = height_ * std::max<int64_t>(target.large(16), 2);
  }

  Exprs items() const { return concat(t_.batch(), {t_.heads(), ceil_div(t_.queries(), block_)}); }

  /// A last block that needs fewer vectors gets code of its own, unless it is a small part of the whole. With
  /// an open number of queries, that code is for half of a wide block.
  void write(const Index& item) {
    constexpr int64_t many_blocks = 16;
    head_ = {sublist(item, 0, std::ssize(item) - 2), item[item.size() - 2]};
    first_ = item.back() * block_;
    int64_t queries = as_int(t_.queries()).value_or(0), rest = queries % block_;
    if (rest > 0 && round_up(rest, lanes_) < block_ && queries < many_blocks * block_) {
      return b_.when(
          item.back() < queries / block_, [&] { write_block(block_, block_); },
          [&] { write_block(round_up(rest, lanes_), rest); });
    }
    Expr count = t_.queries() % block_ == 0
                     ? Expr(block_)
                     : b_.let_index("count", min(t_.queries() - first_, block_), block_ + 1);
    if (queries > 0 || block_ / lanes_ < 4) return write_block(block_, count);
    b_.when(count > block_ / 2, [&] { write_block(block_, count); }, [&] { write_block(block_ / 2, count); });
  }

 private:
  void write_block(int64_t width, const Expr& count) {
    width_ = width;
    count_ = count;
    columns_ = vectors_across(width_, lanes_);
    queries_ = b_.scratch("queries", t_.dtype(), t_.features() * width_);
    scores_ = b_.scratch("scores", t_.dtype(), tile_keys_ * width_);
    sums_ = b_.scratch("sums", t_.dtype(), (t_.value_features() + height_) * width_);
    start();

    auto [begin, end] = keys_seen();
    b_.loop("tile", ceil_div(max(end - begin, 0), tile_keys_), [&](const Expr& tile) {
      Expr first_key = b_.let_index("first_key", begin + tile * tile_keys_, t_.keys());
      Expr keys = b_.let_index("keys", min(end - first_key, tile_keys_), tile_keys_ + 1);
      multiply_keys(first_key, keys);
      add_values(first_key, keys, weigh(first_key, keys));
    });
    finish();
  }

  /// One vector of queries.
  struct Running {
    Expr column, begin, end, peak, total;
  };

  /// `read` gives a value for a vector of queries. The lanes past the last query get `otherwise`.
  Expr for_queries(const Expr& column, const std::function<Expr(const Expr&)>& read,
                   const Expr& otherwise) const {
    return if_then_else(column < count_, read(first_ + column), otherwise);
  }

  void start() {
    // The lanes past the last query repeat it.
    Turn turn{t_.dtype(), width_, t_.features(), width_};
    turn.read = [&](const Expr& r, const Expr& k) { return t_.query(head_, first_ + min(r, count_ - 1), k); };
    turn.write = [&](const Expr& r, const Expr& k, const Expr& elements, const Expr& mask) {
      b_.store(queries_, k * width_ + r, elements, mask);
    };
    turn.emit(b_);
    b_.loop("feature", t_.value_features() + height_, [&](const Expr& k) {
      for (const Expr& column : columns_) b_.store(sums_, k * width_ + column, t_.number(0));
    });
    running_ = map(columns_, [&](const Expr& column) {
      auto local = [&](const char* name, auto read, const Expr& otherwise) {
        auto own = [&](const Expr& i) { return cast(otherwise->dtype, (t_.*read)(head_, i)); };
        return b_.local(name, for_queries(column, own, otherwise), lanes_);
      };
      Running state{column};
      if (t_.has_span()) {
        state.begin = local("begin", &AttentionTerms::begin, arith::integer(DType::I32, INT32_MAX));
        state.end = local("end", &AttentionTerms::end, arith::integer(DType::I32, 0));
      }
      state.peak = local("peak", &AttentionTerms::sink, t_.number(-HUGE_VAL));
      state.total = b_.local("total", t_.first_total(state.peak));
      return state;
    });
  }

  /// By any query of the block.
  std::pair<Expr, Expr> keys_seen() {
    if (!t_.has_span()) return {0, t_.keys()};
    auto extreme = [&](const char* name, Op op, Expr Running::* bound) {
      Expr all = running_[0].*bound;
      for (const Running& state : running_) all = apply(op, {all, state.*bound});
      return b_.let_index(name, cast(DType::I64, reduce_lanes(op, all)), t_.keys() + 1);
    };
    return {extreme("begin", Op::Min, &Running::begin), extreme("end", Op::Max, &Running::end)};
  }

  /// Gives an element of the tile's keys or values. Narrow ones are widened first, a vector at a time.
  using TileReader = std::function<Expr(const Expr& key, const Expr& feature)>;

  TileReader reader(auto read, const Expr& first_key, const Expr& keys, const Expr& features) {
    TileReader in_place = [=, this](const Expr& key, const Expr& feature) {
      return (t_.*read)(head_, first_key + key, feature);
    };
    if (in_place(index_var("key", keys), index_var("feature", features))->op == Op::Load) return in_place;
    Expr wide = b_.scratch("widened", t_.dtype(), tile_keys_ * features);
    te::Tensor tile = te::compute({keys, features}, [&](const Index& i) { return in_place(i[0], i[1]); });
    lower_scheduled(b_, te::Assignment::of(tile, wide), target_, Threading::Serial);
    return [=](const Expr& key, const Expr& feature) { return load(wide, key * features + feature); };
  }

  void multiply_keys(const Expr& first_key, const Expr& keys) {
    TileReader key = reader(&AttentionTerms::key, first_key, keys, t_.features());
    b_.loop("rows", ceil_div(keys, height_), [&](const Expr& rows) {
      // A tile that is taller than what is left repeats the last key.
      Exprs own = map(iota(0, height_), [&](int64_t r) {
        return b_.let_index("key", min(rows * height_ + r, keys - 1), tile_keys_);
      });
      Tile tile{t_.dtype(), height_, width_, {t_.features()}};
      tile.left = [&](int64_t r, const Index& k) { return key(own[r], k[0]); };
      tile.right = [&](const Index& k, const Expr& column) { return load(queries_, k[0] * width_ + column); };
      for_each_sum(tile, rows * height_,
                   [&](const Expr& at, size_t /*vector*/, const Expr& sum) { b_.store(scores_, at, sum); });
    });
  }

  /// Turns the products into weights, and gives the factors by which the earlier weights have shrunk.
  Exprs weigh(const Expr& first_key, const Expr& keys) {
    Exprs earlier = map(running_, [&](const Running& state) { return b_.local("earlier_peak", state.peak); });
    auto score_all = [&](bool is_full) {
      b_.loop("key", keys, [&](const Expr& j) {
        for (const Running& state : running_) {
          Expr at = j * width_ + state.column, key = first_key + j;
          Expr score = t_.score(load(scores_, at), head_, first_ + state.column, key,
                                is_full ? arith::boolean(true) : state.column < count_);
          if (t_.has_span()) {
            Expr narrow = cast(DType::I32, key);
            score = select(state.begin <= narrow && narrow < state.end, score, t_.number(-HUGE_VAL));
          }
          score = b_.let("score", score);
          b_.store(scores_, at, score);
          // A NaN need not be the peak, since it reaches the total anyway.
          b_.assign(state.peak, select(state.peak < score, score, state.peak));
        }
      });
    };
    b_.when(eq(count_, width_), [&] { score_all(true); }, [&] { score_all(false); });

    Exprs shifts =
        map(running_, [&](const Running& state) { return b_.let("shift", t_.shift_for(state.peak)); });
    Exprs totals =
        map(running_, [&](const Running&) { return b_.local("tile_total", t_.number(0), lanes_); });
    b_.loop("key", keys, [&](const Expr& j) {
      for (size_t v = 0; v < columns_.size(); ++v) {
        Expr at = j * width_ + columns_[v],
             weight = b_.let("weight", loop::softmax_weight(load(scores_, at) - shifts[v]));
        b_.store(scores_, at, weight);
        b_.assign(totals[v], totals[v] + weight);
      }
    });
    return map(iota(0, std::ssize(running_)), [&](int64_t v) {
      Expr factor = b_.let("factor", apply(Op::Exp, {earlier[v] - shifts[v]}));
      b_.assign(running_[v].total, fma(running_[v].total, factor, totals[v]));
      return factor;
    });
  }

  void add_values(const Expr& first_key, const Expr& keys, const Exprs& factors) {
    const Expr& features = t_.value_features();
    TileReader value = reader(&AttentionTerms::value, first_key, keys, features);
    int64_t height =
        is_const(features) ? ceil_div(features->value, ceil_div(features->value, height_)) : height_;
    b_.loop("rows", ceil_div(features, height), [&](const Expr& rows) {
      Tile tile{t_.dtype(), height, width_, {keys}};
      tile.left = [&](int64_t r, const Index& k) {
        return value(k[0], min(rows * height + r, features - 1));
      };
      tile.right = [&](const Index& k, const Expr& column) { return load(scores_, k[0] * width_ + column); };
      for_each_sum(tile, rows * height, [&](const Expr& at, size_t vector, const Expr& sum) {
        b_.store(sums_, at, fma(load(sums_, at), factors[vector], sum));
      });
    });
  }

  void for_each_sum(const Tile& tile, const Expr& first_row,
                    const std::function<void(const Expr& at, size_t vector, const Expr& sum)>& take) {
    Exprs sums = tile.multiply(b_, target_);
    for (size_t i = 0; i < sums.size(); ++i) {
      auto row = static_cast<int64_t>(i / columns_.size());
      take((first_row + row) * width_ + columns_[i % columns_.size()], i % columns_.size(), sums[i]);
    }
  }

  void finish() {
    for (const Running& state : running_) b_.store(scores_, state.column, t_.normaliser(state.total));
    Turn turn{t_.dtype(), t_.value_features(), count_, t_.value_features()};
    turn.read = [&](const Expr& feature, const Expr& r) {
      return t_.normalised(load(sums_, feature * width_ + r), load(scores_, r));
    };
    turn.write = [&](const Expr& feature, const Expr& r, const Expr& elements, const Expr& mask) {
      Expr i = b_.let_index("i", first_ + r, t_.queries());
      group_.finish(b_, concat(head_.batch, {head_.number, i, feature}), elements, mask);
    };
    turn.emit(b_);
  }

  loop::Builder& b_;
  const Group& group_;
  const AttentionTerms& t_;
  const Target& target_;
  int lanes_;
  int64_t block_, height_, tile_keys_;

  // Of the item being written. The three arrays end in the block's queries.
  Head head_;
  int64_t width_ = 0;
  Exprs columns_;
  Expr first_, count_, queries_, scores_, sums_;
  std::vector<Running> running_;
};

}  // namespace

void generate_attention(loop::Builder& b, const Group& group, const Target& target) {
  AttentionTerms terms(group);
  QueryBlockWriter many(b, group, terms, target);
  Exprs key_heads = concat(terms.batch(), {terms.key_heads()});
  Expr are_few = terms.queries() <= few_queries;
  Expr cycles = product(terms.batch()) * terms.heads() * max(terms.queries(), 2) * (terms.keys() + 16) *
                (terms.features() + terms.value_features() + 32) / target.lanes(terms.dtype());
  b.parallel(select(are_few, product(key_heads), product(many.items())), cycles, [&](const Expr& item) {
    auto index_in = [&](const Exprs& shape) {
      Index index = unflatten(item, shape);
      for (size_t axis = 0; axis < shape.size(); ++axis)
        index[axis] = b.let_index("i", index[axis], shape[axis]);
      return index;
    };
    auto write_few = [&] {
      Index at = index_in(key_heads);
      attend_with_few_queries(b, group, terms, {sublist(at, 0, std::ssize(at) - 1), at.back()}, target);
    };
    b.when(are_few, write_few, [&] { many.write(index_in(many.items())); });
  });
}

Inlining attention_inlines(const ir::OpCall& /*anchor*/, size_t operand, const Target& /*target*/) {
  return operand == 1 || operand == 2 ? Inlining::Decoding : Inlining::Nothing;
}

ops::Value with_mask_by_key(ops::Attention op, const ops::Values& operands) {
  ops::Attention::Operands<ops::Value> x = without_repeated_mask(op.operands_from(operands));
  if (!x.mask || op.mask_is_transposed) return {};
  if (x.mask->rank() >= 2 && x.mask->dim(-2) != 1 && !is_true(x.q.dim(-2) <= few_queries)) {
    x.mask = swap_axes(*x.mask, -2, -1);
    op.mask_is_transposed = true;
  }
  return op(x);
}

}  // namespace ferrule::kernels
