#include "ferrule/value.h"

#include <bit>

#include "runtime/objects.h"
#include "support/stack.h"

namespace ferrule::runtime {
namespace {

struct StringObject final : Object {
  static constexpr ValueKind kind = ValueKind::String;
  explicit StringObject(std::string_view text) : text(text) {}
  std::string_view type_name() const override { return "string"; }
  std::string text;
};

bool is_one_element(const Value& value) {
  return value.kind() == ValueKind::Number ||
         (value.is_tensor() && byte_count(value) == byte_size(value.dtype()));
}

}  // namespace

void* Object::operator new(size_t bytes) { return pool::allocate(bytes); }

void Object::operator delete(void* block, size_t bytes) { pool::free(block, bytes); }

/// An object released while another is being destroyed waits its turn, so a long list needs no stack. The
/// queue is threaded through the counts, which the dead have no use for.
void Value::destroy(Object* object) noexcept {
  thread_local struct {
    Object* waiting;
    bool draining;
  } queue;
  object->references_.store(std::bit_cast<intptr_t>(std::exchange(queue.waiting, object)),
                            std::memory_order_relaxed);
  if (std::exchange(queue.draining, true)) return;
  while (Object* dead = queue.waiting) {
    queue.waiting = std::bit_cast<Object*>(dead->references_.load(std::memory_order_relaxed));
    delete dead;
  }
  queue.draining = false;
}

Value::Value(std::string_view text) : Value(make<StringObject>(text)) {}

Value Value::tensor(DType dtype, std::span<const int64_t> shape) {
  if (dtype == DType::Unknown) throw Error(ErrorKind::Value, "a tensor needs a dtype");
  return shape.empty() ? Value(ValueKind::Scalar, dtype) : make<TensorObject>(dtype, shape);
}

Value Value::tuple(std::span<Value> items) { return make<TupleObject>(items); }

Value Value::array(std::span<Value> items) { return make<ArrayObject>(items); }

Value Value::construct(std::string_view constructor, std::span<Value> fields) {
  return make<DataObject>(intern_symbol(constructor), fields);
}

bool Value::to_bool() const { return expect_condition(*this); }

int64_t Value::to_integer() const {
  if (!is_one_element(*this) || is_float(dtype())) refuse("an integer");
  return read_integer(dtype(), data());
}

double Value::to_real() const {
  if (!is_one_element(*this)) refuse("a number");
  if (dtype() == DType::U64) return static_cast<double>(static_cast<uint64_t>(to_integer()));
  return is_float(dtype()) ? read_float(dtype(), data()) : static_cast<double>(to_integer());
}

std::string_view Value::text() const { return expect<StringObject>(*this, "a string").text; }

DType Value::dtype() const {
  return kind_ == ValueKind::Number || kind_ == ValueKind::Scalar
             ? dtype_
             : expect<TensorObject>(*this, "a tensor").dtype;
}

std::span<const int64_t> Value::shape() const {
  if (kind_ == ValueKind::Number || kind_ == ValueKind::Scalar) return {};
  return expect<TensorObject>(*this, "a tensor").shape;
}

void* Value::data() const {
  if (kind_ == ValueKind::Number || kind_ == ValueKind::Scalar) return const_cast<int64_t*>(&payload_.bits);
  return expect<TensorObject>(*this, "a tensor").on_host();
}

std::span<const Value> Value::items() const {
  if (!has_items(*this)) refuse("a tuple, an array or a data value");
  return static_cast<const Aggregate*>(payload_.object)->items;
}

std::string_view Value::constructor() const { return *expect<DataObject>(*this, "a data value").constructor; }

Value Value::call(std::span<Value> args) const {
  require_stack();
  return expect<FunctionObject>(*this, "a function").call(*this, args);
}

void Value::refuse(std::string_view wanted) const {
  throw Error(ErrorKind::Type, "expected {}, but got {}", wanted, describe(*this));
}

}  // namespace ferrule::runtime
