#pragma once

// The objects behind the built-in kinds of value.

#include "ferrule/function.h"
#include "runtime/tensor.h"
#include "support/error.h"

namespace ferrule::runtime {

class Device;
class DeviceMemory;

/// The elements are on the host, on a device, or both. A copy is made when first asked for, and kept.
class TensorObject final : public Object {
 public:
  static constexpr ValueKind kind = ValueKind::Tensor;

  TensorObject(DType dtype, std::span<const int64_t> shape);
  explicit TensorObject(Tensor tensor);
  TensorObject(DType dtype, std::span<const int64_t> shape, std::shared_ptr<const DeviceMemory> elements);
  TensorObject(const TensorObject&) = delete;
  TensorObject& operator=(const TensorObject&) = delete;
  ~TensorObject() override;
  std::string_view type_name() const override { return "tensor"; }

  /// Takes a copy of borrowed elements, so that their owner may change them.
  void stop_borrowing();

  void* on_host() {
    void* elements = data_;
    return elements != nullptr ? elements : download();
  }
  bool is_on_host() const { return data_ != nullptr; }
  std::shared_ptr<const DeviceMemory> on_device(Device& device);
  /// Null if there is none yet.
  std::shared_ptr<const DeviceMemory> device_copy() const;
  void keep_device_copy(std::shared_ptr<const DeviceMemory> elements);
  /// Frees the device's copy, of a tensor that nothing else refers to.
  void leave_device();

  /// Whether its only copy is on `device`, or on the host if that is null.
  bool lies_only_on(const Device* device) const;
  /// Whether the elements may be changed there by whoever holds the only reference.
  bool owns_elements(const Device* device) const;

  const DType dtype;
  const pool::Vector<int64_t> shape;
  bool borrowed = false;    ///< The elements are someone else's, and must not be handed on as a result.
  bool is_donated = false;  ///< They are the caller's, who lets this run change them.

 private:
  void* allocate_elements();
  void* download();

  std::atomic<void*> data_;
  std::shared_ptr<const DeviceMemory> device_copy_;
  std::shared_ptr<const void> owner_;
  int64_t pooled_bytes_ = -1;
};

/// Equal names are one string, for the life of the process.
using Symbol = const std::string*;
Symbol intern_symbol(std::string_view name);

struct Aggregate : Object {
  explicit Aggregate(std::span<Value> given)
      : items(std::make_move_iterator(given.begin()), std::make_move_iterator(given.end())) {}
  pool::Vector<Value> items;
};

struct TupleObject final : Aggregate {
  static constexpr ValueKind kind = ValueKind::Tuple;
  using Aggregate::Aggregate;
  std::string_view type_name() const override { return "tuple"; }
};

struct ArrayObject final : Aggregate {
  static constexpr ValueKind kind = ValueKind::Array;
  using Aggregate::Aggregate;
  std::string_view type_name() const override { return "array"; }
};

struct DataObject final : Aggregate {
  static constexpr ValueKind kind = ValueKind::Data;
  DataObject(Symbol constructor, std::span<Value> fields) : Aggregate(fields), constructor(constructor) {}
  std::string_view type_name() const override { return "data value"; }
  Symbol constructor;
};

/// The one thing that can change. Threads may share it: each read and write is atomic.
class RefObject final : public Object {
 public:
  static constexpr ValueKind kind = ValueKind::Ref;
  explicit RefObject(Value content = {}) : content_(std::move(content)) {}
  std::string_view type_name() const override { return "reference"; }

  Value read() const;
  /// Returns what it held.
  Value exchange(Value content);

 private:
  class Lock;
  Value content_;
  mutable std::atomic<uint32_t> holder_{0};
};

struct FunctionObject : Object {
  static constexpr ValueKind kind = ValueKind::Function;
  std::string_view type_name() const override { return "function"; }
  /// `self` refers to this object.
  virtual Value call(const Value& self, std::span<Value> args) const = 0;
};

/// The object of a built-in kind. `wanted` is for the error if the value is of another.
template <class T>
T& expect(const Value& value, std::string_view wanted) {
  if (value.kind() != T::kind) value.refuse(wanted);
  return static_cast<T&>(*value.object());
}

inline bool has_items(const Value& value) {
  return value.kind() >= ValueKind::Tuple && value.kind() <= ValueKind::Data;
}

std::span<const Value> expect_tuple(const Value& value, size_t size);
/// The one element of a bool tensor.
bool expect_condition(const Value& value);

// Both share the elements, unless they lie in the value itself.
inline Value to_value(Tensor tensor) { return Value::make<TensorObject>(std::move(tensor)); }
Tensor to_tensor(Value value);

int64_t byte_count(const Value& tensor);

/// A number as a scalar of `dtype`. Throws unless it is of that dtype's kind and in its range.
Value convert_number(const Value& number, DType dtype);

/// For messages: `f32[2, 3]`, `a tuple of 2 items`.
std::string describe(const Value& value);

}  // namespace ferrule::runtime
