#pragma once

// A struct lists its fields once:
//
//   static void fields(auto&& f) { f("extent", &For::extent); f("var", &For::var, binds); }
//
// Serialisation, equality, hashing and traversal all walk that list.

#include <optional>
#include <type_traits>

namespace ferrule {

/// Tags a field that introduces variables.
struct Binds {};
inline constexpr Binds binds;

/// Tags a field that is there for people, which equality and hashing ignore.
struct Label {};
inline constexpr Label label;

/// Calls `visit(name, value, tags...)` for each field of `object`.
template <class T, class Visit>
void for_each_field(T& object, Visit&& visit) {
  std::remove_const_t<T>::fields(
      [&](const char* name, auto member, auto... tags) { visit(name, object.*member, tags...); });
}

template <class T>
concept has_fields = requires { &T::template fields<void (&)(const char*, ...)>; };

template <class T>
inline constexpr bool is_optional = false;
template <class T>
inline constexpr bool is_optional<std::optional<T>> = true;

}  // namespace ferrule
