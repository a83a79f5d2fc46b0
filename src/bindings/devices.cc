// A `DeviceArray` holds a tensor that no program ever sees. Each use gets a new one with the same memory, so
// no copy on the host can go stale when another library, or a run to which it was donated, changes that.

#include <nanobind/stl/string.h>

#include "bindings/values.h"
#include "runtime/device.h"

namespace ferrule::bindings {
namespace {

using runtime::Device;
using runtime::DeviceMemory;
using runtime::TensorObject;
using runtime::Value;
using Elements = std::shared_ptr<const DeviceMemory>;

Elements elements_of(const Value& tensor) { return expect<TensorObject>(tensor, "a tensor").device_copy(); }

nb::handle from_devices(const char* name) {
  return nb::object(nb::module_::import_("ferrule._devices").attr(name)).release();
}

nb::object wrap_elements(DType dtype, std::span<const int64_t> shape, Elements elements) {
  static nb::handle wrap = from_devices("wrap");
  nb::list sizes;
  for (int64_t size : shape) sizes.append(size);
  const std::string& api = elements->device.api();
  return wrap(nb::cast(Value::make<TensorObject>(dtype, shape, std::move(elements))), api, from_dtype(dtype),
              nb::tuple(sizes));
}

/// By way of the host, as this is rare.
Elements gathered(Device& device, const Strided& view) {
  const runtime::Tensor& tensor = view.tensor;
  int64_t lowest = 0, highest = byte_size(tensor.dtype);
  for (size_t axis = 0; axis < view.strides.size(); ++axis)
    (view.strides[axis] < 0 ? lowest : highest) += view.strides[axis] * (tensor.shape[axis] - 1);
  runtime::Tensor span = runtime::Tensor::empty(DType::U8, {highest - lowest});
  device.perform(
      {.downloads = {{span.data, reinterpret_cast<uintptr_t>(tensor.data) + lowest, span.count()}}});
  runtime::Tensor dense =
      runtime::Tensor::gather(tensor.dtype, tensor.shape, span.element(-lowest), view.strides);
  return device.copy_of(dense.data, dense.byte_count());
}

/// An array that is only to be filled needs no alignment.
nb::object from_cuda_capsule(nb::handle capsule, bool is_filled) {
  Device& device = Device::named("cuda");
  Strided view = read_dlpack(capsule, nb::device::cuda::value);
  const runtime::Tensor& tensor = view.tensor;
  runtime::DeviceAddress address = reinterpret_cast<uintptr_t>(tensor.data);
  int64_t bytes = tensor.byte_count();
  if (is_filled && !view.is_dense()) throw Error(ErrorKind::Value, "an array in out must be C-contiguous");
  bool is_usable = is_filled || (bytes > 0 && address % DeviceMemory::alignment == 0);
  return wrap_elements(tensor.dtype, tensor.shape,
                       !view.is_dense() ? gathered(device, view)
                       : is_usable      ? std::make_shared<DeviceMemory>(device, address, bytes, tensor.owner)
                                        : device.copy_of(address, bytes));
}

/// The borrower may go on to use it on any stream, and may let go of it while that is still at work.
nb::object to_cuda_capsule(const Value& tensor) {
  auto* loan = new Elements(elements_of(tensor));
  nb::capsule owner(loan, [](void* held) noexcept {
    std::unique_ptr<Elements> ended(static_cast<Elements*>(held));
    (*ended)->device.beware_of_others();
  });
  std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  void* address = std::bit_cast<void*>((*loan)->address);
  return nb::cast(nb::ndarray<>(address, shape.size(), shape.data(), owner, nullptr,
                                to_dlpack(tensor.dtype()), nb::device::cuda::value));
}

/// Gives the tensor that `given` should hold from now on.
Value fill_with(const Value& given, const Value& result) {
  Elements own = elements_of(given);
  bool is_seen_elsewhere = own->owner != nullptr || own.use_count() > 2;
  if (!is_seen_elsewhere) return result;
  own->device.perform({.copies = {{own->address, elements_of(result)->address, byte_count(given)}}});
  return given;
}

}  // namespace

std::optional<Value> share_device_array(nb::handle object) {
  static nb::handle as_device_array = from_devices("as_device_array");
  if (plain_array_dtype(object) != DType::Unknown) return std::nullopt;
  nb::object array = as_device_array(object);
  if (array.is_none()) return std::nullopt;
  const auto& held = nb::cast<const Value&>(unwrapped(array));
  return Value::make<TensorObject>(held.dtype(), held.shape(), elements_of(held));
}

nb::object to_device_array(const Value& tensor, Device& device) {
  auto* object = static_cast<TensorObject*>(tensor.object());
  Elements elements = object != nullptr ? object->device_copy() : nullptr;
  if (elements == nullptr || &elements->device != &device) {
    elements = device.copy_of(tensor.data(), byte_count(tensor));
  } else if (!tensor.is_unique() || object->borrowed) {
    elements = device.copy_of(elements->address, byte_count(tensor));
  }
  return wrap_elements(tensor.dtype(), tensor.shape(), std::move(elements));
}

void define_devices(nb::module_& m) {
  m.def("device_name", [](const std::string& api) { return to_str(Device::named(api).properties().name); });
  m.def("to_device", [](nb::handle array, const std::string& api) {
    Lender lender;
    Value tensor = lender.lend(array);
    if (!tensor.is_tensor()) tensor.refuse("an array");
    return to_device_array(tensor, Device::named(api));
  });
  m.def("to_host", [](const Value& tensor) {
    Value copy = Value::tensor(tensor.dtype(), tensor.shape());
    Elements elements = elements_of(tensor);
    elements->device.perform({.downloads = {{copy.data(), elements->address, byte_count(copy)}}});
    return to_numpy(std::move(copy));
  });
  m.def("from_cuda_capsule", from_cuda_capsule);
  m.def("to_cuda_capsule", to_cuda_capsule);
  m.def("fill_with", fill_with);
}

}  // namespace ferrule::bindings
