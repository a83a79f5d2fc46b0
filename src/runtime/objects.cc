#include "runtime/objects.h"

#include <sched.h>

#include <cstring>
#include <set>

#include "runtime/device.h"
#include "support/fork_safe_mutex.h"

namespace ferrule::runtime {

TensorObject::TensorObject(DType dtype, std::span<const int64_t> shape)
    : dtype(dtype), shape(shape.begin(), shape.end()) {
  data_.store(allocate_elements(), std::memory_order_relaxed);
}

TensorObject::TensorObject(Tensor tensor)
    : dtype(tensor.dtype),
      shape(tensor.shape.begin(), tensor.shape.end()),
      borrowed(tensor.borrowed),
      data_(tensor.data),
      owner_(std::move(tensor.owner)) {}

TensorObject::TensorObject(DType dtype, std::span<const int64_t> shape,
                           std::shared_ptr<const DeviceMemory> elements)
    : dtype(dtype), shape(shape.begin(), shape.end()), data_(nullptr), device_copy_(std::move(elements)) {}

TensorObject::~TensorObject() {
  if (pooled_bytes_ >= 0) pool::free(data_, pooled_bytes_);
}

void* TensorObject::allocate_elements() {
  std::optional<int64_t> bytes = dense_bytes(dtype, shape);
  if (!bytes) throw Error(ErrorKind::Memory, "cannot allocate a tensor of shape {}", bracketed(shape));
  void* block = pool::allocate(*bytes);
  pooled_bytes_ = *bytes;
  return block;
}

void TensorObject::stop_borrowing() {
  if (std::shared_ptr<const DeviceMemory> lent = device_copy()) {
    keep_device_copy(lent->device.copy_of(lent->address, dense_bytes(dtype, shape).value_or(0)));
    if (!is_on_host()) return;
  }
  // The old elements are kept alive: another thread may have found this tensor in a reference.
  void* copy = allocate_elements();
  if (pooled_bytes_ > 0) std::memcpy(copy, data_, pooled_bytes_);
  data_ = copy;
}

void* TensorObject::download() {
  std::lock_guard lock(fork_safe_mutex<TensorObject>());
  if (data_ != nullptr || device_copy_ == nullptr) return data_;
  int64_t bytes = dense_bytes(dtype, shape).value_or(0);
  std::shared_ptr<void> copy = allocate(bytes);
  device_copy_->device.perform({.downloads = {{copy.get(), device_copy_->address, bytes}}});
  owner_ = copy;
  return data_ = copy.get();
}

std::shared_ptr<const DeviceMemory> TensorObject::on_device(Device& device) {
  std::shared_ptr<const DeviceMemory> copy = device_copy();
  if (copy == nullptr || &copy->device != &device)
    keep_device_copy(copy = device.copy_of(on_host(), dense_bytes(dtype, shape).value_or(0)));
  return copy;
}

std::shared_ptr<const DeviceMemory> TensorObject::device_copy() const {
  std::lock_guard lock(fork_safe_mutex<TensorObject>());
  return device_copy_;
}

void TensorObject::keep_device_copy(std::shared_ptr<const DeviceMemory> elements) {
  // The old copy goes after the lock does, as its owner may want Python's.
  std::lock_guard lock(fork_safe_mutex<TensorObject>());
  device_copy_.swap(elements);
}

bool TensorObject::lies_only_on(const Device* device) const {
  return device_copy_ == nullptr ? device == nullptr : &device_copy_->device == device && !is_on_host();
}

bool TensorObject::owns_elements(const Device* device) const {
  bool is_own = device == nullptr ? pooled_bytes_ >= 0 : device_copy_.use_count() == 1;
  return (is_donated || is_own) && !borrowed && lies_only_on(device);
}

void TensorObject::leave_device() {
  on_host();
  device_copy_.reset();
}

Symbol intern_symbol(std::string_view name) {
  static auto* symbols = new std::set<std::string, std::less<>>;
  std::lock_guard lock(fork_safe_mutex<Symbol>());
  auto found = symbols->find(name);
  return &*(found != symbols->end() ? found : symbols->emplace(name).first);
}

/// A spin lock that holds the process's generation. In a forked child, one left held counts as free.
class RefObject::Lock {
 public:
  explicit Lock(const RefObject& ref) : holder_(ref.holder_) {
    static uint32_t generation = 1;
    [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++generation; });
    while (holder_.exchange(generation, std::memory_order_acquire) == generation) sched_yield();
  }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() { holder_.store(0, std::memory_order_release); }

 private:
  std::atomic<uint32_t>& holder_;
};

Value RefObject::read() const {
  Lock lock(*this);
  return content_;
}

Value RefObject::exchange(Value content) {
  Lock lock(*this);
  return std::exchange(content_, std::move(content));
}

std::span<const Value> expect_tuple(const Value& value, size_t size) {
  if (value.kind() != ValueKind::Tuple || value.items().size() != size)
    value.refuse(fmt::format("a tuple of {} items", size));
  return value.items();
}

bool expect_condition(const Value& value) {
  if (value.dtype() != DType::Bool || byte_count(value) != 1) value.refuse("one bool as the condition");
  return *static_cast<const uint8_t*>(value.data()) != 0;
}

Tensor to_tensor(Value value) {
  auto held = std::make_shared<Value>(std::move(value));
  return {held->dtype(), {held->shape().begin(), held->shape().end()}, held->data(), held};
}

int64_t byte_count(const Value& tensor) { return dense_bytes(tensor.dtype(), tensor.shape()).value_or(0); }

Value convert_number(const Value& number, DType dtype) {
  DType own = number.dtype();
  if (dtype == DType::Unknown) dtype = is_float(own) ? DType::F32 : own;
  if ((is_float(own) && !is_float(dtype)) || (dtype == DType::Bool && own != dtype))
    number.refuse(fmt::format("a value of {}", numpy_name(dtype)));
  Value scalar = Value::tensor(dtype, {});
  if (is_float(dtype)) {
    write_float(dtype, number.to_real(), scalar.data());
    return scalar;
  }
  int64_t integer = number.to_integer();
  write_integer(dtype, integer, scalar.data());
  if (read_integer(dtype, scalar.data()) != integer || (is_unsigned(dtype) && integer < 0))
    throw Error(ErrorKind::Value, "{} is out of range for {}", integer, numpy_name(dtype));
  return scalar;
}

std::string describe(const Value& value) {
  switch (value.kind()) {
    case ValueKind::None: return "nothing";
    case ValueKind::Number:
      if (value.dtype() == DType::Bool) return "a bool";
      return is_float(value.dtype()) ? fmt::format("the float {}", value.to_real())
                                     : fmt::format("the integer {}", value.to_integer());
    case ValueKind::Scalar:
    case ValueKind::Tensor: return to_string(value.dtype()) + bracketed(value.shape());
    case ValueKind::Tuple: return fmt::format("a tuple of {} items", value.items().size());
    case ValueKind::Array: return fmt::format("an array of {} items", value.items().size());
    case ValueKind::Data:
      return fmt::format("{} with {} fields", printable(value.constructor()), value.items().size());
    case ValueKind::Object: return "an object of type " + quote(value.object()->type_name());
    default: return fmt::format("a {}", value.object()->type_name());
  }
}

}  // namespace ferrule::runtime
