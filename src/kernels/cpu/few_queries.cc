#include "kernels/cpu/few_queries.h"

#include <bit>

#include "arith/rewrite.h"
#include "kernels/cpu/tile.h"
#include "loop/passes.h"

namespace ferrule::kernels {
namespace {

using arith::Op;

class FewQueriesWriter {
 public:
  FewQueriesWriter(loop::Builder& b, const Group& group, const AttentionTerms& terms, Head key_head,
                   const Target& target)
      : b_(b),
        group_(group),
        t_(terms),
        key_head_(std::move(key_head)),
        lanes_(target.lanes(terms.dtype())),
        lane_(arith::lane_index(lanes_)),
        tile_keys_(round_up(target.large(128), lanes_)),
        sharing_heads_(t_.heads() / t_.key_heads()),
        height_(choose_height()),
        breadth_(static_cast<int>(
            std::bit_floor<uint64_t>(std::clamp<int64_t>(target.vector_registers * 3 / 4 / height_, 1, 8)))) {
  }

  void write() {
    Expr rows = sharing_heads_ * few_queries;
    scores_ = b_.scratch("scores", t_.dtype(), height_ * tile_keys_);
    peaks_ = b_.scratch("peaks", t_.dtype(), rows);
    totals_ = b_.scratch("totals", t_.dtype(), rows);
    sums_ = b_.scratch("sums", t_.dtype(), rows * t_.value_features());

    Expr first_seen = b_.local("first_seen", t_.keys()), end_seen = b_.local("end_seen", 0);
    for_each_band(1, [&](const Band& band) {
      const Row& row = band[0];
      b_.assign(first_seen, min(first_seen, t_.begin(row.head, row.query)));
      b_.assign(end_seen, max(end_seen, t_.end(row.head, row.query)));
      Expr sink = b_.let("sink", t_.sink(row.head, row.query));
      b_.store(peaks_, row.number, sink);
      b_.store(totals_, row.number, t_.first_total(sink));
      for_each_feature(t_.value_features(), 1, [&](const Expr& feature, const Expr& mask) {
        b_.store(sums_, row.sums + feature, t_.number(0), mask);
      });
    });
    b_.loop("tile", ceil_div(max(end_seen - first_seen, 0), tile_keys_), [&](const Expr& tile) {
      Expr first_key = b_.let_index("first_key", first_seen + tile * tile_keys_, t_.keys());
      for_each_band(height_, [&](const Band& band) {
        const Row& row = band[0];
        Expr begin = b_.let_index("begin", max(t_.begin(row.head, row.query), first_key), t_.keys() + 1);
        Expr end = min(t_.end(row.head, row.query), first_key + tile_keys_);
        b_.when(begin < end, [&] {
          Keys keys{begin, b_.let_index("keys", end - begin, tile_keys_ + 1)};
          add_values(band, keys, weigh(band, keys, score(band, keys)));
        });
      });
    });
    for_each_band(1, [&](const Band& band) {
      const Row& row = band[0];
      Expr factor = b_.let("factor", t_.normaliser(load(totals_, row.number)));
      for_each_feature(t_.value_features(), 1, [&](const Expr& feature, const Expr& mask) {
        group_.finish(b_, concat(row.head.batch, {row.head.number, row.query, feature}),
                      t_.normalised(load(sums_, row.sums + feature), factor), mask);
      });
    });
  }

 private:
  struct Row {
    Head head;
    Expr query, number;
    Expr sums;  ///< Where its own start.
  };
  /// One query, in heads that see the same keys and values.
  using Band = std::vector<Row>;
  struct Keys {
    Expr first, count;
  };

  int64_t choose_height() const {
    constexpr int64_t tallest = 8;
    Head any{key_head_.batch, index_var("head", t_.heads())};
    bool are_alike = t_.value_heads() == t_.key_heads() && !mentions(t_.begin(any, 0), any.number) &&
                     !mentions(t_.end(any, 0), any.number);
    int64_t heads = are_alike ? as_int(sharing_heads_).value_or(1) : 1, height = tallest;
    while (heads % height != 0) --height;
    return height;
  }

  void for_each_band(int64_t height, const std::function<void(const Band&)>& body) {
    b_.nest({sharing_heads_ / height, t_.queries()}, [&](const Index& at) {
      body(map(iota(0, height), [&](int64_t r) -> Row {
        Expr own = at[0] * height + r, number = own * t_.queries() + at[1];
        return {{key_head_.batch, key_head_.number * sharing_heads_ + own},
                at[1],
                number,
                number * t_.value_features()};
      }));
    });
  }

  void for_each_feature(const Expr& features, int vectors, const te::StripStep& step) {
    te::strip_mine(b_, features, lanes_, vectors, step);
  }

  /// Fetches the line or lines of one key or value, given the formula of its first element.
  void prefetch(const Expr& first, const Expr& features) {
    Exprs loads = find_all(first, Op::Load);
    if (loads.size() != 1) return;
    for (int64_t at = 0; at < as_int(features).value_or(0); at += cache_line / byte_size(loads[0]->dtype))
      b_.prefetch(loads[0]->args[0], loads[0]->args[1] + at);
  }

  // ---- Scores ----

  /// `a` and `b` each hold the sums for `count` keys in turn, several times over. This holds those for both.
  Expr fold(const Expr& a, const Expr& b, int64_t count) {
    Expr side = lane_ / count % 2, own = lane_ + side * lanes_;
    return b_.let("folded", shuffle(a, b, own) + shuffle(a, b, own + count - side * 2 * count));
  }

  /// For each row, the products with `count` keys from the `first`, as `fold` lays them out.
  Exprs multiply(const Band& band, const Keys& keys, const Expr& first, int64_t count) {
    if (count > std::min(breadth_, lanes_)) {
      Exprs low = multiply(band, keys, first, count / 2),
            high = multiply(band, keys, first + count / 2, count / 2);
      return map(iota(0, height_), [&](int64_t r) { return fold(low[r], high[r], count / 2); });
    }
    // Those past the last repeat it.
    Exprs own = map(iota(0, count), [&](int64_t j) {
      Expr key = b_.let_index("key", keys.first + min(first + j, keys.count - 1), t_.keys());
      prefetch(t_.value(band[0].head, key, 0), t_.value_features());
      return key;
    });
    Exprs sums =
        map(iota(0, height_ * count), [&](int64_t) { return b_.local("sum", t_.number(0), lanes_); });
    auto add_products = [&](const Expr& feature, const Expr& mask) {
      auto masked = [&](const Expr& element) {
        return b_.let("element", if_then_else(mask, element, t_.number(0)));
      };
      Exprs queries =
          map(band, [&](const Row& row) { return masked(t_.query(row.head, row.query, feature)); });
      for (int64_t j = 0; j < count; ++j) {
        Expr key = masked(t_.key(band[0].head, own[j], feature));
        for (int64_t r = 0; r < height_; ++r)
          b_.assign(sums[r * count + j], fma(queries[r], key, sums[r * count + j]));
      }
    };
    Expr whole = t_.features() / lanes_, rest = whole * lanes_ + lane_;
    b_.loop("feature", whole, [&](const Expr& v) { add_products(v * lanes_ + lane_, arith::boolean(true)); });
    b_.when(whole * lanes_ < t_.features(), [&] { add_products(rest, rest < t_.features()); });
    for (int64_t held = 1; held < count; held *= 2)
      sums = map(iota(0, std::ssize(sums) / 2),
                 [&](int64_t i) { return fold(sums[2 * i], sums[2 * i + 1], held); });
    return sums;
  }

  /// Fills `scores_`, in whole vectors, and gives each row's largest.
  Exprs score(const Band& band, const Keys& keys) {
    Exprs peaks =
        map(band, [&](const Row& row) { return b_.local("peak", load(peaks_, row.number), lanes_); });
    b_.loop("keys", ceil_div(keys.count, lanes_), [&](const Expr& v) {
      Exprs products = multiply(band, keys, v * lanes_, lanes_);
      Expr j = v * lanes_ + lane_, is_real = j < keys.count;
      for (int64_t r = 0; r < height_; ++r) {
        Expr score = t_.score(products[r], band[r].head, band[r].query, keys.first + j, is_real);
        score = b_.let("score", select(is_real, score, t_.number(-HUGE_VAL)));
        b_.store(scores_, r * tile_keys_ + j, score);
        // A NaN need not be the peak, since it reaches the total anyway.
        b_.assign(peaks[r], select(peaks[r] < score, score, peaks[r]));
      }
    });
    return map(peaks, [&](const Expr& peak) { return b_.let("peak", reduce_lanes(Op::Max, peak)); });
  }

  /// Turns the scores into weights, and gives the factors by which the earlier weights have shrunk.
  Exprs weigh(const Band& band, const Keys& keys, const Exprs& peaks) {
    Exprs shifts = map(peaks, [&](const Expr& peak) { return b_.let("shift", t_.shift_for(peak)); });
    Exprs totals = map(band, [&](const Row&) { return b_.local("total", t_.number(0), lanes_); });
    b_.loop("keys", ceil_div(keys.count, lanes_), [&](const Expr& v) {
      for (int64_t r = 0; r < height_; ++r) {
        Expr at = r * tile_keys_ + v * lanes_ + lane_,
             weight = b_.let("weight", loop::softmax_weight(load(scores_, at) - shifts[r]));
        b_.store(scores_, at, weight);
        b_.assign(totals[r], totals[r] + weight);
      }
    });
    return map(iota(0, height_), [&](int64_t r) {
      const Expr& number = band[r].number;
      Expr factor = b_.let("factor", apply(Op::Exp, {load(peaks_, number) - shifts[r]}));
      b_.store(peaks_, number, peaks[r]);
      b_.store(totals_, number, fma(load(totals_, number), factor, reduce_lanes(Op::Add, totals[r])));
      return factor;
    });
  }

  void add_values(const Band& band, const Keys& keys, const Exprs& factors) {
    for_each_feature(t_.value_features(), breadth_, [&](const Expr& feature, const Expr& mask) {
      Exprs sums = map(band, [&](const Row&) { return b_.local("sum", t_.number(0), feature->lanes); });
      Expr start = substitute(feature, arith::lane_index(feature->lanes), 0);
      b_.loop("key", keys.count, [&](const Expr& j) {
        if (t_.features() == t_.value_features())
          prefetch(t_.key(band[0].head, keys.first + j + tile_keys_, start), feature->lanes);
        Expr value = b_.let(
            "value", if_then_else(mask, t_.value(band[0].head, keys.first + j, feature), t_.number(0)));
        for (int64_t r = 0; r < height_; ++r)
          b_.assign(sums[r], fma(load(scores_, r * tile_keys_ + j), value, sums[r]));
      });
      for (int64_t r = 0; r < height_; ++r) {
        Expr at = band[r].sums + feature;
        b_.store(sums_, at, fma(load(sums_, at), factors[r], sums[r]), mask);
      }
    });
  }

  loop::Builder& b_;
  const Group& group_;
  const AttentionTerms& t_;
  Head key_head_;
  int lanes_;
  Expr lane_;
  int64_t tile_keys_;
  Expr sharing_heads_;
  int64_t height_;  ///< Of a band.
  int breadth_;     ///< How many vectors of sums each of its rows has in registers.
  Expr scores_, peaks_, totals_, sums_;
};

}  // namespace

void attend_with_few_queries(loop::Builder& b, const Group& group, const AttentionTerms& terms,
                             const Head& key_head, const Target& target) {
  FewQueriesWriter(b, group, terms, key_head, target).write();
}

}  // namespace ferrule::kernels
