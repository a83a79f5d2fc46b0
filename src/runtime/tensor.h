#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "runtime/memory.h"
#include "support/dtype.h"
#include "support/lists.h"

namespace ferrule::runtime {

/// The size of a dense tensor, unless a dimension is negative or the product is absurd.
std::optional<int64_t> dense_bytes(DType dtype, std::span<const int64_t> shape);

/// A dense row-major array, aligned to its element size. Copies share the elements.
struct Tensor {
  DType dtype = DType::Unknown;
  Ints shape;
  void* data = nullptr;
  std::shared_ptr<const void> owner;  ///< Keeps `data` alive; null when the caller does.
  bool borrowed = false;              ///< Lies in someone else's array, or in the whole of a file's bytes.

  static Tensor empty(DType dtype, Ints shape);
  /// A read-only view of `bytes`, or a copy where they are misaligned.
  static Tensor view(DType dtype, Ints shape, std::string_view bytes, std::shared_ptr<const void> owner);
  /// A dense copy of an array whose strides are given in bytes.
  static Tensor gather(DType dtype, Ints shape, const void* first, const Ints& strides);

  int64_t count() const;
  int64_t byte_count() const { return count() * byte_size(dtype); }
  std::string_view bytes() const {
    return {static_cast<const char*>(data), static_cast<size_t>(byte_count())};
  }
  void* element(int64_t i) const { return static_cast<char*>(data) + i * byte_size(dtype); }
  /// Takes the elements of a tensor of the same size.
  void copy_from(const void* elements) const;
};

}  // namespace ferrule::runtime
