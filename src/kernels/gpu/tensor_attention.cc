// The scores of a tile of keys never leave the registers: as the sums of the first product, they are laid out
// just as the left factor of the second must be.

#include <numbers>

#include "kernels/gpu/attention.h"
#include "kernels/gpu/fragments.h"
#include "loop/team.h"

namespace ferrule::kernels::gpu {
namespace {

using loop::IntrinsicKind;

constexpr int tile_keys = 64, chunk_features = 8;

class TensorAttentionWriter {
 public:
  /// Each warp has `bands` squares of queries.
  TensorAttentionWriter(loop::Builder& b, const AttentionTerms& terms, const QueryBlock& block, int bands)
      : b_(b),
        t_(terms),
        block_(block),
        format_(terms.stored_dtypes()[0]),
        bands_(bands),
        memory_(b.shared("tiles", DType::U32, start_of_values() + 2 * tile_words(terms.value_features()))),
        queries_(b, Side::Left, memory_, 0, bands * square_side * tensor_warps, chunks_for(terms.features())),
        keys_(b, Side::Right, memory_, bands * tile_words(terms.features()), tile_keys,
              chunks_for(terms.features())),
        values_(b, Side::Right, memory_, start_of_values(), tile_keys, chunks_for(terms.value_features())) {}

  void attend() {
    start();
    auto [begin, end] = block_.keys_seen(b_, t_, map(rows_, [](const Row& row) { return row.query; }));
    b_.barrier();
    fill(queries_, 0, block_.first, t_.queries(), t_.features(), &AttentionTerms::query);
    fetch(0, begin, end);
    await();

    b_.loop("tile", ceil_div(max(end - begin, 0), tile_keys),
            [&, begin = begin, end = end](const Expr& tile) {
              Expr first_key = b_.let_index("first_key", begin + tile * tile_keys, t_.keys()),
                   stage = b_.let_index("stage", tile % 2, 2);
              fetch(1 - stage, first_key + tile_keys, end);
              std::vector<SquareOfSums> scores = multiply_keys(stage);
              score(scores, first_key);
              weigh(scores);
              add_values(scores, stage);
              await();
            });
  }

  void finish(const Group& group) {
    Exprs totals = map(rows_, [](const Row& row) { return row.total; });
    all_reduce(b_, row_team, totals, add_each);
    Exprs factors = map(totals, [&](const Expr& total) { return b_.let("factor", t_.normaliser(total)); });
    for (int64_t n = 0; n < std::ssize(results_); ++n) {
      store_runs(b_, group.out(), map(iota(0, SquareOfSums::count / 2), [&](int64_t pair) {
                   size_t r = row_number(n, 2 * pair);
                   Expr feature = n / bands_ * square_side + SquareOfSums::column_of(b_, 2 * pair);
                   Expr first = clamped(b_, feature / 2, t_.value_features() / 2) * 2;
                   return ResultRun{
                       rows_[r].number < t_.queries() && feature < t_.value_features(),
                       map(
                           iota(0, 2),
                           [&](int64_t i) {
                             return group.finished(
                                 concat(block_.head.batch, {block_.head.number, rows_[r].query, first + i}),
                                 cast(format_, t_.normalised(results_[n].sums[2 * pair + i], factors[r])));
                           })};
                 }));
    }
  }

 private:
  /// One of the thread's queries. The four threads that share it each have a part of its total.
  struct Row {
    Expr number, query;  ///< They differ past the last query.
    Expr begin, end, peak, total;
  };
  static constexpr loop::Team row_team{4};

  static int chunks_for(const Expr& features) {
    return power_of_two_for(features->value / chunk_features, 2, INT32_MAX);
  }
  static int squares_for(const Expr& features) {
    return static_cast<int>(ceil_div(features->value, square_side));
  }
  static int tile_words(const Expr& features) { return tile_keys * chunks_for(features) * chunk_words; }
  int start_of_values() const { return (bands_ + 2) * tile_words(t_.features()); }
  Expr top_of(int64_t band) const { return (b_.thread() / warp_size * bands_ + band) * square_side; }
  /// Lists of squares go by band first.
  size_t row_number(int64_t square, int64_t i) const {
    return square % bands_ * 2 + SquareOfSums::half_of(i);
  }

  void start() {
    for (int r = 0; r < 2 * bands_; ++r) {
      Expr number = block_.first + top_of(r / 2) + SquareOfSums::row_of(b_, r % 2),
           query = clamped(b_, number, t_.queries());
      Expr peak = b_.local("peak", t_.sink(block_.head, query));
      rows_.push_back(
          {number, query, b_.let("begin", cast(DType::I32, t_.begin(block_.head, query))),
           b_.let("end", cast(DType::I32, t_.end(block_.head, query))), peak,
           b_.local("total", select(eq(row_team.rank(b_), 0), t_.first_total(peak), t_.number(0)))});
    }
    for (int n = 0; n < bands_ * squares_for(t_.value_features()); ++n) results_.emplace_back(b_);
  }

  /// With zeros past the `end` and past the last feature.
  void fill(StagedMatrix& matrix, const Expr& stage, const Expr& first, const Expr& end, const Expr& features,
            auto read) {
    for (int n = 0; n < matrix.rows() * matrix.chunks(); n += b_.threads()) {
      Expr row = (b_.thread() + n) / matrix.chunks(), chunk = b_.thread() % matrix.chunks();
      matrix.fill(stage, row, chunk, unrolled(chunk_features, [&](int64_t i) {
                    Expr element = (t_.*read)(block_.head, first + row, chunk * chunk_features + i);
                    return if_then_else(first + row < end && chunk * chunk_features < features, element,
                                        like(element, 0));
                  }));
    }
  }

  void fetch(const Expr& stage, const Expr& first_key, const Expr& end) {
    fill(keys_, stage, first_key, end, t_.features(), &AttentionTerms::key);
    fill(values_, stage, first_key, end, t_.value_features(), &AttentionTerms::value);
    b_.intrinsic(IntrinsicKind::CommitCopies);
  }

  void await() {
    b_.intrinsic(IntrinsicKind::AwaitCopies, {0});
    b_.barrier();
  }

  std::vector<SquareOfSums> multiply_keys(const Expr& stage) {
    auto products = map(iota(0, bands_ * tile_keys / square_side), [&](int64_t) { return SquareOfSums(b_); });
    for (int k = 0; k < squares_for(t_.features()); ++k) {
      auto queries =
          map(iota(0, bands_), [&](int64_t band) { return queries_.square(0, top_of(band), 2 * k); });
      for (int j = 0; j < tile_keys / square_side; ++j) {
        Exprs keys = keys_.square(stage, j * square_side, 2 * k);
        for (int band = 0; band < bands_; ++band)
          products[j * bands_ + band].add_product(b_, queries[band], keys, format_);
      }
    }
    return products;
  }

  void for_each_sum(const std::vector<SquareOfSums>& squares,
                    const std::function<void(const Expr& sum, size_t row, const Expr& column)>& body) {
    for (int64_t n = 0; n < std::ssize(squares); ++n) {
      for (int i = 0; i < SquareOfSums::count; ++i)
        body(squares[n].sums[i], row_number(n, i), n / bands_ * square_side + SquareOfSums::column_of(b_, i));
    }
  }

  /// Most tiles lie inside all the spans, and need no comparing.
  void score(const std::vector<SquareOfSums>& products, const Expr& first_key) {
    Expr first = b_.let("first", cast(DType::I32, first_key)), is_inside = arith::boolean(true);
    for (const Row& row : rows_) is_inside = is_inside && row.begin <= first && first + tile_keys <= row.end;
    if (!t_.has_span() && t_.keys() % tile_keys == 0) is_inside = arith::boolean(true);
    auto score_all = [&](bool has_edge) {
      for_each_sum(products, [&](const Expr& sum, size_t r, const Expr& column) {
        const Row& row = rows_[r];
        Expr key = first_key + column, narrow = first + cast(DType::I32, column);
        Expr score = t_.score(sum, block_.head, row.query, has_edge ? min(key, t_.keys() - 1) : key);
        b_.assign(sum, has_edge ? select(row.begin <= narrow && narrow < row.end, score, t_.number(-HUGE_VAL))
                                : score);
      });
    };
    b_.when(is_inside, [&] { score_all(false); }, [&] { score_all(true); });
  }

  Expr rough_exp(const Expr& x) {
    Expr result = arith::data_var("weight", DType::F32);
    b_.intrinsic(IntrinsicKind::RoughExp2, {x * t_.number(std::numbers::log2e)}, {result});
    return result;
  }

  /// Turns the scores into weights, and shrinks what the earlier ones gave.
  void weigh(const std::vector<SquareOfSums>& scores) {
    Exprs peaks = map(rows_, [&](const Row& row) { return b_.local("peak", row.peak); }), shifts, factors;
    for_each_sum(scores, [&](const Expr& score, size_t r, const Expr&) {
      b_.assign(peaks[r], larger_of_each({peaks[r]}, {score})[0]);
    });
    all_reduce(b_, row_team, peaks, larger_of_each);
    for (size_t r = 0; r < rows_.size(); ++r) {
      shifts.push_back(b_.let("shift", t_.shift_for(peaks[r])));
      factors.push_back(rough_exp(rows_[r].peak - shifts[r]));
      b_.assign(rows_[r].peak, peaks[r]);
      b_.assign(rows_[r].total, rows_[r].total * factors[r]);
    }
    for_each_sum(results_, [&](const Expr& sum, size_t r, const Expr&) { b_.assign(sum, sum * factors[r]); });
    for_each_sum(scores, [&](const Expr& score, size_t r, const Expr&) {
      b_.assign(score, rough_exp(score - shifts[r]));
      b_.assign(rows_[r].total, rows_[r].total + score);
    });
  }

  void add_values(const std::vector<SquareOfSums>& weights, const Expr& stage) {
    for (int j = 0; j < tile_keys / square_side; ++j) {
      auto rounded = map(iota(0, bands_), [&](int64_t band) {
        return weights[int64_t{j} * bands_ + band].as_square(b_, format_);
      });
      for (int k = 0; k < squares_for(t_.value_features()); ++k) {
        Exprs values = values_.turned_square(stage, j * square_side, 2 * k);
        for (int band = 0; band < bands_; ++band)
          results_[k * bands_ + band].add_product(b_, rounded[band], values, format_);
      }
    }
  }

  loop::Builder& b_;
  const AttentionTerms& t_;
  const QueryBlock& block_;
  DType format_;
  int bands_;
  Expr memory_;
  StagedMatrix queries_, keys_, values_;
  std::vector<Row> rows_;
  std::vector<SquareOfSums> results_;
};

}  // namespace

Variants attend_on_tensor_cores(const Group& group, const Target& target) {
  AttentionTerms terms(group);
  auto [q, k, v] = terms.stored_dtypes();
  int64_t features = std::max(terms.features()->value, terms.value_features()->value);
  if (!target.has_tensor_cores() || q != k || q != v || features > 128 ||
      terms.features() % chunk_features != 0 || terms.value_features() % chunk_features != 0)
    return {};
  auto variant = [&](int bands, const Expr& serves) -> Variant {
    int queries = bands * square_side * tensor_warps;
    return {fmt::format("{}x{}", queries, tile_keys), serves, [=, &group](loop::Builder& b) {
              QueryBlock::for_each(b, terms, queries, tensor_warps * warp_size, [&](const QueryBlock& block) {
                TensorAttentionWriter writer(b, terms, block, bands);
                writer.attend();
                writer.finish(group);
              });
            }};
  };
  // Two bands share each load of keys, if there are registers and blocks to spare.
  Expr blocks = product(terms.batch()) * terms.heads() * (terms.queries() / 128);
  return {variant(2, arith::boolean(features <= 64 && !terms.has_mask()) && target.large(256) <= blocks),
          variant(1, most_few_queries < terms.queries())};
}

}  // namespace ferrule::kernels::gpu
