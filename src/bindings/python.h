#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <string>

namespace ferrule::bindings {

namespace nb = nanobind;

/// Names in a model need not be UTF-8.
inline nb::object to_str(std::string_view text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

inline std::string from_str(nb::handle text) {
  nb::bytes encoded =
      nb::steal<nb::bytes>(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "backslashreplace"));
  if (!encoded.is_valid()) throw nb::python_error();
  return {encoded.c_str(), encoded.size()};
}

inline std::string type_name_of(nb::handle object) { return from_str(object.type().attr("__name__")); }

/// The extension's own object inside one of the package's wrappers; otherwise `object` itself.
inline nb::object unwrapped(nb::handle object) { return nb::getattr(object, "_handle", object); }

/// Shares something that must be destroyed under the GIL, on whichever thread lets go of it last.
template <class T, class Destroy = std::default_delete<T>>
std::shared_ptr<T> share_under_gil(T* held, Destroy destroy = {}) {
  return {held, [destroy](T* dead) {
            if (!nb::is_alive()) return;
            nb::gil_scoped_acquire gil;
            destroy(dead);
          }};
}

/// Raises any exception that a signal's handler raises.
void check_signals();

void define_builder(nb::module_& m);
void define_command(nb::module_& m);
void define_onnx(nb::module_& m);
void define_devices(nb::module_& m);
void define_te(nb::module_& m);
void define_values(nb::module_& m);
void define_rewriting(nb::module_& m);
void define_ir(nb::module_& m);

}  // namespace ferrule::bindings
