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
  std::shared_ptr<Py_buffer> view = share_under_gil(new Py_buffer{}, [](Py_buffer* held) {
    PyBuffer_Release(held);
    delete held;
  });
  if (PyObject_GetBuffer(array.ptr(), view.get(), PyBUF_STRIDES) != 0) throw nb::python_error();
  FERRULE_ASSERT(view->itemsize == byte_size(dtype));
  return {{dtype, {view->shape, view->shape + view->ndim}, view->buf, view},
          {view->strides, view->strides + view->ndim},
          view->readonly == 0};
}

Strided from_dlpack(nb::handle object, Access access) {
  auto array = std::make_shared<nb::ndarray<nb::ro>>();
  if (!nb::try_cast(object, *array, false)) throw Error(ErrorKind::Type, "it cannot be read through DLPack");
  if (array->device_type() != nb::device::cpu::value)
    throw Error(ErrorKind::Value, "it is not in the CPU's memory");
  Strided result{{DType::Unknown, {}, const_cast<void*>(array->data()), array}};
  for (int64_t number : iota(static_cast<int64_t>(DType::Bool), static_cast<int64_t>(DType::F64) + 1)) {
    if (dlpack_dtype(static_cast<DType>(number)) == array->dtype())
      result.tensor.dtype = static_cast<DType>(number);
  }
  if (result.tensor.dtype == DType::Unknown)
    throw Error(ErrorKind::Type, "it has a dtype that Ferrule does not support");
  for (size_t axis = 0; axis < array->ndim(); ++axis) {
    result.tensor.shape.push_back(static_cast<int64_t>(array->shape(axis)));
    result.strides.push_back(array->stride(axis) * byte_size(result.tensor.dtype));
  }
  nb::ndarray<> mutable_view;
  result.writable = access == Access::Write && nb::try_cast(object, mutable_view, false);
  return result;
}

/// An attribute of `ferrule._arrays`, kept for good.
nb::handle from_package(const char* name) {
  return nb::object(nb::module_::import_("ferrule._arrays").attr(name)).release();
}

}  // namespace

std::optional<runtime::Tensor> borrow_array(nb::handle object, Access access) {
  static nb::handle as_array = from_package("as_array");
  nb::object found = as_array(object, access == Access::Write);
  if (found.is_none()) return std::nullopt;
  int number = nb::cast<int>(found[1]);
  if (number < 0) {
    throw Error(ErrorKind::Type, "it has dtype {}, which Ferrule does not support",
                printable(from_str(found[0].attr("dtype").attr("__str__")())));
  }
  auto dtype = static_cast<DType>(number);
  Strided view = dtype == DType::Unknown ? from_dlpack(found[0], access) : from_buffer(found[0], dtype);
  if (access == Access::Write && (!view.writable || !view.is_dense()))
    throw Error(ErrorKind::Value, "it must be writable, aligned and C-contiguous");
  view.tensor.borrowed = access == Access::Read;
  if (view.is_dense()) return std::move(view.tensor);
  return runtime::Tensor::gather(view.tensor.dtype, view.tensor.shape, view.tensor.data, view.strides);
}

DType to_dtype(nb::handle object) {
  static nb::handle dtype_number = from_package("dtype_number");
  if (object.is_none()) return DType::Unknown;
  // The text form's names come first: to numpy, i8 has eight bytes.
  if (std::optional<DType> named =
          nb::isinstance<nb::str>(object) ? parse_dtype(from_str(object)) : std::nullopt)
    return *named;
  return static_cast<DType>(nb::cast<int>(dtype_number(object)));
}

nb::object from_dtype(DType dtype) {
  static nb::handle dtypes = from_package("DTYPES");
  return dtypes[static_cast<size_t>(dtype)];
}

nb::object to_numpy(runtime::Tensor tensor) {
  using Owner = std::shared_ptr<const void>;
  nb::capsule owner(new Owner(std::move(tensor.owner)),
                    [](void* held) noexcept { delete static_cast<Owner*>(held); });
  std::vector<size_t> shape(tensor.shape.begin(), tensor.shape.end());
  nb::dlpack::dtype dtype = dlpack_dtype(tensor.dtype == DType::BF16 ? DType::U16 : tensor.dtype);
  nb::object array = nb::ndarray<nb::numpy>(tensor.data, shape.size(), shape.data(), owner, nullptr, dtype)
                         .cast(nb::rv_policy::reference);
  // The buffer protocol has no bfloat16, and makes a 64-bit integer a `longlong`, which is not `np.int64`.
  bool needs_view = tensor.dtype == DType::BF16 || tensor.dtype == DType::I64 || tensor.dtype == DType::U64;
  return needs_view ? array.attr("view")(from_dtype(tensor.dtype)) : array;
}

}  // namespace ferrule::bindings
