#include "bindings/arrays.h"

#include <nanobind/ndarray.h>

#include "support/error.h"

namespace ferrule::bindings {
namespace {

using Code = nb::dlpack::dtype_code;

nb::dlpack::dtype dlpack_dtype(DType dtype) {
  Code code = dtype == DType::Bool   ? Code::Bool
              : dtype == DType::BF16 ? Code::Bfloat
              : is_float(dtype)      ? Code::Float
              : is_signed(dtype)     ? Code::Int
                                     : Code::UInt;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * byte_size(dtype)), 1};
}

struct Strided {
  runtime::Tensor tensor;
  Ints strides;  ///< In bytes.
  bool writable = true;

  bool is_dense() const {
    if (tensor.count() == 0) return true;
    int64_t expected = byte_size(tensor.dtype);
    if (reinterpret_cast<uintptr_t>(tensor.data) % expected != 0) return false;
    for (size_t axis = strides.size(); axis-- > 0; expected *= tensor.shape[axis]) {
      if (tensor.shape[axis] != 1 && strides[axis] != expected) return false;
    }
    return true;
  }
};

Strided from_buffer(nb::handle array, DType dtype) {
  std::shared_ptr<Py_buffer> view(new Py_buffer{}, [](Py_buffer* held) {
    PyBuffer_Release(held);
    delete held;
  });
  if (PyObject_GetBuffer(array.ptr(), view.get(), PyBUF_STRIDES) != 0) throw nb::python_error();
  FERRULE_ASSERT(view->itemsize == byte_size(dtype));
  return {{dtype, {view->shape, view->shape + view->ndim}, view->buf, view},
          {view->strides, view->strides + view->ndim},
          view->readonly == 0};
}

Strided from_dlpack(nb::handle object, Access access, const std::string& subject) {
  auto array = std::make_shared<nb::ndarray<nb::ro>>();
  if (!nb::try_cast(object, *array, false))
    throw Error(ErrorKind::Type, "{} cannot be read through DLPack", subject);
  if (array->device_type() != nb::device::cpu::value)
    throw Error(ErrorKind::Value, "{} is not in the CPU's memory", subject);
  Strided result{{DType::Unknown, {}, const_cast<void*>(array->data()), array}};
  for (int64_t number : iota(static_cast<int64_t>(DType::Bool), static_cast<int64_t>(DType::F64) + 1)) {
    if (dlpack_dtype(static_cast<DType>(number)) == array->dtype())
      result.tensor.dtype = static_cast<DType>(number);
  }
  if (result.tensor.dtype == DType::Unknown)
    throw Error(ErrorKind::Type, "{} has a dtype that Ferrule does not support", subject);
  for (size_t axis = 0; axis < array->ndim(); ++axis) {
    result.tensor.shape.push_back(static_cast<int64_t>(array->shape(axis)));
    result.strides.push_back(array->stride(axis) * byte_size(result.tensor.dtype));
  }
  nb::ndarray<> mutable_view;
  result.writable = access == Access::Write && nb::try_cast(object, mutable_view, false);
  return result;
}

}  // namespace

runtime::Tensor borrow_array(nb::handle array, DType dtype, Access access, const char* role,
                             const std::string& name) {
  auto subject = [&] { return fmt::format("{} {}", role, quote(name)); };
  Strided view = dtype == DType::Unknown ? from_dlpack(array, access, subject()) : from_buffer(array, dtype);
  if (access == Access::Write && (!view.writable || !view.is_dense())) {
    throw Error(ErrorKind::Value, "{} must be writable, aligned and C-contiguous", subject());
  }
  if (view.is_dense()) return std::move(view.tensor);
  return runtime::Tensor::gather(view.tensor.dtype, view.tensor.shape, view.tensor.data, view.strides);
}

nb::object to_numpy(runtime::Tensor tensor) {
  using Owner = std::shared_ptr<const void>;
  nb::capsule owner(new Owner(std::move(tensor.owner)),
                    [](void* held) noexcept { delete static_cast<Owner*>(held); });
  std::vector<size_t> shape(tensor.shape.begin(), tensor.shape.end());
  nb::dlpack::dtype dtype = dlpack_dtype(tensor.dtype == DType::BF16 ? DType::U16 : tensor.dtype);
  return nb::ndarray<nb::numpy>(tensor.data, shape.size(), shape.data(), owner, nullptr, dtype)
      .cast(nb::rv_policy::reference);
}

}  // namespace ferrule::bindings
