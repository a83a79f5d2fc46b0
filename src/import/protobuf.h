#pragma once

// The protobuf wire format. Malformed input throws `protozero::exception`.

#include <optional>
#include <protozero/pbf_reader.hpp>
#include <string_view>

#include "support/lists.h"

namespace ferrule::import {

/// Steps through a message. Unlike protozero, which asserts, it refuses a field of the wrong wire type.
class Fields {
 public:
  explicit Fields(std::string_view message) : reader_(message.data(), message.size()) {}

  bool next() { return reader_.next(); }
  uint32_t number() const { return reader_.tag(); }
  void skip() { reader_.skip(); }

  int64_t integer();
  uint32_t fixed32();
  std::string_view bytes();

  /// A repeated field may come packed, or one value at a time.
  void append(Ints& values);
  void append_floats(std::vector<double>& values);
  void append_doubles(std::vector<double>& values);

 private:
  protozero::pbf_reader& as(protozero::pbf_wire_type expected);

  protozero::pbf_reader reader_;
};

/// The fields numbered `number`, which are strings or messages.
std::vector<std::string_view> find_all_bytes(std::string_view message, uint32_t number);
/// The first of them.
std::optional<std::string_view> find_bytes(std::string_view message, uint32_t number);
std::optional<int64_t> find_integer(std::string_view message, uint32_t number);

}  // namespace ferrule::import
