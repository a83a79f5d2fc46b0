#include "ops/core/forest.h"

#include "te/lower.h"

namespace ferrule::ops {
namespace {

/// Each step of a walk waits for three loads in turn. This many walks at once keep a core busy.
constexpr int64_t walks_at_once = 8;

class ForestWalker {
 public:
  ForestWalker(loop::Builder& b, const Forest& forest, const Tensors& x, Expr out)
      : b_(b),
        combine_(combiner_named(forest.combine)),
        targets_(forest.targets),
        keys_(x[0]),
        nodes_(x[1]),
        trees_(x[2]),
        leaves_(x[3]),
        out_(std::move(out)) {}

  /// One tree serves many rows while it is in the cache. A row that is left over takes several trees at once.
  /// Either way, a row meets the trees in their order.
  void write(const Expr& first, const Expr& count) const {
    b_.loop("i", count * targets_, [&](const Expr& i) {
      b_.store(out_, first * targets_ + i, arith::identity_of(combine_, out_->dtype));
    });
    Expr groups = count / walks_at_once, trees = trees_.dim(0);
    b_.nest({trees, groups}, [&](const Index& at) {
      walk([&](int64_t k) { return Walk{first + at[1] * walks_at_once + k, at[0]}; });
    });
    b_.loop("row", groups * walks_at_once, count, [&](const Expr& row) {
      b_.loop("group", ceil_div(trees, Expr(walks_at_once)), [&](const Expr& group) {
        walk([&](int64_t k) {
          Expr tree = group * walks_at_once + k;
          return Walk{first + row, min(tree, trees - 1), tree < trees};
        });
      });
    });
  }

 private:
  struct Walk {
    Expr row, tree;
    Expr counts = arith::boolean(true);
  };

  static Expr read(const Tensor& table, const Index& index) { return te::inline_reads(table(index)); }
  static Expr place(const Tensor& table, const Index& index, const Expr& extent) {
    return checked(cast(DType::I64, read(table, index)), extent);
  }

  void walk(const std::function<Walk(int64_t)>& walk_at) const {
    std::vector<Walk> walks = map(iota(0, walks_at_once), walk_at);
    Exprs at = map(
        walks, [&](const Walk& w) { return b_.local("node", place(trees_, {w.tree, 0}, nodes_.dim(0))); });
    // The total of the nodes' numbers falls until every walk is at a leaf.
    Expr before = b_.local("before", INT64_MAX), total = b_.local("total", INT64_MAX - 1);
    b_.repeat_while(total < before, [&] {
      Expr sum = 0;
      for (size_t k = 0; k < walks.size(); ++k) {
        Expr key = read(keys_, {walks[k].row, place(nodes_, {at[k], Forest::Feature}, keys_.dim(1))});
        Expr step = cast(DType::I64, read(nodes_, {at[k], Forest::Threshold}) < key);
        b_.assign(at[k],
                  checked(cast(DType::I64, read(nodes_, {at[k], Forest::Next})) + step, nodes_.dim(0)));
        sum = sum + at[k];
      }
      b_.assign(before, total);
      b_.assign(total, sum);
    });
    for (size_t k = 0; k < walks.size(); ++k) b_.when(walks[k].counts, [&] { add_leaf(walks[k], at[k]); });
  }

  void add_leaf(const Walk& walk, const Expr& node) const {
    const Expr& width = leaves_.dim(1);
    Expr leaf = b_.let_index("leaf", place(nodes_, {node, Forest::Leaf}, leaves_.dim(0)), leaves_.dim(0));
    Expr first = b_.let_index("target", place(trees_, {walk.tree, 1}, targets_ - width + 1), targets_);
    b_.loop("k", width, [&](const Expr& k) {
      Expr target = walk.row * targets_ + first + k;
      b_.store(out_, target, apply(combine_, {load(out_, target), read(leaves_, {leaf, k})}));
    });
  }

  loop::Builder& b_;
  arith::Op combine_;
  Expr targets_;
  Tensor keys_, nodes_, trees_, leaves_;
  Expr out_;
};

}  // namespace

TensorInfo Forest::infer(TypeContext& ctx) const {
  combiner_named(combine);
  for (const TensorInfo& operand : ctx.operands())
    ctx.require_length(operand.shape.size(), 2, "an operand's shape");
  ctx.require_dtype(is_signed(ctx[0].dtype) && is_integer(ctx[0].dtype), 0, "a signed integer");
  ctx.require_dtype(ctx[1].dtype == ctx[0].dtype, 1, to_string(ctx[0].dtype));
  ctx.require_dtype(ctx[2].dtype == DType::I32, 2, "i32");
  ctx.require_dtype(is_float(ctx[3].dtype) && !is_half(ctx[3].dtype), 3, "f32 or f64");
  ctx.require(eq(ctx[1].dim(1), Fields) && eq(ctx[2].dim(1), 2), "a node has 4 numbers, and a tree 2");
  ctx.require(ctx[3].dim(1) <= targets, "a leaf has more values than there are targets");
  return {ctx[3].dtype, {ctx[0].dim(0), targets}};
}

void Forest::emit(loop::Builder& b, const Tensors& x, const Expr& out) const {
  constexpr int64_t most_rows = 256, cycles_for_a_walk = 20;
  Expr rows = x[0].dim(0);
  Expr share =
      b.on_gpu() ? 1 : clamp(ceil_div(rows, b.tasks() * walks_at_once) * walks_at_once, 1, most_rows);
  b.parallel(ceil_div(rows, share), rows * x[2].dim(0) * cycles_for_a_walk, [&](const Expr& block) {
    ForestWalker(b, *this, x, out).write(block * share, min(share, rows - block * share));
  });
}

FERRULE_OP(Forest, 4, 4);

}  // namespace ferrule::ops
