#pragma once

#include "arith/rewrite.h"
#include "loop/builder.h"
#include "te/tensor.h"

namespace ferrule::te {

/// Where a box of a tensor lies, dense and row-major. A buffer of another dtype holds the elements' bits.
struct Storage {
  DType dtype = DType::Unknown;
  Expr buffer;
  Exprs starts, extents;
  Expr base = 0;

  /// All of a placeholder.
  static Storage of(const Tensor& tensor);

  Expr offset(const Index& index) const;
  Expr load(const Expr& offset) const;
  void store(loop::Builder& b, const Expr& offset, const Expr& value, const Expr& mask) const;
};

/// The elements in a scratch array of this shape. In place of overflowing, it stays more than any memory
/// holds.
Expr scratch_count(const Exprs& shape);

/// The storage of each tensor that a kernel touches, and the values of its sizes.
struct Bindings {
  std::unordered_map<const Tensor::Definition*, Storage> storage;
  arith::Substitution sizes;

  Storage& operator[](const Tensor& tensor) { return storage[&tensor.definition()]; }
  /// With each read as a load.
  Expr loaded(const Expr& e);
};

}  // namespace ferrule::te
