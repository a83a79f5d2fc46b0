#include "cli/npy.h"

#include <zlib.h>

#include <charconv>
#include <map>

#include "support/error.h"
#include "support/file.h"

namespace ferrule::cli {
namespace {

using runtime::Tensor;

constexpr std::string_view npy_magic = "\x93NUMPY";

/// numpy's code for a dtype, less the byte order: `f4`.
std::string type_code(DType dtype) {
  char kind = dtype == DType::Bool   ? 'b'
              : dtype == DType::BF16 ? 'V'
              : is_float(dtype)      ? 'f'
              : is_signed(dtype)     ? 'i'
                                     : 'u';
  return fmt::format("{}{}", kind, byte_size(dtype));
}

/// What follows `key` in the header, which is a Python dict.
std::string_view header_value(std::string_view header, std::string_view key) {
  size_t at = header.find(key);
  at = at == std::string_view::npos ? at : header.find_first_not_of("'\": ", at + key.size());
  return at == std::string_view::npos ? "" : header.substr(at);
}

std::optional<Ints> parse_shape(std::string_view text) {
  if (!text.starts_with('(')) return std::nullopt;
  Ints shape;
  for (text.remove_prefix(1); !text.starts_with(')');) {
    auto [end, problem] = std::from_chars(text.begin(), text.end(), shape.emplace_back());
    if (problem != std::errc()) return std::nullopt;
    text.remove_prefix(std::min(text.find_first_not_of("L, ", end - text.begin()), text.size()));
  }
  return shape;
}

/// The low `size` bytes of `value`, least significant first.
std::string little(uint64_t value, size_t size) { return {reinterpret_cast<const char*>(&value), size}; }

std::string npy_header(const Tensor& array) {
  std::string text =
      fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}), }}", type_code(array.dtype),
                  join(array.shape, "", [](int64_t size) { return fmt::format("{}, ", size); }));
  text.resize(round_up(std::ssize(text) + 11, 64) - 11, ' ');
  return std::string(npy_magic) + little(1, 2) + little(text.size() + 1, 2) + text + "\n";
}

}  // namespace

std::string to_npy(const Tensor& array) { return npy_header(array).append(array.bytes()); }

Tensor from_npy(std::string_view file, std::string_view name) {
  auto malformed = [&](std::string_view how) { return Error(ErrorKind::Format, "{} {}", name, how); };
  if (file.starts_with("PK")) throw malformed("is a .npz archive").hint("give each input as a .npy file");
  if (!file.starts_with(npy_magic) || file.size() < 12) throw malformed("is not a .npy file");
  bool is_short = file[6] == 1;
  size_t start = is_short ? 10 : 12, length = read_integer(is_short ? DType::U16 : DType::U32, &file[8]);
  if (file.size() < start + length) throw malformed("is truncated inside its header");
  std::string_view header = file.substr(start, length), data = file.substr(start + length);

  std::string_view code = header_value(header, "descr");
  if (code.starts_with('[')) throw malformed("holds a structured array").hint("save one of its fields");
  code = code.substr(0, code.find_first_of("'\""));
  std::optional<Ints> shape = parse_shape(header_value(header, "shape"));
  if (code.empty() || !shape) throw malformed("has a damaged header");
  auto dtype = DType::Bool;
  while (type_code(dtype) != code.substr(1)) {
    if (dtype == DType::F64)
      throw malformed(fmt::format("has dtype {}, which is not supported", quote(code)));
    dtype = static_cast<DType>(static_cast<int>(dtype) + 1);
  }
  std::optional<int64_t> size = runtime::dense_bytes(dtype, *shape);
  if (!size) throw malformed(fmt::format("has the impossible shape {}", bracketed(*shape)));
  if (std::ssize(data) < *size)
    throw malformed(fmt::format("is truncated: {} bytes do not fill {}{}", data.size(), numpy_name(dtype),
                                bracketed(*shape)));
  if (std::ssize(data) > *size) {
    throw malformed(fmt::format("holds more than its {}{}", numpy_name(dtype), bracketed(*shape)))
        .hint("it has several arrays, or its line ends were converted as if it were text");
  }

  bool is_fortran = header_value(header, "fortran_order").starts_with("True");
  Ints strides(shape->size());
  for (int64_t i = 0, stride = byte_size(dtype); i < std::ssize(strides); ++i) {
    int64_t axis = is_fortran ? i : std::ssize(strides) - 1 - i;
    strides[axis] = std::exchange(stride, stride * (*shape)[axis]);
  }
  Tensor array = Tensor::gather(dtype, *shape, data.data(), strides);
  for (int64_t i = 0, count = code[0] == '>' ? array.count() : 0; i < count; ++i) {
    std::reverse(static_cast<char*>(array.element(i)), static_cast<char*>(array.element(i + 1)));
  }
  return array;
}

/// A zip archive without compression. It always uses the 64-bit records, so size needs no second case.
void write_npz(const std::filesystem::path& path, const std::vector<std::string>& names,
               const std::vector<Tensor>& arrays) {
  constexpr uint64_t see_zip64 = UINT64_MAX, version = 45, utf8_names = 1 << 11, first_of_1980 = 0x21 << 16;
  AtomicFile file(path);
  std::string directory;
  std::map<std::string, const Tensor*> written;
  for (size_t i = 0; i < arrays.size(); ++i) {
    std::string name = names[i] + ".npy", header = npy_header(arrays[i]);
    if (name.size() > UINT16_MAX)
      throw Error(ErrorKind::Value, "the name of output {} is too long for a .npz file", i);
    if (auto [earlier, is_new] = written.try_emplace(name, &arrays[i]); !is_new) {
      if (to_npy(*earlier->second) == to_npy(arrays[i])) continue;  // One tensor, listed twice.
      throw Error(ErrorKind::Value, "two outputs are called {}, and a .npz file can hold only one",
                  quote(names[i]));
    }
    uint64_t checksum = 0, size = header.size() + arrays[i].byte_count();
    for (std::string_view part : {std::string_view(header), arrays[i].bytes()}) {
      if (!part.empty())
        checksum = crc32_z(checksum, reinterpret_cast<const Bytef*>(part.data()), part.size());
    }
    std::string common = little(version, 2) + little(is_utf8(name) ? utf8_names : 0, 2) + little(0, 2) +
                         little(first_of_1980, 4) + little(checksum, 4) + little(see_zip64, 8) +
                         little(name.size(), 2);
    std::string sizes = little(size, 8) + little(size, 8);
    directory += fmt::format("PK\x01\x02{}{}{}{}{}{}{}{}{}", little(version, 2), common, little(28, 2),
                             std::string(10, '\0'), little(see_zip64, 4), name, little(1 | 24 << 16, 4),
                             sizes, little(file.size(), 8));
    file.write(fmt::format("PK\x03\x04{}{}{}{}{}{}", common, little(20, 2), name, little(1 | 16 << 16, 4),
                           sizes, header));
    file.write(arrays[i].bytes());
  }
  uint64_t start = file.size(), end = start + directory.size();
  file.write(directory);
  file.write("PK\x06\x06" + little(44, 8) + little(version, 2) + little(version, 2) + little(0, 8) +
             little(written.size(), 8) + little(written.size(), 8) + little(directory.size(), 8) +
             little(start, 8));
  file.write("PK\x06\x07" + little(0, 4) + little(end, 8) + little(1, 4));
  file.write("PK\x05\x06" + little(0, 4) + little(see_zip64, 4) + little(see_zip64, 8) + little(0, 2));
  file.commit();
}

}  // namespace ferrule::cli
