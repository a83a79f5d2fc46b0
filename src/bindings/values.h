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

/// A `DeviceArray` with the same elements.
nb::object to_device_array(const runtime::Value& tensor, runtime::Device& device);

}  // namespace ferrule::bindings
