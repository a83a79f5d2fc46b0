#pragma once

// What programs compute with, and what passes between C++, Python and compiled code.

#include <array>
#include <atomic>
#include <concepts>
#include <new>
#include <span>
#include <string_view>
#include <utility>

#include "ferrule/dtype.h"
#include "ferrule/error.h"

namespace ferrule::runtime {

enum class ValueKind : uint8_t {
  None,
  Number,  ///< A bool, integer or double of the host language. It takes the dtype that a program expects.
  Scalar,  ///< A tensor of rank 0, held in the value itself.
  Tensor,
  Tuple,
  Array,
  Data,  ///< Made by a constructor of an algebraic data type.
  Ref,
  Function,
  String,
  Object,  ///< Of a class that a library added.
};

/// The base of everything that a `Value` points to. Derive from it to add a type.
class Object {
 public:
  static constexpr ValueKind kind = ValueKind::Object;

  Object() = default;
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() = default;

  /// Names the type in messages, and chooses its Python class.
  virtual std::string_view type_name() const = 0;

  static void* operator new(size_t bytes);
  static void operator delete(void* block, size_t bytes);
  static void* operator new(size_t bytes, std::align_val_t to) { return ::operator new(bytes, to); }
  static void operator delete(void* block, std::align_val_t to) { ::operator delete(block, to); }

 private:
  friend class Value;
  std::atomic<intptr_t> references_{1};
};

/// A counted reference, or a number. Copies share. Accessors throw `ErrorKind::Type` on any other kind.
class Value {
 public:
  // NOLINTBEGIN(google-explicit-constructor): arguments and results convert as they pass.
  Value() = default;
  template <std::integral T>
  Value(T number) : Value(ValueKind::Number, std::same_as<T, bool> ? DType::Bool : DType::I64) {
    payload_.bits = static_cast<int64_t>(number);
  }
  Value(double number) : Value(ValueKind::Number, DType::F64) { payload_.real = number; }
  Value(std::string_view text);
  Value(const char* text) : Value(std::string_view(text)) {}
  // NOLINTEND(google-explicit-constructor)

  Value(const Value& other) : kind_(other.kind_), dtype_(other.dtype_), payload_(other.payload_) {
    if (is_counted()) payload_.object->references_.fetch_add(1, std::memory_order_relaxed);
  }
  Value(Value&& other) noexcept
      : kind_(std::exchange(other.kind_, ValueKind::None)), dtype_(other.dtype_), payload_(other.payload_) {}
  Value& operator=(Value other) noexcept {
    std::swap(kind_, other.kind_);
    std::swap(dtype_, other.dtype_);
    std::swap(payload_, other.payload_);
    return *this;
  }
  ~Value() {
    if (is_counted() && payload_.object->references_.fetch_sub(1, std::memory_order_acq_rel) == 1)
      destroy(payload_.object);
  }

  template <std::derived_from<Object> T, class... Args>
  static Value make(Args&&... args) {
    return {T::kind, new T(std::forward<Args>(args)...)};
  }
  /// Dense and row-major, with elements yet to be written.
  static Value tensor(DType dtype, std::span<const int64_t> shape);
  // These three move from the list that they are given.
  static Value tuple(std::span<Value> items);
  static Value array(std::span<Value> items);
  static Value construct(std::string_view constructor, std::span<Value> fields);

  ValueKind kind() const { return kind_; }
  bool is_tensor() const { return kind_ == ValueKind::Scalar || kind_ == ValueKind::Tensor; }
  /// Whether nothing else refers to the same object, so that changing it cannot be seen.
  bool is_unique() const { return !is_counted() || payload_.object->references_.load() == 1; }
  /// Null for nothing, a number or a scalar.
  Object* object() const { return is_counted() ? payload_.object : nullptr; }

  // Of a number, or a tensor with one element.
  bool to_bool() const;
  int64_t to_integer() const;
  double to_real() const;
  std::string_view text() const;
  template <std::derived_from<Object> T>
  T& to() const {
    if (auto* wanted = dynamic_cast<T*>(object())) return *wanted;
    refuse("an object of another type");
  }

  // Of a tensor; a number counts as one. Write only to a tensor that you have just made.
  DType dtype() const;
  std::span<const int64_t> shape() const;
  /// A scalar's element lies in this `Value`, and moves with it.
  void* data() const;

  /// Of a tuple, an array or a data value.
  std::span<const Value> items() const;
  std::string_view constructor() const;

  /// Calls a function, which may move from `args`.
  Value call(std::span<Value> args) const;
  template <class... Args>
  Value operator()(Args&&... args) const {
    std::array<Value, sizeof...(Args)> list = {Value(std::forward<Args>(args))...};
    return call(list);
  }

  /// Throws, saying what this is and that `wanted` was expected.
  [[noreturn]] void refuse(std::string_view wanted) const;

 private:
  Value(ValueKind kind, DType dtype) : kind_(kind), dtype_(dtype) {}
  Value(ValueKind kind, Object* object) : kind_(kind) { payload_.object = object; }

  bool is_counted() const { return kind_ >= ValueKind::Tensor; }
  static void destroy(Object* object) noexcept;

  ValueKind kind_ = ValueKind::None;
  DType dtype_ = DType::Unknown;
  union {
    int64_t bits;
    double real;
    Object* object;
  } payload_{};
};

}  // namespace ferrule::runtime
