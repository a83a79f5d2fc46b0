#include "ops/core/common.h"

namespace ferrule::ops {

arith::Op combiner_named(const std::string& name) {
  for (arith::Op op : {arith::Op::Add, arith::Op::Mul, arith::Op::Min, arith::Op::Max}) {
    if (name_of(op) == name) return op;
  }
  throw Error(ErrorKind::Value, "combine must be add, mul, min or max, not {}", quote(name));
}

Expr data_index(const Expr& value, const Expr& extent, int64_t status) {
  Expr index = cast(DType::I64, value);
  return checked(select(index < 0, index + extent, index), extent, status);
}

}  // namespace ferrule::ops
