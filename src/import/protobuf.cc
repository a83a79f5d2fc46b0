#include "import/protobuf.h"

namespace ferrule::import {

using protozero::pbf_wire_type;

protozero::pbf_reader& Fields::as(pbf_wire_type expected) {
  if (reader_.wire_type() != expected) throw protozero::unknown_pbf_wire_type_exception();
  return reader_;
}

int64_t Fields::integer() { return as(pbf_wire_type::varint).get_int64(); }

uint32_t Fields::fixed32() { return as(pbf_wire_type::fixed32).get_fixed32(); }

std::string_view Fields::bytes() {
  protozero::data_view view = as(pbf_wire_type::length_delimited).get_view();
  return {view.data(), view.size()};
}

void Fields::append(Ints& values) {
  if (reader_.wire_type() != pbf_wire_type::length_delimited) return values.push_back(integer());
  for (int64_t value : reader_.get_packed_int64()) values.push_back(value);
}

void Fields::append_floats(std::vector<double>& values) {
  if (reader_.wire_type() != pbf_wire_type::length_delimited)
    return values.push_back(as(pbf_wire_type::fixed32).get_float());
  for (float value : reader_.get_packed_float()) values.push_back(value);
}

void Fields::append_doubles(std::vector<double>& values) {
  if (reader_.wire_type() != pbf_wire_type::length_delimited)
    return values.push_back(as(pbf_wire_type::fixed64).get_double());
  for (double value : reader_.get_packed_double()) values.push_back(value);
}

std::vector<std::string_view> find_all_bytes(std::string_view message, uint32_t number) {
  std::vector<std::string_view> found;
  for (Fields f(message); f.next();) f.number() == number ? found.push_back(f.bytes()) : f.skip();
  return found;
}

std::optional<std::string_view> find_bytes(std::string_view message, uint32_t number) {
  for (Fields f(message); f.next(); f.skip()) {
    if (f.number() == number) return f.bytes();
  }
  return std::nullopt;
}

std::optional<int64_t> find_integer(std::string_view message, uint32_t number) {
  for (Fields f(message); f.next(); f.skip()) {
    if (f.number() == number) return f.integer();
  }
  return std::nullopt;
}

}  // namespace ferrule::import
