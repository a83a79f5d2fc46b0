#pragma once

#include <nanobind/nanobind.h>

#include "runtime/tensor.h"

namespace ferrule::bindings {

namespace nb = nanobind;

enum class Access : uint8_t { Read, Write };

/// Sees a Python array as a tensor, and keeps it alive. `dtype` is given for a numpy array, and is Unknown
/// for anything else, which must offer DLPack. For reading, an array that is not dense is copied; for
/// writing, it is an error. `role` and `name` are for messages. The result must be released under the GIL.
runtime::Tensor borrow_array(nb::handle array, DType dtype, Access access, const char* role,
                             const std::string& name);

/// A numpy array that takes over the tensor's memory. A bfloat16 comes as uint16.
nb::object to_numpy(runtime::Tensor tensor);

}  // namespace ferrule::bindings
