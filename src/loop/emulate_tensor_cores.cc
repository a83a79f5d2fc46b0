// The layouts are those of PTX's `ldmatrix` and `mma.m16n8k16`. In an 8x8 matrix of 16-bit elements, lane l
// of a warp holds one word: columns 2 * (l % 4) and the next, of row l / 4.

#include "loop/passes.h"
#include "loop/team.h"
#include "support/lists.h"

namespace ferrule::loop {
namespace {

using arith::Op;

class TensorCoreEmulator {
 public:
  explicit TensorCoreEmulator(Kernel& kernel)
      : b_(kernel), lane_(kernel.thread % 32), warp_(kernel.thread - lane_) {}

  void rewrite(Block& block) {
    Block rewritten;
    for (Stmt& stmt : block) {
      if (auto* loop = std::get_if<For>(&stmt.node)) rewrite(loop->body);
      if (auto* branch = std::get_if<Branch>(&stmt.node)) {
        rewrite(branch->then_body);
        rewrite(branch->else_body);
      }
      const auto* call = std::get_if<Intrinsic>(&stmt.node);
      if (call == nullptr || call->kind < Collective::CopyAsync) {
        rewritten.push_back(std::move(stmt));
      } else {
        std::ranges::move(b_.collect([&] { emulate(*call); }), std::back_inserter(rewritten));
      }
    }
    block = std::move(rewritten);
  }

 private:
  static Expr half_of(const Expr& word, const Expr& which) {
    return cast(DType::U16, apply(Op::Shr, {word, cast(DType::U32, which * 16)}));
  }

  void emulate(const Intrinsic& call) {
    if (call.kind == Collective::CopyAsync) copy(call.operands);
    if (call.kind == Collective::LoadMatrices) load_matrices(call.operands, call.results);
    if (call.kind == Collective::MultiplyMatrices) multiply(call.operands, call.results);
  }

  void copy(const Exprs& x) {
    for (int word = 0; word < 4; ++word) {
      Expr pair = pack_halves(load(x[2], x[3] + 2 * word), load(x[2], x[3] + 2 * word + 1));
      b_.store(x[0], x[1] + word, if_then_else(x[4], pair, 0));
    }
  }

  /// Gives a way to read word `n` of any lane in this warp.
  auto publish(const Exprs& words) {
    Expr memory = b_.exchange_words(std::ssize(words));
    b_.barrier();
    for (int64_t n = 0; n < std::ssize(words); ++n)
      b_.store(memory, n * b_.threads() + b_.thread(), words[n]);
    b_.barrier();
    return [this, memory](const Expr& n, const Expr& lane) {
      return load(memory, n * b_.threads() + warp_ + lane);
    };
  }

  /// Lane 8 * m + r names the start of row r of matrix m.
  void load_matrices(const Exprs& x, const Exprs& results) {
    auto word_of = publish({cast(DType::U32, x[1])});
    for (int m = 0; m < 4; ++m) {
      auto element = [&](const Expr& row, const Expr& column) {
        return half_of(load(x[0], cast(DType::I64, word_of(0, 8 * m + row)) + column / 2), column % 2);
      };
      auto own = [&](int which) {
        Expr row = lane_ / 4, column = lane_ % 4 * 2 + which;
        return is_true(x[2]) ? element(column, row) : element(row, column);
      };
      b_.assign(results[m], pack_halves(own(0), own(1)));
    }
  }

  /// The left factor's words are its upper left, lower left, upper right and lower right quarters. The right
  /// factor's are the transposes of its upper and lower halves. Each two sums are laid out like one word.
  void multiply(const Exprs& x, const Exprs& results) {
    auto word_of = publish(sublist(x, 0, 6));
    for (int i = 0; i < 4; ++i) b_.assign(results[i], x[6 + i]);
    b_.loop("k", 16, [&](const Expr& k) {
      auto factor = [&](const Expr& word, const Expr& row) {
        return b_.let("factor",
                      cast(DType::F32, bitcast(is_true(x[10]) ? DType::BF16 : DType::F16,
                                               half_of(word_of(word, row * 4 + k % 8 / 2), k % 2))));
      };
      Exprs left = {factor(k / 8 * 2, lane_ / 4), factor(k / 8 * 2 + 1, lane_ / 4)},
            right = {factor(4 + k / 8, lane_ % 4 * 2), factor(4 + k / 8, lane_ % 4 * 2 + 1)};
      for (int i = 0; i < 4; ++i) b_.assign(results[i], fma(left[i / 2], right[i % 2], results[i]));
    });
  }

  Builder b_;
  Expr lane_, warp_;  ///< The second is its first thread.
};

}  // namespace

void emulate_tensor_cores(Kernel& kernel) { TensorCoreEmulator(kernel).rewrite(kernel.body); }

}  // namespace ferrule::loop
