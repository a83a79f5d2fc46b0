#pragma once

#include "bindings/arrays.h"
#include "runtime/objects.h"

namespace ferrule::bindings {

/// Turns Python objects into values without copying their arrays. Any array that is still referred to when
/// this is destroyed is copied then, so that the caller may go on to change it.
class Lender {
 public:
  Lender() = default;
  Lender(const Lender&) = delete;
  Lender& operator=(const Lender&) = delete;
  ~Lender();

  runtime::Value lend(nb::handle object);

 private:
  runtime::pool::Vector<runtime::Value> lent_;
};

/// A tensor's elements are copied unless nothing else can see them.
nb::object to_python(runtime::Value value, runtime::Device* device = nullptr);

/// A new tensor in the memory of a `DeviceArray`, or of another library's array on a GPU.
std::optional<runtime::Value> share_device_array(nb::handle object);

/// A `DeviceArray` with the same elements. They are copied unless nothing else can see them.
nb::object to_device_array(const runtime::Value& tensor, runtime::Device& device);

}  // namespace ferrule::bindings
