#pragma once

#include <fmt/format.h>

#include <concepts>
#include <optional>
#include <string>
#include <string_view>

namespace ferrule {

/// Joins `show(item)` for each item.
template <class Range, class Show>
std::string join(const Range& items, std::string_view separator, Show show) {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!first) text += separator;
    text += show(item);
    first = false;
  }
  return text;
}

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  return join(items, separator, [](const auto& item) { return fmt::format("{}", item); });
}

/// `[1, 2, 3]`
template <class Range>
std::string bracketed(const Range& items) {
  return "[" + join(items) + "]";
}

/// The text in double quotes. Quotes, control characters and bytes that are not UTF-8 are escaped, so
/// the result is safe on a terminal and reads back exactly.
std::string quote(std::string_view text);

/// The text with control characters and bytes that are not UTF-8 written as `\xNN`.
std::string printable(std::string_view text);

/// Two digits for each byte.
std::string to_hex(std::string_view bytes);
/// Nothing if `digits` is not such a text.
std::optional<std::string> from_hex(std::string_view digits);

bool is_utf8(std::string_view text);

/// `1.5 MiB`
std::string format_bytes(double bytes);

}  // namespace ferrule

/// Whatever has a `to_string` in its own namespace can be formatted.
template <class T>
  requires(!std::convertible_to<T, fmt::string_view> && !std::is_arithmetic_v<T>) &&
          requires(const T& value) {
            { to_string(value) } -> std::same_as<std::string>;
          }
struct fmt::formatter<T> : fmt::formatter<fmt::string_view> {
  auto format(const T& value, format_context& context) const {
    return formatter<string_view>::format(to_string(value), context);
  }
};
