#include "te/storage.h"

#include "loop/team.h"

namespace ferrule::te {

Storage Storage::of(const Tensor& tensor) {
  return {tensor.dtype(), tensor.definition().buffer, Exprs(tensor.rank(), 0), tensor.shape()};
}

Expr Storage::offset(const Index& index) const {
  return base +
         flatten(map(iota(0, std::ssize(index)), [&](int64_t axis) { return index[axis] - starts[axis]; }),
                 extents);
}

Expr Storage::load(const Expr& offset) const {
  Expr element = arith::load(buffer, offset);
  return buffer->dtype == dtype ? element : loop::from_bits(dtype, element);
}

void Storage::store(loop::Builder& b, const Expr& offset, const Expr& value, const Expr& mask) const {
  b.store(buffer, offset, buffer->dtype == dtype ? value : cast(buffer->dtype, loop::to_bits(value)), mask);
}

Expr scratch_count(const Exprs& shape) {
  constexpr int64_t too_many = int64_t{1} << 44;
  Expr count = 1;
  for (const Expr& size : shape) {
    Expr factor = min(size, too_many);
    count = (count * factor)->bounds.hi <= too_many ? count * factor
                                                    : min(count, too_many / max(factor, 1)) * factor;
  }
  return count;
}

Expr Bindings::loaded(const Expr& e) {
  return rewrite(e, [this](const Expr& part) {
    if (part->op != arith::Op::Read) return part;
    const Storage& source = storage.at(&Tensor::read_by(part).definition());
    return source.load(source.offset(part->args));
  });
}

}  // namespace ferrule::te
