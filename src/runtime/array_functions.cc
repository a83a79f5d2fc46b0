// The operations on arrays are registered functions, which the prelude gives types. Those that change an
// array do so in place when nothing else refers to it, and otherwise copy it first.
//
// The `list_` functions are for importers. They work on arrays of tensors in which an item may be unset, and
// then reads as zeros. A negative index is an error for them.

#include <cstring>

#include "runtime/objects.h"

namespace ferrule::runtime {
namespace {

const pool::Vector<Value>& items_of(const Value& array) {
  return expect<ArrayObject>(array, "an array").items;
}

pool::Vector<Value>& unshare(Value& array) {
  if (!array.is_unique()) {
    pool::Vector<Value> copy = items_of(array);
    array = Value::array(copy);
  }
  return expect<ArrayObject>(array, "an array").items;
}

/// A negative index counts from the end.
int64_t position_in(const Value& array, int64_t index) {
  int64_t length = std::ssize(items_of(array));
  if (index < -length || index >= length)
    throw Error(ErrorKind::Index, "index {} is out of range for an array of {} items", index, length);
  return index < 0 ? index + length : index;
}

int64_t possible_length(int64_t length) {
  if (length >= 0 && length <= int64_t{1} << 48) return length;
  throw Error(ErrorKind::Value, "an array cannot have {} items", length);
}

Value array_fill(int64_t length, const Value& item) {
  Value array = Value::array({});
  unshare(array).assign(possible_length(length), item);
  return array;
}

Value array_length(const Value& array) { return convert_number(items_of(array).size(), DType::I64); }

Value array_get(const Value& array, int64_t index) { return items_of(array)[position_in(array, index)]; }

Value array_set(Value array, int64_t index, Value item) {
  int64_t position = position_in(array, index);
  unshare(array)[position] = std::move(item);
  return array;
}

Value array_push(Value array, Value item) {
  unshare(array).push_back(std::move(item));
  return array;
}

Value array_pop(Value array) {
  position_in(array, -1);
  unshare(array).pop_back();
  return array;
}

Value array_stack(const Value& array) {
  pool::Vector<Value> items = items_of(array);
  // Numbers follow any tensor among them.
  auto tensor = std::ranges::find_if(items, &Value::is_tensor);
  DType dtype = tensor != items.end() ? tensor->dtype() : DType::Unknown;
  for (Value& item : items) {
    if (item.kind() == ValueKind::Number) item = convert_number(item, dtype);
  }
  if (items.empty()) throw Error(ErrorKind::Value, "an empty array cannot be stacked: it has no shape");
  pool::Vector<int64_t> shape = {std::ssize(items)};
  shape.insert(shape.end(), items[0].shape().begin(), items[0].shape().end());
  Value stacked = Value::tensor(items[0].dtype(), shape);
  int64_t bytes = byte_count(items[0]);
  for (int64_t i = 0; i < std::ssize(items); ++i) {
    if (items[i].dtype() != items[0].dtype() || !std::ranges::equal(items[i].shape(), items[0].shape())) {
      throw Error(ErrorKind::Value, "cannot stack: item 0 is {}, but item {} is {}", describe(items[0]), i,
                  describe(items[i]));
    }
    std::memcpy(static_cast<char*>(stacked.data()) + i * bytes, items[i].data(), bytes);
  }
  return stacked;
}

Value array_unstack(const Value& tensor) {
  if (tensor.shape().empty()) tensor.refuse("a tensor with at least one axis");
  Value array = array_fill(tensor.shape()[0], {});
  const char* next = static_cast<const char*>(tensor.data());
  for (Value& item : unshare(array)) {
    item = Value::tensor(tensor.dtype(), tensor.shape().subspan(1));
    std::memcpy(item.data(), next, byte_count(item));
    next += byte_count(item);
  }
  return array;
}

/// Cuts the list short, or adds unset items.
Value list_resize(Value list, int64_t length) {
  unshare(list).resize(possible_length(length));
  return list;
}

int64_t list_position(const Value& list, int64_t index) {
  if (index >= 0 && index < std::ssize(items_of(list))) return index;
  throw Error(ErrorKind::Index, "index {} is out of range for a list of {} tensors", index,
              items_of(list).size());
}

Value list_set(Value list, int64_t index, Value item, bool grows) {
  if (grows && index >= std::ssize(items_of(list)))
    list = list_resize(std::move(list), possible_length(index) + 1);
  index = list_position(list, index);
  return array_set(std::move(list), index, std::move(item));
}

Value list_insert(Value list, int64_t index, Value item) {
  if (index != std::ssize(items_of(list))) list_position(list, index);
  pool::Vector<Value>& items = unshare(list);
  items.insert(items.begin() + index, std::move(item));
  return list;
}

Value list_erase(Value list, int64_t index) {
  list_position(list, index);
  pool::Vector<Value>& items = unshare(list);
  items.erase(items.begin() + index);
  return list;
}

Value list_join(const Value& list, int64_t axis) {
  const pool::Vector<Value>& items = items_of(list);
  if (items.empty()) throw Error(ErrorKind::Value, "an empty list cannot be joined: it has no shape");
  auto other_sizes = [&](const Value& item) {
    if (axis < 0 || axis >= std::ssize(item.shape()))
      item.refuse(fmt::format("a tensor with an axis {}", axis));
    return with_entry(Ints(item.shape().begin(), item.shape().end()), axis, 0);
  };
  Ints shape = other_sizes(items[0]);
  for (const Value& item : items) {
    if (item.dtype() != items[0].dtype() || other_sizes(item) != with_entry(shape, axis, 0))
      throw Error(ErrorKind::Value, "cannot join {} and {} along axis {}", describe(items[0]), describe(item),
                  axis);
    shape[axis] += item.shape()[axis];
  }
  Value joined = Value::tensor(items[0].dtype(), shape);
  int64_t rows = std::accumulate(shape.begin(), shape.begin() + axis, int64_t{1}, std::multiplies());
  auto* next = static_cast<char*>(joined.data());
  for (int64_t row = 0; row < rows; ++row) {
    for (const Value& item : items) {
      int64_t bytes = byte_count(item) / rows;
      next = std::copy_n(static_cast<const char*>(item.data()) + row * bytes, bytes, next);
    }
  }
  return joined;
}

/// What an unset item reads as: zeros with the dtype of `like`, and with these sizes. Those that are -1 come
/// from the items that are set, or are 0 if there are no items at all.
Value zeros_for(const Value& list, const Value& like, const Value& sizes) {
  const auto* first = static_cast<const int64_t*>(sizes.data());
  pool::Vector<int64_t> shape(first, first + byte_count(sizes) / byte_size(DType::I64));
  if (contains(shape, -1)) {
    const pool::Vector<Value>& items = items_of(list);
    if (auto set = std::ranges::find_if(items, &Value::is_tensor); set != items.end()) {
      shape.assign(set->shape().begin(), set->shape().end());
    } else if (!items.empty()) {
      throw Error(ErrorKind::Value, "an item of the list was never set, and its shape is only known as {}",
                  bracketed(shape));
    }
    std::ranges::replace(shape, -1, 0);
  }
  Value zeros = Value::tensor(like.dtype(), shape);
  std::memset(zeros.data(), 0, byte_count(zeros));
  return zeros;
}

Value list_get(const Value& list, int64_t index, const Value& like, const Value& sizes) {
  const Value& item = items_of(list)[list_position(list, index)];
  return item.is_tensor() ? item : zeros_for(list, like, sizes);
}

Value list_stack(Value list, const Value& like, const Value& sizes) {
  if (!items_of(list).empty() && std::ranges::all_of(items_of(list), &Value::is_tensor))
    return array_stack(list);
  Value zeros = zeros_for(list, like, sizes);
  if (items_of(list).empty())
    return Value::tensor(zeros.dtype(), concat({0}, Ints(zeros.shape().begin(), zeros.shape().end())));
  for (Value& item : unshare(list)) {
    if (!item.is_tensor()) item = zeros;
  }
  return array_stack(list);
}

[[maybe_unused]] const bool array_functions_registered = [] {
  register_function("ferrule.array_fill", make_function(array_fill));
  register_function("ferrule.array_length", make_function(array_length));
  register_function("ferrule.array_get", make_function(array_get));
  register_function("ferrule.array_set", make_function(array_set));
  register_function("ferrule.array_push", make_function(array_push));
  register_function("ferrule.array_pop", make_function(array_pop));
  register_function("ferrule.array_stack", make_function(array_stack));
  register_function("ferrule.array_unstack", make_function(array_unstack));
  register_function("ferrule.list_resize", make_function(list_resize));
  register_function("ferrule.list_set", make_function(list_set));
  register_function("ferrule.list_insert", make_function(list_insert));
  register_function("ferrule.list_erase", make_function(list_erase));
  register_function("ferrule.list_join", make_function(list_join));
  register_function("ferrule.list_get", make_function(list_get));
  register_function("ferrule.list_stack", make_function(list_stack));
  return true;
}();

}  // namespace
}  // namespace ferrule::runtime
