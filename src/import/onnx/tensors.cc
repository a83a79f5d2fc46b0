#include "import/onnx/tensors.h"

#include <charconv>

#include "support/placeholder.h"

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

int64_t bytes_for(DType dtype, const Ints& shape) {
  if (std::optional<int64_t> size = runtime::dense_bytes(dtype, shape)) return *size;
  throw Error(ErrorKind::Format, "its shape {} is impossible", bracketed(shape));
}

/// Gives each element a byte. They were packed from the lowest bit up.
runtime::Tensor unpack_elements(std::string_view packed, int64_t bits, const Ints& shape) {
  runtime::Tensor result = runtime::Tensor::empty(DType::U8, shape);
  auto byte = [&](size_t i) { return i < packed.size() ? static_cast<uint8_t>(packed[i]) : 0; };
  for (int64_t i = 0, count = result.count(); i < count; ++i) {
    int window = byte(i * bits / 8) | byte(i * bits / 8 + 1) << 8;
    static_cast<uint8_t*>(result.data)[i] = window >> (i * bits % 8) & ((1 << bits) - 1);
  }
  return result;
}

}  // namespace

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
  if (!files_.contains(location)) files_[location] = read_weights_file(source_.path.parent_path() / location);
  const Bytes& file = files_[location];
  int64_t offset = external_number(tensor, "offset", 0), length = external_number(tensor, "length", size);
  if (offset > std::ssize(file.view) || length > std::ssize(file.view) - offset) {
    throw Error(ErrorKind::Format, "{} is truncated: it has {} bytes, but {} are needed from byte {} on",
                name, file.view.size(), length, offset);
  }
  return {file.view.substr(offset, length), file.owner};
}

const ExternalData& TensorReader::read_all_files(const ModelProto& model) {
  std::vector<GraphProto> pending = {decode_graph(model.graph.value())};
  std::vector<TensorProto> tensors;
  auto search = [&](const std::vector<AttributeProto>& attributes) {
    for (const AttributeProto& attribute : attributes) {
      if (attribute.type == AttributeProto::Tensor) tensors.push_back(decode_tensor(attribute.bytes));
      if (attribute.type == AttributeProto::Graph) pending.push_back(decode_graph(attribute.bytes));
    }
  };
  for (const FunctionProto& function : model.functions) {
    pending.push_back(function.body);
    search(function.defaults);
  }
  while (!pending.empty()) {
    GraphProto graph = std::move(pending.back());
    pending.pop_back();
    tensors = concat(std::move(tensors), graph.initializers);
    for (const NodeProto& node : graph.nodes) search(node.attributes);
  }
  for (const TensorProto& tensor : tensors) {
    if (tensor.is_external) external_bytes(tensor, 0);
  }
  return files_;
}

Item TensorReader::read(const TensorProto& tensor) {
  ElementType type = ElementType::numbered(tensor.element_type);
  auto held = [&](runtime::Tensor array) {
    return type.hold({builder_, ir::make_constant(std::move(array))});
  };
  if (type == ElementType::strings()) {
    Ints numbers = map(tensor.strings, [&](std::string_view word) { return vocabulary_.number_of(word); });
    return held(read_array({.integers = numbers}, DType::I64, tensor.dims));
  }
  // Elements of 6 bits are packed only in raw data.
  if (type.bits() >= 8 || (type.bits() == 6 && !tensor.raw_data && !tensor.is_external))
    return held(read_array(tensor, type.storage(), tensor.dims));
  int64_t count = bytes_for(DType::U8, tensor.dims);
  int64_t packed = count / 8 * type.bits() + ceil_div(count % 8 * type.bits(), 8);
  return held(unpack_elements(read_array(tensor, DType::U8, {packed}).bytes(), type.bits(), tensor.dims));
}

runtime::Tensor TensorReader::read_array(const TensorProto& tensor, DType dtype, const Ints& shape) {
  int64_t size = bytes_for(dtype, shape);
  auto wrong_size = [&](size_t given, int64_t needed, const char* unit) {
    return Error(ErrorKind::Format, "its type {}{} needs {} {}, but it has {}", dtype, bracketed(shape),
                 needed, unit, given);
  };

  if (tensor.is_external || tensor.raw_data) {
    Bytes data =
        tensor.is_external ? external_bytes(tensor, size) : Bytes{*tensor.raw_data, source_.content.owner};
    if (std::ssize(data.view) != size) throw wrong_size(data.view.size(), size, "bytes");
    return runtime::Tensor::view(dtype, shape, data.view, data.owner);
  }
  bool as_floats = is_float(dtype) && !is_half(dtype);
  int64_t count = size / byte_size(dtype),
          given = as_floats ? std::ssize(tensor.floats) : std::ssize(tensor.integers);
  if (given != count) throw wrong_size(given, count, "values");
  runtime::Tensor value = runtime::Tensor::empty(dtype, shape);
  for (int64_t i = 0; i < count; ++i) {
    as_floats ? write_float(dtype, tensor.floats[i], value.element(i))
              : write_integer(dtype, tensor.integers[i], value.element(i));
  }
  return value;
}

}  // namespace ferrule::import::onnx
