#include <map>

#include "loop/builder.h"
#include "loop/passes.h"
#include "support/lists.h"

namespace ferrule::loop {
namespace {

/// Each register is a small array. It touches exactly the memory that the unit would.
class TileEmulator {
 public:
  explicit TileEmulator(Kernel& kernel) : b_(kernel) {}

  void replace_in(Block& block) {
    Block result;
    for (Stmt& stmt : block) {
      for (Block* inner : blocks_of(stmt)) replace_in(*inner);
      if (const auto* call = std::get_if<Intrinsic>(&stmt.node);
          call != nullptr && call->kind >= IntrinsicKind::ShapeTiles) {
        std::ranges::move(b_.collect([&] { write(call->kind, call->operands); }), std::back_inserter(result));
      } else {
        result.push_back(std::move(stmt));
      }
    }
    block = std::move(result);
  }

 private:
  static int64_t per_word(DType dtype) { return 4 / byte_size(dtype); }

  void write(IntrinsicKind kind, const Exprs& x) {
    if (kind == IntrinsicKind::ShapeTiles) {
      tiles_ = {x[0], x[1]};
    } else if (kind == IntrinsicKind::MultiplyTiles) {
      auto left = static_cast<DType>(x[3]->value), right = static_cast<DType>(x[4]->value);
      multiply(x[0]->value, x[1]->value, x[2]->value,
               {left, right, is_float(left) ? DType::F32 : DType::I32});
    } else if (kind == IntrinsicKind::ZeroTile) {
      for (DType dtype : {DType::I32, DType::F32}) {
        for_each_element(x[0]->value, dtype, [&](const Expr& own, const Expr&, const Expr&) {
          b_.store(own->args[0], own->args[1], arith::integer(dtype, 0));
        });
      }
    } else {
      for_each_element(x[0]->value, x[1]->dtype, [&](const Expr& own, const Expr& row, const Expr& column) {
        Expr from = load(x[1], x[2] + row * x[3] + column), to = own;
        if (kind == IntrinsicKind::StoreTile) std::swap(from, to);
        b_.store(to->args[0], to->args[1], from);
      });
    }
  }

  Expr element(int64_t tile, DType dtype, const Expr& row, const Expr& column) {
    int64_t length = Tiles::side * per_word(dtype);
    Expr& array = arrays_[{tile, dtype}];
    if (!array.defined()) array = b_.scratch("tile", dtype, Tiles::side * length);
    return load(array, row * length + column);
  }

  void for_each_element(
      int64_t tile, DType dtype,
      const std::function<void(const Expr& own, const Expr& row, const Expr& column)>& body) {
    b_.nest({tiles_.rows_of(tile), tiles_.words_of(tile) * per_word(dtype)},
            [&](const Exprs& i) { body(element(tile, dtype, i[0], i[1]), i[0], i[1]); });
  }

  void multiply(int64_t sums, int64_t left, int64_t right, arith::DotParts parts) {
    b_.nest({tiles_.rows, tiles_.steps}, [&](const Exprs& i) {
      Expr column = arith::lane_index(Tiles::side), sum = element(sums, parts.sum, i[0], column);
      b_.store(sum->args[0], sum->args[1],
               dot(parts, element(left, parts.left, i[0], i[1] * per_word(parts.left)),
                   element(right, parts.right, i[1], column * per_word(parts.right)), sum));
    });
  }

  Builder b_;
  Tiles tiles_;
  std::map<std::pair<int64_t, DType>, Expr> arrays_;
};

}  // namespace

void emulate_tiles(Kernel& kernel, const Target& target) {
  if (target.has_matrix_unit && !contains(target.features, "amx-tile"))
    TileEmulator(kernel).replace_in(kernel.body);
}

}  // namespace ferrule::loop
