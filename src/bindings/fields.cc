#include "bindings/fields.h"

#include "runtime/objects.h"
#include "support/stack.h"

namespace ferrule::bindings {
namespace {

Error wrong_object(nb::handle object, std::string_view wanted) {
  return {ErrorKind::Type, "expected {}, but got {}", wanted, type_name_of(object)};
}

bool is_list(nb::handle object) {
  return !PyUnicode_Check(object.ptr()) && !nb::hasattr(object, "_handle") &&
         nb::isinstance<nb::iterable>(object);
}

struct Reader {
  static void read(nb::handle object, ir::Dim& dim) { dim = to_dim(object); }
  static void read(nb::handle object, DType& dtype) { dtype = to_dtype(object); }
  static void read(nb::handle /*object*/, std::monostate& /*open*/) {}

  static void read(nb::handle object, bool& flag) {
    if (!PyBool_Check(object.ptr()) && type_name_of(object) != "bool") throw wrong_object(object, "a bool");
    flag = PyObject_IsTrue(object.ptr()) == 1;
  }

  static void read(nb::handle object, int64_t& integer) {
    if (PyBool_Check(object.ptr()) || PyIndex_Check(object.ptr()) == 0)
      throw wrong_object(object, "an integer");
    if (!nb::try_cast(object.attr("__index__")(), integer))
      throw Error(ErrorKind::Value, "an integer is out of range for int64");
  }

  static void read(nb::handle object, double& real) {
    if (!nb::try_cast(object, real)) throw wrong_object(object, "a float");
  }

  static void read(nb::handle object, std::string& text) {
    if (!PyUnicode_Check(object.ptr())) throw wrong_object(object, "a string");
    text = from_str(object);
  }

  static void read(nb::handle object, ir::Kind& kind) {
    std::optional<ir::Kind> named = ir::parse_kind(from_str(nb::str(object)));
    if (!named) throw wrong_object(object, "a Kind");
    kind = *named;
  }

  static void read(nb::handle object, runtime::Tensor& tensor) {
    std::optional<runtime::Tensor> given = borrow_array(object, Access::Read);
    if (!given) throw wrong_object(object, "an array");
    tensor = runtime::Tensor::empty(given->dtype, given->shape);
    tensor.copy_from(given->data);
  }

  /// One whose type follows from the object.
  static void read(nb::handle object, ir::Attr& attr) {
    if (PyBool_Check(object.ptr())) return read(object, attr.emplace<bool>());
    if (PyUnicode_Check(object.ptr())) return read(object, attr.emplace<std::string>());
    if (PyFloat_Check(object.ptr())) return read(object, attr.emplace<double>());
    if (is_list(object)) {
      read(object, attr.emplace<ir::Dims>());
      const ir::Dims& dims = std::get<ir::Dims>(attr);
      if (std::ranges::all_of(dims,
                              [](const ir::Dim& dim) { return is_const(dim) && dim->dtype == DType::I64; }))
        attr = map(dims, [](const ir::Dim& dim) { return dim->value; });
    } else if (PyIndex_Check(object.ptr()) != 0) {
      read(object, attr.emplace<int64_t>());
    } else if (!object.is_none()) {
      read(object, attr.emplace<DType>());
    }
  }

  template <ir::node_handle Handle>
  static void read(nb::handle object, std::map<std::string, Handle>& definitions) {
    for (auto [key, node] : nb::cast<nb::dict>(object)) {
      std::string name;
      read(key, name);
      read(node, definitions[name]);
    }
  }

  template <class T>
  static void read(nb::handle object, T& value) {
    if constexpr (ir::node_handle<T>) {
      value = T(to_node(object));
    } else if constexpr (is_optional<T>) {
      if (!object.is_none()) read(object, value.emplace());
    } else if constexpr (std::ranges::range<T>) {
      if (!is_list(object)) throw wrong_object(object, "a list");
      for (nb::handle item : object) read(item, value.emplace_back());
    } else {
      if (!is_list(object) || nb::len(object) != 2) throw wrong_object(object, "a pair");
      size_t next = 0;
      for_each_field(value, [&](const char*, auto& field, auto...) { read(object[next++], field); });
    }
  }

  template <class T>
  static T node(const nb::dict& given) {
    T fields;
    if constexpr (std::same_as<T, ir::OpCall>) {
      std::string name = from_str(given["op"]);
      fields.op = ir::find_op(name);
      if (fields.op == nullptr) throw Error(ErrorKind::Value, "there is no operator {}", quote(name));
      fields.attrs = to_attrs(nb::cast<nb::dict>(given["attrs"]), *fields.op);
      read(given["args"], fields.args);
    } else {
      for_each_field(fields, [&](const char* name, auto& field, auto...) {
        try {
          if (given.contains(name)) read(given[name], field);
        } catch (const Error& error) {
          throw error.within(fmt::format("{} of a {}", name, T::kind));
        }
      });
    }
    return fields;
  }
};

struct Writer {
  static nb::object write(const ir::Dim& dim) { return wrap_dim(dim); }
  static nb::object write(DType dtype) { return from_dtype(dtype); }
  static nb::object write(ir::Kind kind) { return to_str(to_string(kind)); }
  static nb::object write(const std::string& text) { return to_str(text); }
  static nb::object write(const ir::OpDef* op) { return to_str(op->name); }
  static nb::object write(std::monostate /*open*/) { return nb::none(); }
  static nb::object write(const ir::Attr& attr) { return from_attr(attr); }

  static nb::object write(const runtime::Tensor& tensor) {
    runtime::Tensor copy = runtime::Tensor::empty(tensor.dtype, tensor.shape);
    copy.copy_from(tensor.data);
    return to_numpy(to_value(std::move(copy)));
  }

  template <class T>
  static nb::object write(const T& value) {
    nb::list items;
    if constexpr (std::is_arithmetic_v<T>) {
      return nb::cast(value);
    } else if constexpr (ir::node_handle<T>) {
      return wrap_node(value);
    } else if constexpr (is_optional<T>) {
      return value ? write(*value) : nb::none();
    } else if constexpr (requires { value.second; }) {
      return nb::make_tuple(write(value.first), write(value.second));
    } else if constexpr (std::ranges::range<T>) {
      for (const auto& item : value) items.append(write(item));
    } else {
      for_each_field(value, [&](const char*, const auto& field, auto...) { items.append(write(field)); });
    }
    return nb::tuple(items);
  }
};

}  // namespace

nb::object wrap_node(const ir::Ref& node) {
  static nb::handle wrap = nb::object(nb::module_::import_("ferrule.ir._node").attr("wrap")).release();
  return node ? wrap(nb::cast(node), to_str(to_string(node.kind()))) : nb::none();
}

nb::object wrap_dim(const ir::Dim& dim) {
  static nb::handle wrap = nb::object(nb::module_::import_("ferrule.ir._scalar").attr("wrap")).release();
  if (dim == ir::any_size()) return nb::none();
  if (is_const(dim) && dim->dtype == DType::I64) return nb::int_(dim->value);
  if (is_const(dim) && dim->dtype == DType::Bool) return nb::bool_(is_true(dim));
  if (is_const(dim) && dim->dtype == DType::F64) return nb::float_(as_real(dim).value_or(0));
  return wrap(nb::cast(dim));
}

ir::Ref to_node(nb::handle object) {
  ir::Ref node;
  if (!object.is_none() && !nb::try_cast(unwrapped(object), node, false))
    throw wrong_object(object, "a node of the IR");
  return node;
}

ir::Dim to_dim(nb::handle object) {
  static auto* named = new std::map<std::string, ir::Dim>;
  if (object.is_none()) return ir::any_size();
  if (PyBool_Check(object.ptr())) return arith::boolean(object.ptr() == Py_True);
  if (PyFloat_Check(object.ptr())) return arith::real(DType::F64, PyFloat_AsDouble(object.ptr()));
  if (PyUnicode_Check(object.ptr())) {
    std::string name = from_str(object);
    return name == "?" ? ir::any_size() : named->try_emplace(name, arith::size_var(name)).first->second;
  }
  if (ir::Dim dim; nb::try_cast(unwrapped(object), dim, false)) return dim;
  if (PyIndex_Check(object.ptr()) == 0) throw wrong_object(object, "a size");
  int64_t size = 0;
  Reader::read(object, size);
  return size;
}

ir::Attr to_attr(nb::handle object, const ir::OpDef& op, const ir::AttrSpec& spec) {
  if (object.is_none() && spec.admits({})) return {};
  ir::Attr attr = spec.example;
  bool is_one_of_many = std::holds_alternative<Ints>(attr) && !is_list(object);
  try {
    if (spec.takes_anything()) {
      Reader::read(object, attr);
    } else {
      std::visit(
          [&]<class T>(T& value) {
            Reader::read(is_one_of_many ? nb::make_tuple(object) : object, value = T());
          },
          attr);
    }
  } catch (const Error& error) {
    throw error.within(fmt::format("{}: {}", op.name, spec.name));
  }
  return attr;
}

ir::Attrs to_attrs(const nb::dict& given, const ir::OpDef& op) {
  ir::Attrs attrs = op.defaults();
  for (auto [key, value] : given) {
    size_t position = op.attr_position(from_str(key));
    attrs[position] = to_attr(value, op, op.attrs[position]);
  }
  return attrs;
}

nb::object from_attr(const ir::Attr& attr) {
  return std::visit([](const auto& value) { return Writer::write(value); }, attr);
}

nb::tuple wrap_dims(const ir::Dims& dims) { return nb::tuple(Writer::write(dims)); }

nb::object unless_failed(nb::object result) {
  if (!nb::isinstance<nb::tuple>(result)) return result;
  throw Error(static_cast<ErrorKind>(nb::cast<int>(result[0])), "{}", from_str(result[1]));
}

ir::Ref make_node(const std::string& kind, const nb::dict& fields, const Origin& origin) {
#define FERRULE_MAKE(name) \
  if (kind == #name) return ir::Ref::make(Reader::node<ir::name>(fields), origin);
  FERRULE_IR_NODES(FERRULE_MAKE)
#undef FERRULE_MAKE
  FERRULE_UNREACHABLE();
}

nb::object field_of(const ir::Ref& node, const std::string& name) {
  nb::object found = nb::none();
  dispatch(node, [&](const auto& fields) {
    for_each_field(fields, [&](const char* own, const auto& field, auto...) {
      if (name == own) found = Writer::write(field);
    });
  });
  return found;
}

ir::Document to_document(nb::handle object) {
  require_stack();
  ir::Document document;
  auto& content = document.content;
  if (nb::hasattr(object, "_handle")) {
    nb::object handle = unwrapped(object);
    nb::isinstance<ir::Dim>(handle) ? void(content = to_dim(handle)) : void(content = to_node(handle));
  } else if (PyBool_Check(object.ptr())) {
    Reader::read(object, content.emplace<bool>());
  } else if (PyLong_Check(object.ptr())) {
    Reader::read(object, content.emplace<int64_t>());
  } else if (PyFloat_Check(object.ptr())) {
    Reader::read(object, content.emplace<double>());
  } else if (PyUnicode_Check(object.ptr())) {
    Reader::read(object, content.emplace<std::string>());
  } else if (PyDict_Check(object.ptr())) {
    auto& entries = content.emplace<ir::Document::Map>();
    for (auto [key, value] : nb::borrow<nb::dict>(object))
      Reader::read(key, entries.emplace_back("", to_document(value)).first);
  } else if (PyList_Check(object.ptr()) || PyTuple_Check(object.ptr())) {
    auto& items = content.emplace<ir::Document::List>();
    for (nb::handle item : object) items.push_back(to_document(item));
  } else if (!object.is_none()) {
    throw wrong_object(object, "a node, a scalar, a number, a string, a list or a dict");
  }
  return document;
}

nb::object from_document(const ir::Document& document) {
  require_stack();
  return std::visit(
      []<class T>(const T& content) -> nb::object {
        if constexpr (std::same_as<T, ir::Document::List>) {
          nb::list items;
          for (const ir::Document& item : content) items.append(from_document(item));
          return items;
        } else if constexpr (std::same_as<T, ir::Document::Map>) {
          nb::dict entries;
          for (const auto& [key, value] : content) entries[to_str(key)] = from_document(value);
          return entries;
        } else {
          return Writer::write(content);
        }
      },
      document.content);
}

}  // namespace ferrule::bindings
