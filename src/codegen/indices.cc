#include "codegen/indices.h"

#include <algorithm>
#include <numeric>

namespace ferrule::codegen {
namespace {

/// The largest power of two, up to `most`, that is sure to divide an index.
int64_t power_of_two_in(const arith::Expr& index, int64_t most) {
  using arith::Op;
  if (is_const(index)) return std::gcd(index->value, most);
  if (!is_index(index) || (index->op != Op::Add && index->op != Op::Mul)) return 1;
  int64_t found = index->op == Op::Add ? most : 1;
  for (const arith::Expr& part : index->args) {
    int64_t own = power_of_two_in(part, most);
    found = index->op == Op::Add ? std::min(own, found) : std::min(own * found, most);
  }
  return found;
}

}  // namespace

bool fits_32_bits(const arith::Expr& e) {
  return e->dtype == DType::I64 && e->bounds.lo >= INT32_MIN && e->bounds.hi <= INT32_MAX;
}

int64_t constant_in(const arith::Expr& index) {
  if (index->op != arith::Op::Add || !is_index(index)) return as_int(index).value_or(0);
  auto fixed = std::ranges::find_if(index->args, arith::is_const);
  return fixed != index->args.end() ? (*fixed)->value : 0;
}

PlaceInRun::PlaceInRun(const arith::Expr& index, DType dtype)
    : length(power_of_two_in(index - constant_in(index), gpu_alignment / byte_size(dtype))),
      position(constant_in(index) & (length - 1)),
      start(index - position) {}

}  // namespace ferrule::codegen
