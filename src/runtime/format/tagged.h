#pragma once

// How the index of a `.frl` file is written, from version 8 on.
//
//   number   zigzag LEB128. An enum is its number, and a bool 0 or 1
//   string   its length and its bytes
//   list     its length and its items
//   struct   how many fields it has, and for each a string that is its name and one that holds its value
//
// A reader skips a field that it does not know, and gives one that is missing its default. So adding a field
// needs no new version. One that an earlier reader must not skip also adds to the file's list of `needs`.

#include <cstdint>
#include <ranges>
#include <string>
#include <string_view>

#include "support/fields.h"

namespace ferrule::runtime::tagged {

void write_number(std::string& out, int64_t number);
void write_string(std::string& out, std::string_view text);

// These return false where the input runs out or makes no sense.
bool read_number(std::string_view& in, int64_t& number);
/// Of things that each take a byte at least.
bool read_count(std::string_view& in, int64_t& count);
bool read_string(std::string_view& in, std::string_view& text);

template <class T>
void write(std::string& out, const T& value) {
  if constexpr (std::is_scalar_v<T>) {
    write_number(out, static_cast<int64_t>(value));
  } else if constexpr (std::is_same_v<T, std::string>) {
    write_string(out, value);
  } else if constexpr (std::ranges::range<T>) {
    write_number(out, std::ssize(value));
    for (const auto& item : value) write(out, item);
  } else {
    int64_t count = 0;
    for_each_field(value, [&](const char*, const auto&) { ++count; });
    write_number(out, count);
    for_each_field(value, [&](const char* name, const auto& field) {
      std::string content;
      write(content, field);
      write_string(out, name);
      write_string(out, content);
    });
  }
}

template <class T>
bool read(std::string_view& in, T& value) {
  int64_t number = 0;
  std::string_view name, content;
  if constexpr (std::is_scalar_v<T>) {
    if (!read_number(in, number)) return false;
    value = static_cast<T>(number);
    return static_cast<int64_t>(value) == number;
  } else if constexpr (std::is_same_v<T, std::string>) {
    if (!read_string(in, content)) return false;
    value = content;
    return true;
  } else if constexpr (std::ranges::range<T>) {
    bool is_whole = read_count(in, number);
    for (value.clear(); is_whole && number > 0; --number) is_whole = read(in, value.emplace_back());
    return is_whole;
  } else {
    bool is_whole = read_count(in, number);
    for (; is_whole && number > 0; --number) {
      is_whole = read_string(in, name) && read_string(in, content);
      for_each_field(value, [&](std::string_view own_name, auto& field) {
        if (is_whole && own_name == name) is_whole = read(content, field) && content.empty();
      });
    }
    return is_whole;
  }
}

}  // namespace ferrule::runtime::tagged
