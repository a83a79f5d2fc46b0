#include "bindings/values.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "support/stack.h"

namespace ferrule::bindings {
namespace {

using runtime::Value;
using runtime::ValueKind;

/// Any Python object, which only Python can do anything with.
struct PythonObject final : runtime::Object {
  explicit PythonObject(nb::handle object) : held(share_under_gil(new nb::object(nb::borrow(object)))) {}
  std::string_view type_name() const override { return "python.object"; }
  std::shared_ptr<nb::object> held;
};

/// A result must not depend on what the function does with its arrays afterwards.
Value copy_of(nb::handle object) { return Lender().lend(object); }

/// An exception passes through C++ as it is, and is raised again on the other side.
Value wrap_callable(nb::handle callable) {
  return runtime::make_variadic(
      [held = share_under_gil(new nb::object(nb::borrow(callable)))](std::span<Value> args) {
        nb::gil_scoped_acquire gil;
        nb::list list;
        for (Value& arg : args) list.append(to_python(std::move(arg)));
        nb::object result = (*held)(*list);
        return result.is_none() ? Value::tuple({}) : copy_of(result);
      });
}

nb::object call_function(const Value& function, const nb::tuple& args) {
  Lender lender;
  runtime::pool::Vector<Value> values;
  for (nb::handle arg : args) values.push_back(lender.lend(arg));
  Value result;
  {
    nb::gil_scoped_release released;
    result = function.call(values);
    values.clear();
  }
  return to_python(std::move(result));
}

nb::object tensor_to_python(Value value) {
  auto* object = static_cast<runtime::TensorObject*>(value.object());
  if (object == nullptr || (value.is_unique() && !object->borrowed)) {
    if (object != nullptr) object->leave_device();
    return to_numpy(std::move(value));
  }
  Value copy = Value::tensor(value.dtype(), value.shape());
  std::copy_n(static_cast<const char*>(value.data()), byte_count(value), static_cast<char*>(copy.data()));
  return to_numpy(std::move(copy));
}

nb::list items_to_python(Value whole, runtime::Device* device = nullptr) {
  runtime::pool::Vector<Value> items(whole.items().begin(), whole.items().end());
  whole = {};
  nb::list list;
  for (Value& item : items) list.append(to_python(std::move(item), device));
  return list;
}

}  // namespace

Lender::~Lender() {
  for (const Value& tensor : lent_) {
    try {
      if (!tensor.is_unique()) static_cast<runtime::TensorObject*>(tensor.object())->stop_borrowing();
    } catch (const Error&) {
      return;  // With no memory for a copy, the array itself stays alive and shared.
    }
  }
}

Value Lender::lend(nb::handle object) {
  require_stack();
  PyObject* raw = object.ptr();
  if (object.is_none()) return {};
  if (PyBool_Check(raw)) return raw == Py_True;
  if (PyFloat_CheckExact(raw)) return PyFloat_AsDouble(raw);
  if (PyUnicode_Check(raw)) return std::string_view(from_str(object));
  if (PyLong_Check(raw)) {
    if (int64_t integer = 0; nb::try_cast(object, integer)) return integer;
    throw Error(ErrorKind::Value, "an integer is out of range for int64");
  }
  if (PyTuple_Check(raw) || PyList_Check(raw)) {
    runtime::pool::Vector<Value> items;
    for (nb::handle item : nb::tuple(object)) items.push_back(lend(item));
    return PyTuple_Check(raw) ? Value::tuple(items) : Value::array(items);
  }
  if (std::optional<Value> shared = share_device_array(object)) {
    expect<runtime::TensorObject>(*shared, "").borrowed = true;
    return lent_.emplace_back(std::move(*shared));
  }
  static nb::handle wrapper = nb::object(nb::module_::import_("ferrule._values").attr("Object")).release();
  if (nb::isinstance(object, wrapper)) return nb::cast<const Value&>(unwrapped(object));
  if (std::optional<runtime::Tensor> tensor = borrow_array(object, Access::Read)) {
    bool is_borrowed = tensor->borrowed;
    Value value = to_value(std::move(*tensor));
    return is_borrowed ? lent_.emplace_back(std::move(value)) : value;
  }
  return PyCallable_Check(raw) != 0 ? wrap_callable(object) : Value::make<PythonObject>(object);
}

nb::object to_python(Value value, runtime::Device* device) {
  require_stack();
  switch (value.kind()) {
    case ValueKind::None: return nb::none();
    case ValueKind::Number:
      if (value.dtype() == DType::Bool) return nb::bool_(value.to_bool());
      return is_float(value.dtype()) ? nb::object(nb::float_(value.to_real())) : nb::int_(value.to_integer());
    case ValueKind::Scalar:
    case ValueKind::Tensor:
      return device != nullptr ? to_device_array(value, *device) : tensor_to_python(std::move(value));
    case ValueKind::Tuple: return nb::tuple(items_to_python(std::move(value), device));
    case ValueKind::Array: return items_to_python(std::move(value), device);
    case ValueKind::String: return to_str(value.text());
    default: break;
  }
  if (const auto* own = dynamic_cast<const PythonObject*>(value.object())) return *own->held;
  static nb::handle wrap = nb::object(nb::module_::import_("ferrule._values").attr("wrap")).release();
  nb::object type_name = to_str(value.object()->type_name());
  return wrap(nb::cast(std::move(value)), type_name);
}

void define_values(nb::module_& m) {
  auto ref = [](const Value& value) -> auto& { return expect<runtime::RefObject>(value, "a reference"); };
  nb::class_<Value>(m, "Value")
      .def("identity", [](const Value& value) { return reinterpret_cast<uintptr_t>(value.object()); })
      .def("type_name", [](const Value& value) { return to_str(value.object()->type_name()); })
      .def("constructor", [](const Value& value) { return to_str(value.constructor()); })
      .def("fields", [](const Value& value) { return nb::tuple(items_to_python(value)); })
      .def("read", [ref](const Value& value) { return to_python(ref(value).read()); })
      .def(
          "write", [ref](const Value& value, nb::handle content) { ref(value).exchange(copy_of(content)); },
          nb::arg().none())
      .def("call", call_function);
  m.def("make_data", [](nb::handle constructor, const nb::tuple& fields) {
    Value tuple = copy_of(fields);
    runtime::pool::Vector<Value> items(tuple.items().begin(), tuple.items().end());
    return Value::construct(from_str(constructor), items);
  });
  m.def(
      "make_ref", [](nb::handle content) { return Value::make<runtime::RefObject>(copy_of(content)); },
      nb::arg().none());
  m.def("make_function", wrap_callable);
  m.def(
      "register_function",
      [](const std::string& name, const Value* function, bool replace) {
        register_function(name, function != nullptr ? *function : Value(), replace);
      },
      nb::arg(), nb::arg().none(), nb::arg());
  m.def("get_function", [](const std::string& name) { return runtime::get_function(name); });
  m.def("function_names", runtime::function_names);
  m.def("load_plugin", [](const nb::bytes& path) { runtime::load_plugin(path.c_str()); });
}

}  // namespace ferrule::bindings
