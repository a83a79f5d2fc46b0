#pragma once

// The process's one registry of named functions. C++, Python and compiled programs all read and write it.

#include <functional>
#include <string>
#include <vector>

#include "ferrule/value.h"

namespace ferrule::runtime {

/// A function value that takes any arguments. `body` may move from them.
Value make_variadic(std::function<Value(std::span<Value>)> body);

/// It is an error if the name is taken, unless `replace` is set. Nothing as the function frees the name.
void register_function(std::string_view name, Value function, bool replace = false);
/// Throws if there is none.
Value get_function(std::string_view name);
std::vector<std::string> function_names();

/// Loads a shared library for good, and calls its `extern "C" void ferrule_plugin()`, once.
void load_plugin(const std::string& path);

/// Goes up whenever this header or value.h changes what a plugin compiles in.
inline constexpr int plugin_interface = 1;
/// Each plugin has its own copy, by which `load_plugin` refuses one that was built against other headers.
extern "C" [[gnu::used, gnu::visibility("default")]] inline int ferrule_plugin_interface() {
  return plugin_interface;
}

namespace detail {

void require_arity(size_t given, size_t wanted);

template <class T>
decltype(auto) unpack(Value& value) {
  if constexpr (std::same_as<T, Value>) {
    return std::move(value);
  } else if constexpr (std::same_as<T, bool>) {
    return value.to_bool();
  } else if constexpr (std::integral<T>) {
    if (!std::in_range<T>(value.to_integer())) value.refuse("an integer in a narrower range");
    return static_cast<T>(value.to_integer());
  } else if constexpr (std::floating_point<T>) {
    return static_cast<T>(value.to_real());
  } else if constexpr (std::derived_from<T, Object>) {
    return value.to<T>();
  } else {
    return T(value.text());
  }
}

template <class Result, class... Params, size_t... I>
Value wrap(std::function<Result(Params...)> body, std::index_sequence<I...> /*positions*/) {
  return make_variadic([body = std::move(body)](std::span<Value> args) -> Value {
    require_arity(args.size(), sizeof...(Params));
    if constexpr (std::is_void_v<Result>) {
      body(unpack<std::remove_cvref_t<Params>>(args[I])...);
      return {};
    } else {
      return Value(body(unpack<std::remove_cvref_t<Params>>(args[I])...));
    }
  });
}

template <class Result, class... Params>
Value wrap(std::function<Result(Params...)> body) {
  return wrap(std::move(body), std::index_sequence_for<Params...>());
}

}  // namespace detail

/// A function value that checks and converts its arguments. A parameter may be a `Value`, a number, a
/// string, or a reference to a class derived from `Object`.
template <class Body>
Value make_function(Body body) {
  return detail::wrap(std::function(std::move(body)));
}

}  // namespace ferrule::runtime
