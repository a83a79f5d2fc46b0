#include "runtime/tensor.h"

#include <cstring>

#include "support/error.h"

namespace ferrule::runtime {

std::optional<int64_t> dense_bytes(DType dtype, std::span<const int64_t> shape) {
  constexpr int64_t limit = int64_t{1} << 56;
  int64_t bytes = byte_size(dtype);
  for (int64_t size : shape) {
    // Even an empty tensor has strides, which must not overflow.
    if (size < 0 || __builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes) || bytes > limit)
      return std::nullopt;
  }
  return contains(shape, 0) ? 0 : bytes;
}

Tensor Tensor::empty(DType dtype, Ints shape) {
  std::optional<int64_t> bytes = dense_bytes(dtype, shape);
  if (!bytes) throw Error(ErrorKind::Memory, "cannot allocate a tensor of shape {}", bracketed(shape));
  std::shared_ptr<void> block = allocate(*bytes);
  return {dtype, std::move(shape), block.get(), block};
}

Tensor Tensor::view(DType dtype, Ints shape, std::string_view bytes, std::shared_ptr<const void> owner) {
  if (reinterpret_cast<uintptr_t>(bytes.data()) % byte_size(dtype) == 0) {
    return {dtype, std::move(shape), const_cast<char*>(bytes.data()), std::move(owner), true};
  }
  Tensor copy = empty(dtype, std::move(shape));
  copy.copy_from(bytes.data());
  return copy;
}

Tensor Tensor::gather(DType dtype, Ints shape, const void* first, const Ints& strides) {
  Tensor dense = empty(dtype, std::move(shape));
  if (dense.count() == 0) return dense;
  // Trailing axes that are already dense move as one run.
  int64_t run = byte_size(dtype), outer = std::ssize(dense.shape);
  while (outer > 0 && (strides[outer - 1] == run || dense.shape[outer - 1] == 1)) run *= dense.shape[--outer];
  Ints index(outer);
  const char* from = static_cast<const char*>(first);
  for (int64_t done = 0, total = dense.byte_count(); done < total; done += run) {
    std::memcpy(static_cast<char*>(dense.data) + done, from, run);
    for (int64_t axis = outer - 1; axis >= 0; --axis) {
      from += strides[axis];
      if (++index[axis] < dense.shape[axis]) break;
      from -= strides[axis] * std::exchange(index[axis], 0);
    }
  }
  return dense;
}

int64_t Tensor::count() const {
  return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

void Tensor::copy_from(const void* elements) const {
  if (count() > 0) std::memmove(data, elements, byte_count());
}

}  // namespace ferrule::runtime
