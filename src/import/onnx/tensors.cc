#include "import/onnx/tensors.h"

#include <array>
#include <charconv>

namespace ferrule::import::onnx {
namespace {

int64_t external_number(const TensorProto& tensor, std::string_view key, int64_t absent) {
  auto entry = tensor.external_data.find(key);
  if (entry == tensor.external_data.end()) return absent;
  int64_t value = -1;
  if (std::from_chars(entry->second.begin(), entry->second.end(), value).ptr != entry->second.end() ||
      value < 0) {
    throw Error(ErrorKind::Format, "the {} of its external data is {}", key, quote(entry->second));
  }
  return value;
}

}  // namespace

DType dtype_of(int64_t element_type) {
  constexpr std::array<std::string_view, 25> names = {
      "undefined",      "float32",  "uint8",        "int8",           "uint16",
      "int16",          "int32",    "int64",        "string",         "bool",
      "float16",        "float64",  "uint32",       "uint64",         "complex64",
      "complex128",     "bfloat16", "float8e4m3fn", "float8e4m3fnuz", "float8e5m2",
      "float8e5m2fnuz", "uint4",    "int4",         "float4e2m1",     "float8e8m0"};
  std::string name = element_type >= 0 && element_type < std::ssize(names)
                         ? std::string(names[element_type])
                         : fmt::format("number {}", element_type);
  if (std::optional<DType> dtype = parse_dtype(name)) return *dtype;
  throw Error(ErrorKind::Unsupported, "element type {} is not supported", name);
}

Bytes TensorReader::external_bytes(const TensorProto& tensor, int64_t size) {
  auto entry = tensor.external_data.find("location");
  if (entry == tensor.external_data.end())
    throw Error(ErrorKind::Format, "its external data has no location");
  std::string name = quote(entry->second);
  if (source_.path.empty()) {
    throw Error(ErrorKind::Value,
                "its data is in the file {}, and a model in memory has no folder to look in", name)
        .hint("compile the model's path instead");
  }
  // The test is on the text, not on where links lead: model hubs keep a folder as links into a store.
  std::filesystem::path location = std::filesystem::path(entry->second).lexically_normal();
  if (location.empty() || location.is_absolute() || *location.begin() == ".." ||
      entry->second.find('\0') != std::string_view::npos) {
    throw Error(ErrorKind::Format, "its data is said to be in {}, which is outside the model's folder", name);
  }
  if (!files_.contains(location)) files_[location] = read_file(source_.path.parent_path() / location);
  const Bytes& file = files_[location];
  int64_t offset = external_number(tensor, "offset", 0), length = external_number(tensor, "length", size);
  if (offset > std::ssize(file.view) || length > std::ssize(file.view) - offset) {
    throw Error(ErrorKind::Format, "{} is truncated: it has {} bytes, but {} are needed from byte {} on",
                name, file.view.size(), length, offset);
  }
  return {file.view.substr(offset, length), file.owner};
}

runtime::Tensor TensorReader::read(const TensorProto& tensor) {
  DType dtype = dtype_of(tensor.element_type);
  std::optional<int64_t> size = runtime::dense_bytes(dtype, tensor.dims);
  if (!size) throw Error(ErrorKind::Format, "its shape {} is impossible", bracketed(tensor.dims));
  auto wrong_size = [&](size_t given, int64_t needed, const char* unit) {
    return Error(ErrorKind::Format, "its type {}{} needs {} {}, but it has {}", dtype, bracketed(tensor.dims),
                 needed, unit, given);
  };

  if (tensor.is_external || tensor.raw_data) {
    Bytes data =
        tensor.is_external ? external_bytes(tensor, *size) : Bytes{*tensor.raw_data, source_.content.owner};
    if (std::ssize(data.view) != *size) throw wrong_size(data.view.size(), *size, "bytes");
    return runtime::Tensor::view(dtype, tensor.dims, data.view, data.owner);
  }
  bool as_floats = is_float(dtype) && !is_half(dtype);
  int64_t count = *size / byte_size(dtype),
          given = as_floats ? std::ssize(tensor.floats) : std::ssize(tensor.integers);
  if (given != count) throw wrong_size(given, count, "values");
  runtime::Tensor value = runtime::Tensor::empty(dtype, tensor.dims);
  for (int64_t i = 0; i < count; ++i) {
    as_floats ? write_float(dtype, tensor.floats[i], value.element(i))
              : write_integer(dtype, tensor.integers[i], value.element(i));
  }
  return value;
}

}  // namespace ferrule::import::onnx
