#pragma once

#include <nanobind/ndarray.h>
#include "bindings/python.h"
#include "ferrule/value.h"
#include "runtime/tensor.h"

namespace ferrule::bindings {

enum class Access : uint8_t { Read, Write };

struct Strided {
  runtime::Tensor tensor;
  Ints strides;  ///< In bytes.
  bool writable = true;

  bool is_dense() const;
};

/// Of a capsule, or of an object that gives one. The elements must be on that type of device.
Strided read_dlpack(nb::handle object, int device_type);
nanobind::dlpack::dtype to_dlpack(DType dtype);

/// Sees a numpy array, or anything with DLPack or `__array__`, as a tensor, and keeps it alive. For reading,
/// an array that is not dense is copied; for writing, it is an error. The tensor is `borrowed` unless it is
/// such a copy or is for writing. Nothing if the object is no array.
std::optional<runtime::Tensor> borrow_array(nb::handle object, Access access);

/// The dtype of a numpy array that is of no subclass and has one of numpy's own; otherwise unknown.
DType plain_array_dtype(nb::handle object);

/// A numpy array that takes over the tensor's memory.
nb::object to_numpy(runtime::Value tensor);

/// From whatever numpy takes as a dtype, or a name of the text form. `None` is the unknown dtype.
DType to_dtype(nb::handle object);
nb::object from_dtype(DType dtype);

}  // namespace ferrule::bindings
