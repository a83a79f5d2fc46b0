#include "cli/npy.h"

#include <minizip/unzip.h>
#include <minizip/zip.h>

#include <charconv>
#include <climits>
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

/// Where minizip writes. It goes back to fill in an entry's header, so an entry is held until it is whole.
struct Spool {
  AtomicFile file;
  std::string held;
  uint64_t position = 0;

  void flush() {
    file.write(held);
    held.clear();
  }

  zlib_filefunc64_def callbacks() {
    return {.zopen64_file = [](void* self, const void*, int) { return self; },
            .zwrite_file =
                [](void* self, void*, const void* bytes, uLong size) {
                  auto& [file, held, position] = *static_cast<Spool*>(self);
                  held.replace(position - file.size(), size, static_cast<const char*>(bytes), size);
                  position += size;
                  return size;
                },
            .ztell64_file = [](void* self, void*) -> ZPOS64_T { return static_cast<Spool*>(self)->position; },
            .zseek64_file =
                [](void* self, void*, ZPOS64_T offset, int /*from_start*/) {
                  static_cast<Spool*>(self)->position = offset;
                  return 0L;
                },
            .zclose_file = [](void*, void*) { return 0; },
            .opaque = this};
  }
};

void add_entry(zipFile archive, const std::string& name, const Tensor& array) {
  constexpr int stored = 0, utf8_name = 1 << 11, is_64_bit = 1;
  const zip_fileinfo info{.tmz_date = {.tm_mday = 1, .tm_year = 1980}};
  int status =
      zipOpenNewFileInZip4_64(archive, name.c_str(), &info, nullptr, 0, nullptr, 0, nullptr, stored, 0, 0, 0,
                              0, 0, nullptr, 0, 0, is_utf8(name) ? utf8_name : 0, is_64_bit);
  std::string header = npy_header(array);
  for (std::string_view rest : {std::string_view(header), array.bytes()}) {
    while (status == ZIP_OK && !rest.empty()) {
      std::string_view piece = rest.substr(0, INT_MAX);
      status = zipWriteInFileInZip(archive, piece.data(), piece.size());
      rest.remove_prefix(piece.size());
    }
  }
  if (status != ZIP_OK || zipCloseFileInZip(archive) != ZIP_OK)
    throw Error(ErrorKind::Value, "{} cannot be added to a .npz file", quote(name));
}

/// Nothing if it is damaged. The size that it claims is not trusted.
std::optional<std::string> read_entry(unzFile archive) {
  if (unzOpenCurrentFile(archive) != UNZ_OK) return std::nullopt;
  std::string content, piece(1 << 16, '\0');
  int count = 0;
  while ((count = unzReadCurrentFile(archive, piece.data(), piece.size())) > 0)
    content.append(piece, 0, count);
  return unzCloseCurrentFile(archive) == UNZ_OK && count == 0 ? std::optional(std::move(content))
                                                              : std::nullopt;
}

}  // namespace

NamedArrays read_npz(const std::filesystem::path& path) {
  std::string label = quote(path.native());
  auto close = [](unzFile archive) { unzClose(archive); };
  const InputFile readable(path);  // It says why a file cannot be opened.
  std::unique_ptr<void, decltype(close)> archive(unzOpen64(path.c_str()));
  if (archive == nullptr) throw Error(ErrorKind::Format, "{} is not a .npz archive, or is truncated", label);
  NamedArrays arrays;
  for (int status = unzGoToFirstFile(archive.get()); status != UNZ_END_OF_LIST_OF_FILE;
       status = unzGoToNextFile(archive.get())) {
    std::string name(UINT16_MAX + 1, '\0');
    if (status == UNZ_OK)
      status =
          unzGetCurrentFileInfo64(archive.get(), nullptr, name.data(), name.size(), nullptr, 0, nullptr, 0);
    std::optional<std::string> content = status == UNZ_OK ? read_entry(archive.get()) : std::nullopt;
    if (!content) throw Error(ErrorKind::Format, "{} is damaged", label);
    name.resize(name.find('\0'));
    Tensor array = from_npy(*content, fmt::format("{} in {}", quote(name), label));
    arrays.emplace_back(name.ends_with(".npy") ? name.substr(0, name.size() - 4) : name, std::move(array));
  }
  return arrays;
}

std::string to_npy(const Tensor& array) { return npy_header(array).append(array.bytes()); }

Tensor from_npy(std::string_view file, std::string_view name) {
  auto malformed = [&](std::string_view how) { return Error(ErrorKind::Format, "{} {}", name, how); };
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

void write_npz(const std::filesystem::path& path, const std::vector<std::string>& names,
               const std::vector<Tensor>& arrays) {
  Spool spool{AtomicFile(path)};
  zlib_filefunc64_def callbacks = spool.callbacks();
  auto close = [](zipFile archive) { zipClose(archive, nullptr); };
  std::unique_ptr<void, decltype(close)> archive(zipOpen2_64("", APPEND_STATUS_CREATE, nullptr, &callbacks));
  std::map<std::string, const Tensor*> written;
  for (size_t i = 0; i < arrays.size(); ++i) {
    std::string name = names[i] + ".npy";
    if (name.size() > UINT16_MAX)
      throw Error(ErrorKind::Value, "the name of output {} is too long for a .npz file", i);
    if (name.find('\0') != std::string::npos)
      throw Error(ErrorKind::Value, "the name {} has a zero byte, which a .npz file cannot hold",
                  quote(names[i]));
    if (auto [earlier, is_new] = written.try_emplace(name, &arrays[i]); !is_new) {
      if (to_npy(*earlier->second) == to_npy(arrays[i])) continue;  // One tensor, listed twice.
      throw Error(ErrorKind::Value, "two outputs are called {}, and a .npz file can hold only one",
                  quote(names[i]));
    }
    add_entry(archive.get(), name, arrays[i]);
    spool.flush();
  }
  archive.reset();
  spool.flush();
  spool.file.commit();
}

}  // namespace ferrule::cli
