#include "runtime/format/tagged.h"

namespace ferrule::runtime::tagged {

void write_number(std::string& out, int64_t number) {
  uint64_t bits = static_cast<uint64_t>(number) << 1 ^ static_cast<uint64_t>(number >> 63);
  for (; bits >= 0x80; bits >>= 7) out.push_back(static_cast<char>(bits | 0x80));
  out.push_back(static_cast<char>(bits));
}

void write_string(std::string& out, std::string_view text) {
  write_number(out, std::ssize(text));
  out += text;
}

bool read_number(std::string_view& in, int64_t& number) {
  uint64_t bits = 0;
  for (int shift = 0; shift < 64 && !in.empty(); shift += 7) {
    auto byte = static_cast<uint8_t>(in[0]);
    in.remove_prefix(1);
    bits |= uint64_t{byte & 0x7FU} << shift;
    if (byte >= 0x80) continue;
    number = static_cast<int64_t>(bits >> 1 ^ -(bits & 1));
    return true;
  }
  return false;
}

bool read_count(std::string_view& in, int64_t& count) {
  return read_number(in, count) && count >= 0 && count <= std::ssize(in);
}

bool read_string(std::string_view& in, std::string_view& text) {
  int64_t length = 0;
  if (!read_count(in, length)) return false;
  text = in.substr(0, length);
  in.remove_prefix(length);
  return true;
}

}  // namespace ferrule::runtime::tagged
