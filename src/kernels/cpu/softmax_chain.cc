#include "kernels/cpu/softmax_chain.h"

#include "arith/rewrite.h"
#include "kernels/cpu/packed_ops.h"
#include "ops/core/layout.h"
#include "ops/core/reduce.h"

namespace ferrule::kernels {
namespace {

using arith::Op;

/// The rows of one block in scratch memory: first the softmax's operand, and then its exponentials.
class BlockOfScores {
 public:
  BlockOfScores(DType dtype, const Expr& keys, const Target& target)
      : dtype_(dtype),
        lanes_(target.lanes(dtype)),
        keys_(keys),
        stride_(ceil_div(keys, lanes_) * lanes_),
        elements_(arith::data_var("scores", dtype)),
        by_row_(arith::data_var("by_row", dtype)) {}

  void allocate(loop::Builder& b, const RowBlock& block) {
    block_ = block;
    elements_ = b.scratch("scores", dtype_, block.most * stride_);
    by_row_ = b.scratch("by_row", dtype_, block.most);
  }

  void store(loop::Builder& b, const Expr& row, const Expr& key, const Expr& score, const Expr& mask) const {
    b.store(elements_, (row - block_.first) * stride_ + key, cast(dtype_, score), mask);
  }

  /// Each pass takes all the rows, so that the CPU can overlap the long chain at the end of one with the
  /// next.
  void exponentiate(loop::Builder& b) const {
    // A NaN need not be the peak, since it reaches the total anyway.
    auto larger = [](const Expr& x, const Expr& peak) { return select(peak < x, x, peak); };
    reduce_rows(
        b, Op::Max, larger, [&](const Expr&, const Expr& at, const Expr&) { return load(elements_, at); },
        [](const Expr& peak) { return peak; });
    reduce_rows(
        b, Op::Add, std::plus(),
        [&](const Expr& r, const Expr& at, const Expr& mask) {
          Expr weight =
              b.let("weight", apply(Op::Exp, {if_then_else(mask, load(elements_, at) - load(by_row_, r),
                                                           like(elements_, 0))}));
          b.store(elements_, at, weight, mask);
          return weight;
        },
        [](const Expr& total) { return 1 / total; });
  }

  Expr share(const Expr& row, const Expr& key) const {
    Expr r = row - block_.first;
    return load(elements_, r * stride_ + key) * load(by_row_, r);
  }

 private:
  void reduce_rows(loop::Builder& b, Op op, const std::function<Expr(const Expr&, const Expr&)>& combine,
                   const std::function<Expr(const Expr& r, const Expr& at, const Expr& mask)>& term,
                   const std::function<Expr(const Expr&)>& conclude) const {
    Expr identity = identity_of(op, dtype_);
    b.loop("r", block_.count, [&](const Expr& r) {
      Expr total = b.local("total", identity, lanes_);
      auto add = [&](const Expr& key, const Expr& mask) {
        b.assign(total, combine(if_then_else(mask, term(r, r * stride_ + key, mask), identity), total));
      };
      Expr whole = keys_ / lanes_, last = whole * lanes_ + arith::lane_index(lanes_);
      b.loop("v", whole,
             [&](const Expr& v) { add(v * lanes_ + arith::lane_index(lanes_), arith::boolean(true)); });
      b.when(whole * lanes_ < keys_, [&] { add(last, last < keys_); });
      b.store(by_row_, r, conclude(reduce_lanes(op, total)));
    });
  }

  DType dtype_;
  int lanes_;
  Expr keys_, stride_, elements_, by_row_;
  RowBlock block_{{}, 0};
};

/// The index of the same element in another shape with the same last axis.
Index in_shape(const Exprs& to, const Exprs& from, const Index& index) {
  if (to == from) return index;
  auto rows = [](const Exprs& list) { return sublist(list, 0, std::ssize(list) - 1); };
  return concat(unflatten(flatten(rows(index), rows(from)), rows(to)), {index.back()});
}

}  // namespace

Chain find_softmax_chain(const Link& first, const FollowChain& follow, const Target& /*target*/) {
  if (!has_own_panels(first)) return {};
  const ir::TensorInfo& scores = first.result;
  bool has_softmax = false;
  std::vector<Link> links = follow(first, [&](const Link& link, bool is_only_way) {
    std::optional<ops::Softmax> softmax = ir::match<ops::Softmax>(link.call);
    bool keeps_to_rows =
        softmax ? !std::exchange(has_softmax, true) && is_only_way && softmax->axis == link.result.rank() - 1
                : link.call->op->fusion == ir::Fusion::Elementwise || ir::match<ops::Reshape>(link.call);
    return keeps_to_rows && link.result.count() == scores.count() && link.result.rank() > 0 &&
           link.result.dim(-1) == scores.dim(-1);
  });
  if (links.empty() || !has_softmax) return {};
  const Link& last = links.back();
  bool has_same_rows =
      has_own_panels(last) && last.result.dim(-2) == scores.dim(-2) &&
      last.operand(0).shape == with_entry(last.result.shape, last.result.rank() - 1, scores.dim(-1));
  return has_same_rows ? Chain{links} : Chain();
}

void compute_scores_by_block(loop::Builder& b, Contraction& mixing, const Group& group,
                             const Target& target) {
  const ir::Binding &first = *group.leading()[0], &softmax = *group.softmax();
  const auto& call = first.value.get<ir::OpCall>();
  ir::TensorInfo products = info_of(first.var()), shares = info_of(softmax.var());
  Contraction scoring =
      ir::decode_attrs<PackedMatmul>(call.attrs).contraction(group.operands_of(call), products.shape);
  FERRULE_ASSERT(product(scoring.batch) == product(mixing.batch) && scoring.rows == mixing.rows);

  Group::Follower logit = group.follower(first, softmax.value.get<ir::OpCall>().args[0]),
                  weight = group.follower(softmax, group.anchor()->args[0]);
  Exprs weights = info_of(group.anchor()->args[0]).shape;
  auto scores = std::make_shared<BlockOfScores>(accumulator_of(shares.dtype), products.dim(-1), target);
  scoring.finish = [=, &b](const Index& batch, const Expr& row, const Expr& key, const Expr& sums,
                           const Expr& mask) {
    Index index = in_shape(shares.shape, products.shape, position_in(products.shape, batch, row, key));
    scores->store(b, row, key, logit(index, sums), mask);
  };
  mixing.left = [=](const Index& batch, const Expr& row, const Index& k) {
    return weight(position_in(weights, batch, row, k[0]), cast(shares.dtype, scores->share(row, k[0])));
  };
  mixing.prepared_rows = 24;
  mixing.prepare = [=, &b, &target, batch = mixing.batch](RowBlock block) {
    scores->allocate(b, block);
    if (scoring.batch != batch) block.batch = unflatten(flatten(block.batch, batch), scoring.batch);
    generate_rows(b, scoring, block, target);
    scores->exponentiate(b);
  };
}

}  // namespace ferrule::kernels
