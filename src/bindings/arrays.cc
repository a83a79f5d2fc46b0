#include "bindings/arrays.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include "support/error.h"

namespace ferrule::bindings {
namespace {

Strided from_numpy(nb::handle object, DType dtype) {
  auto* array = reinterpret_cast<PyArrayObject*>(object.ptr());
  FERRULE_ASSERT(PyArray_ITEMSIZE(array) == byte_size(dtype));
  int rank = PyArray_NDIM(array);
  return {{dtype,
           {PyArray_DIMS(array), PyArray_DIMS(array) + rank},
           PyArray_DATA(array),
           share_under_gil(object.inc_ref().ptr(), Py_DecRef)},
          {PyArray_STRIDES(array), PyArray_STRIDES(array) + rank},
          PyArray_ISWRITEABLE(array) != 0};
}

Strided from_dlpack(nb::handle object, Access access) {
  Strided result = read_dlpack(object, nb::device::cpu::value);
  nb::ndarray<> mutable_view;
  result.writable = access == Access::Write && nb::try_cast(object, mutable_view, false);
  return result;
}

/// An attribute of `ferrule._arrays`, kept for good.
nb::handle from_package(const char* name) {
  return nb::object(nb::module_::import_("ferrule._arrays").attr(name)).release();
}

/// numpy's own dtypes, in the order of `DType`. `BF16` has None.
nb::handle numpy_dtypes() {
  static nb::handle dtypes = [] {
    if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
    return from_package("NUMPY_DTYPES");
  }();
  return dtypes;
}

std::optional<Strided> view_of(nb::handle object, Access access) {
  if (DType dtype = plain_array_dtype(object); dtype != DType::Unknown) return from_numpy(object, dtype);
  static nb::handle as_array = from_package("as_array");
  nb::object found = as_array(object, access == Access::Write);
  if (found.is_none()) return std::nullopt;
  int number = nb::cast<int>(found[1]);
  if (number < 0) {
    throw Error(ErrorKind::Type, "it has dtype {}, which Ferrule does not support",
                printable(from_str(found[0].attr("dtype").attr("__str__")())));
  }
  auto dtype = static_cast<DType>(number);
  return dtype == DType::Unknown ? from_dlpack(found[0], access) : from_numpy(found[0], dtype);
}

}  // namespace

nb::dlpack::dtype to_dlpack(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  Code code = dtype == DType::Bool   ? Code::Bool
              : dtype == DType::BF16 ? Code::Bfloat
              : is_float(dtype)      ? Code::Float
              : is_signed(dtype)     ? Code::Int
                                     : Code::UInt;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * byte_size(dtype)), 1};
}

bool Strided::is_dense() const {
  if (tensor.count() == 0) return true;
  int64_t expected = byte_size(tensor.dtype);
  if (reinterpret_cast<uintptr_t>(tensor.data) % expected != 0) return false;
  for (size_t axis = strides.size(); axis-- > 0; expected *= tensor.shape[axis]) {
    if (tensor.shape[axis] != 1 && strides[axis] != expected) return false;
  }
  return true;
}

Strided read_dlpack(nb::handle object, int device_type) {
  auto array = std::make_shared<nb::ndarray<nb::ro>>();
  if (!nb::try_cast(object, *array, false)) throw Error(ErrorKind::Type, "it cannot be read through DLPack");
  if (array->device_type() != device_type) throw Error(ErrorKind::Value, "it is not in the CPU's memory");
  Strided result{{DType::Unknown, {}, const_cast<void*>(array->data()), array}};
  for (int64_t number : iota(static_cast<int64_t>(DType::Bool), static_cast<int64_t>(DType::F64) + 1)) {
    if (to_dlpack(static_cast<DType>(number)) == array->dtype())
      result.tensor.dtype = static_cast<DType>(number);
  }
  if (result.tensor.dtype == DType::Unknown)
    throw Error(ErrorKind::Type, "it has a dtype that Ferrule does not support");
  for (size_t axis = 0; axis < array->ndim(); ++axis) {
    result.tensor.shape.push_back(static_cast<int64_t>(array->shape(axis)));
    result.strides.push_back(array->stride(axis) * byte_size(result.tensor.dtype));
  }
  return result;
}

DType plain_array_dtype(nb::handle object) {
  PyObject* dtypes = numpy_dtypes().ptr();
  if (!PyArray_CheckExact(object.ptr())) return DType::Unknown;
  const void* own = PyArray_DESCR(reinterpret_cast<PyArrayObject*>(object.ptr()));
  Py_ssize_t number = PyTuple_Size(dtypes) - 1;
  while (number > 0 && PyTuple_GetItem(dtypes, number) != own) --number;
  return static_cast<DType>(number);
}

std::optional<runtime::Tensor> borrow_array(nb::handle object, Access access) {
  std::optional<Strided> found = view_of(object, access);
  if (!found) return std::nullopt;
  Strided& view = *found;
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
  static nb::handle named_dtype = from_package("named_dtype");
  nb::handle own = PyTuple_GetItem(numpy_dtypes().ptr(), static_cast<Py_ssize_t>(dtype));
  return dtype == DType::BF16 ? named_dtype("bfloat16") : nb::borrow(own);
}

nb::object to_numpy(runtime::Value tensor) {
  auto* dtype = reinterpret_cast<PyArray_Descr*>(from_dtype(tensor.dtype()).release().ptr());
  auto* held = new runtime::Value(std::move(tensor));
  nb::capsule owner(held, [](void* dead) noexcept { delete static_cast<runtime::Value*>(dead); });
  nb::object array =
      nb::steal(PyArray_NewFromDescr(&PyArray_Type, dtype, static_cast<int>(held->shape().size()),
                                     held->shape().data(), nullptr, held->data(), NPY_ARRAY_CARRAY, nullptr));
  if (!array.is_valid() ||
      PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array.ptr()), owner.release().ptr()) != 0)
    throw nb::python_error();
  return array;
}

}  // namespace ferrule::bindings
