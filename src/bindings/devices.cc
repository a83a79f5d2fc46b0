#include <nanobind/stl/string.h>

#include "bindings/values.h"
#include "runtime/device.h"

namespace ferrule::bindings {

using runtime::Device;
using runtime::TensorObject;
using runtime::Value;

nb::object to_device_array(const Value& tensor, Device& device) {
  static nb::handle wrap = nb::object(nb::module_::import_("ferrule._devices").attr("wrap")).release();
  // A new object holds only the device's copy, and so nothing that was borrowed.
  auto* object = static_cast<TensorObject*>(tensor.object());
  Value resident = Value::make<TensorObject>(
      tensor.dtype(), tensor.shape(),
      object != nullptr ? object->on_device(device) : device.copy_of(tensor.data(), byte_count(tensor)));
  nb::list shape;
  for (int64_t size : tensor.shape()) shape.append(size);
  return wrap(nb::cast(std::move(resident)), device.api(), from_dtype(tensor.dtype()), nb::tuple(shape));
}

void define_devices(nb::module_& m) {
  m.def("device_name", [](const std::string& api) { return to_str(Device::named(api).properties().name); });
  m.def("to_device", [](nb::handle array, const std::string& api) {
    Lender lender;
    Value tensor = lender.lend(array);
    if (!tensor.is_tensor()) tensor.refuse("an array");
    return to_device_array(tensor, Device::named(api));
  });
  m.def("to_host", [](const Value& tensor, const std::string& api) {
    runtime::Tensor copy = to_tensor(Value::tensor(tensor.dtype(), tensor.shape()));
    Device& device = Device::named(api);
    device.download(copy.data, expect<TensorObject>(tensor, "a tensor").on_device(device)->address,
                    copy.byte_count());
    return to_numpy(to_value(std::move(copy)));
  });
}

}  // namespace ferrule::bindings
