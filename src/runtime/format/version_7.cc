// This file is frozen: it describes files that users have, and depends on none of the runtime's structs.
//
// Version 7 has the same header and sections as later ones. Its index holds the fields below in order, with
// no names: a little-endian number at its own width, and a string or a list as a 64-bit count and the items.

#include "runtime/format/version_7.h"

#include <cstring>
#include <vector>

#include "runtime/format/tagged.h"

namespace ferrule::runtime {
namespace {

struct Field;

struct Layout {
  enum class Kind : uint8_t { Number, String, List, Struct };
  Kind kind;
  size_t bytes = 0;           ///< Of a number. One of 4 or 8 is signed.
  std::vector<Field> fields;  ///< A list has one, for its items.
};

struct Field {
  const char* name;
  Layout layout;
};

Layout list_of(const Layout& item) { return {Layout::Kind::List, 0, {{"", item}}}; }
Layout struct_of(std::vector<Field> fields) { return {Layout::Kind::Struct, 0, std::move(fields)}; }

Layout layout_of_index() {
  const Layout u8{Layout::Kind::Number, 1}, i32{Layout::Kind::Number, 4}, i64{Layout::Kind::Number, 8},
      text{Layout::Kind::String}, i32s = list_of(i32), i64s = list_of(i64), texts = list_of(text);
  // clang-format off
  const Layout size_names = list_of(struct_of({{"name", text}, {"input", text}}));
  const Layout dim = struct_of({{"size", i64}, {"symbol", i32}, {"text", text}});
  const Layout ports = list_of(struct_of({
      {"name", text}, {"type", text}, {"kind", u8}, {"dtype", u8}, {"shape", list_of(dim)}, {"presence", i32},
      {"convention", text}}));
  const Layout signature = struct_of({
      {"inputs", ports}, {"outputs", ports}, {"returns_tuple", u8}, {"symbols", size_names}});

  const Layout guard = struct_of({{"holds", i32}, {"message", text}, {"origin", text}});
  const Layout buffer = struct_of({{"place", u8}, {"index", i32}, {"dtype", u8}, {"shape", i32s}});
  const Layout launch = struct_of({
      {"kernel", i32}, {"buffers", i32s}, {"sizes", i32s}, {"max_tasks", i32}, {"scratch_bytes", i32},
      {"origins", texts}, {"flops", i32}, {"bytes", i32}, {"weight_bytes", i32}});
  const Layout region = struct_of({
      {"symbols", size_names}, {"sizes", i64s}, {"size_kernels", i32s}, {"arena_slots", i32},
      {"guards", list_of(guard)}, {"buffers", list_of(buffer)}, {"launches", list_of(launch)},
      {"results", list_of(struct_of({{"buffer", i32}, {"shape", i32s}}))}});

  const Layout instruction = struct_of({
      {"opcode", u8}, {"index", i32}, {"target", i32},
      {"operands", list_of(struct_of({{"from", i32}, {"moves", u8}}))},
      {"results", i32s}, {"drops", i32s}, {"origin", text}});
  const Layout bytecode = struct_of({
      {"routines", list_of(struct_of({{"params", i32}, {"registers", i32}, {"code", list_of(instruction)}}))},
      {"literals", list_of(struct_of({{"constant", i32}, {"dtype", u8}, {"shape", i64s}}))},
      {"constructors", list_of(struct_of({{"name", text}, {"type", text}, {"arity", i32}}))},
      {"ports", ports}, {"externs", texts}});

  const Layout device_kernel = struct_of({
      {"name", text}, {"code", text}, {"threads", i32}, {"shared_bytes", i64}});
  const Layout program = struct_of({
      {"target", text}, {"architecture", text}, {"features", texts}, {"signature", signature},
      {"kernels", texts}, {"regions", list_of(region)}, {"bytecode", bytecode}, {"device", text},
      {"device_kernels", list_of(device_kernel)}});
  return struct_of({
      {"sections", list_of(struct_of({{"offset", i64}, {"size", i64}, {"checksum", i64}}))},
      {"variants", list_of(struct_of({{"program", program}, {"sections", i64s}}))}});
  // clang-format on
}

bool take_number(std::string_view& in, size_t bytes, int64_t& number) {
  if (in.size() < bytes) return false;
  number = 0;
  std::memcpy(&number, in.data(), bytes);
  if (bytes == 4) number = static_cast<int32_t>(number);
  in.remove_prefix(bytes);
  return true;
}

bool transcribe(std::string_view& in, const Layout& layout, std::string& out) {
  if (layout.kind == Layout::Kind::Struct) {
    tagged::write_number(out, std::ssize(layout.fields));
    for (const Field& field : layout.fields) {
      std::string content;
      if (!transcribe(in, field.layout, content)) return false;
      tagged::write_string(out, field.name);
      tagged::write_string(out, content);
    }
    return true;
  }
  int64_t number = 0;
  if (!take_number(in, layout.kind == Layout::Kind::Number ? layout.bytes : 8, number)) return false;
  tagged::write_number(out, number);
  if (layout.kind == Layout::Kind::Number) return true;
  if (number < 0 || number > std::ssize(in)) return false;
  if (layout.kind == Layout::Kind::String) {
    out += in.substr(0, number);
    in.remove_prefix(number);
    return true;
  }
  while (number > 0 && transcribe(in, layout.fields[0].layout, out)) --number;
  return number == 0;
}

}  // namespace

std::optional<std::string> upgrade_version_7(std::string_view index) {
  std::string upgraded;
  return transcribe(index, layout_of_index(), upgraded) ? std::optional(upgraded) : std::nullopt;
}

}  // namespace ferrule::runtime
