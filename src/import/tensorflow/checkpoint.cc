#include "import/tensorflow/checkpoint.h"

#include <snappy.h>

#include <array>
#include <bit>
#include <cstring>
#include <protozero/varint.hpp>
#include <sstream>

#include "import/protobuf.h"
#include "support/placeholder.h"

namespace ferrule::import::tensorflow {
namespace {

constexpr std::string_view table_magic = "\x57\xfb\x80\x8b\x24\x75\x47\xdb";
constexpr size_t footer_size = 48;

template <class T>
T load_number(const char* bytes) {
  T value = 0;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

/// CRC-32C, eight bytes at a time, and then scrambled as the format stores it.
uint32_t masked_crc(std::string_view bytes) {
  // tables[k][b] is the remainder of byte b followed by k zero bytes.
  static const auto tables = [] {
    std::array<std::array<uint32_t, 256>, 8> all{};
    for (uint32_t byte = 0; byte < 256; ++byte) {
      uint32_t crc = byte;
      for (auto& table : all) {
        for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc & 1) * 0x82F63B78;
        table[byte] = crc;
      }
    }
    return all;
  }();
  uint32_t crc = ~0U;
  for (; bytes.size() >= 8; bytes.remove_prefix(8)) {
    uint64_t word = load_number<uint64_t>(bytes.data()) ^ std::exchange(crc, 0);
#pragma GCC unroll 8
    for (size_t k = 0; k < 8; ++k) crc ^= tables[7 - k][word >> 8 * k & 255];
  }
  for (char byte : bytes) crc = (crc >> 8) ^ tables[0][(crc ^ static_cast<uint8_t>(byte)) & 255];
  return std::rotr(~crc, 15) + 0xA282EAD8;
}

uint64_t take_varint(std::string_view& bytes) {
  const char* next = bytes.data();
  uint64_t value = protozero::decode_varint(&next, next + bytes.size());
  bytes.remove_prefix(next - bytes.data());
  return value;
}

std::string_view take_bytes(std::string_view& bytes, uint64_t count) {
  if (count > bytes.size()) throw protozero::end_of_buffer_exception();
  return std::exchange(bytes, bytes.substr(count)).substr(0, count);
}

Error damaged(const std::string& file, std::string_view how) {
  return {ErrorKind::Format, "{} is damaged: {}", quote(file), how};
}

std::string uncompressed(std::string_view block, const std::string& file) {
  enum : char { Plain, Snappy };
  std::string_view stored = block.substr(0, block.size() - 1);
  if (block.back() == Plain) return std::string(stored);
  if (block.back() != Snappy)
    throw Error(ErrorKind::Unsupported, "{} is compressed, and not by Snappy", quote(file));
  std::string plain;
  if (snappy::IsValidCompressedBuffer(stored.data(), stored.size()) &&
      snappy::Uncompress(stored.data(), stored.size(), &plain))
    return plain;
  throw damaged(file, "a block cannot be uncompressed");
}

/// A box within a tensor.
struct Box {
  Ints starts, sizes;  ///< A size of -1 is the whole axis.

  /// With every size known. Throws unless it lies within `shape`.
  Box within(const Ints& shape) const {
    Box box = *this;
    bool fits = starts.size() == shape.size();
    for (size_t i = 0; fits && i < shape.size(); ++i) {
      if (sizes[i] == -1) box.sizes[i] = shape[i];
      fits = starts[i] >= 0 && box.sizes[i] >= 0 && box.sizes[i] <= shape[i] - starts[i];
    }
    if (!fits)
      throw Error(ErrorKind::Format, "a slice does not lie within its variable of shape {}",
                  bracketed(shape));
    return box;
  }

  /// Calls `visit` with where each row of the box is in `whole` and in `part`, and its bytes.
  template <class Visit>
  void for_each_row(const runtime::Tensor& whole, const runtime::Tensor& part, const Visit& visit) const {
    int64_t width = sizes.empty() ? 1 : sizes.back();
    for (int64_t first = 0, count = part.count(); first < count; first += width) {
      int64_t offset = 0, rest = first, stride = 1;
      for (size_t axis = sizes.size(); axis-- > 0; rest /= sizes[axis], stride *= whole.shape[axis])
        offset += (starts[axis] + rest % sizes[axis]) * stride;
      visit(whole.element(offset), part.element(first), width * byte_size(part.dtype));
    }
  }
};

/// A slice's own entry has a key in TensorFlow's ordered code.
std::string key_of_slice(std::string_view name, const Box& box) {
  std::string key(1, '\0');
  for (char c : name)
    key += c == '\0' ? std::string("\0\xFF", 2) : c == '\xFF' ? std::string("\xFF\0", 2) : std::string(1, c);
  key += std::string("\0\1\1", 3) + static_cast<char>(box.starts.size());
  for (size_t axis = 0; axis < box.starts.size(); ++axis) {
    for (int64_t number : {box.starts[axis], box.sizes[axis]}) {
      // A number of n bytes starts with n ones.
      int bytes = number < 0 ? 1 : std::min(static_cast<int>(std::bit_width<uint64_t>(number)) / 7 + 1, 8);
      uint64_t code = number < 0 ? 0x7F : number | ((uint64_t{1} << bytes) - 1) << 7 * bytes;
      while (bytes-- > 0) key += static_cast<char>(code >> 8 * bytes);
    }
  }
  return key;
}

Box parse_part(std::string_view part) {
  Box box;
  std::istringstream ranges{std::string(part.substr(part.rfind(' ') + 1))};
  for (std::string range; std::getline(ranges, range, ':');) {
    int64_t start = 0, size = -1;
    char comma = 0;
    if (range != "-" && !(std::istringstream(range) >> start >> comma >> size)) start = -1;
    box.starts.push_back(start);
    box.sizes.push_back(size);
  }
  return box;
}

uint32_t stored_crc(std::string_view entry) {
  for (Fields f(entry); f.next(); f.skip()) {
    if (f.number() == 6) return f.fixed32();
  }
  return 0;
}

}  // namespace

bool is_checkpoint_index(std::string_view content) {
  return content.size() >= footer_size && content.ends_with(table_magic);
}

Checkpoint::Checkpoint(const std::filesystem::path& prefix)
    : prefix_(prefix), index_(read_weights_file(prefix_ + ".index")) {
  std::string file = prefix_ + ".index";
  if (!is_checkpoint_index(index_.view)) throw damaged(file, "it does not end like a checkpoint's index");
  try {
    std::string_view handles = index_.view.substr(index_.view.size() - footer_size);
    take_varint(handles);  // The first handle is that of an unused block.
    take_varint(handles);
    for (const auto& [last_key, handle] : read_block(handles)) {
      for (auto& entry : read_block(handle)) entries_.insert(std::move(entry));
    }
  } catch (const protozero::exception&) {
    throw damaged(file, "a block lies outside it");
  }
  if (find_integer(entries_[""], 2).value_or(0) != 0)
    throw Error(ErrorKind::Unsupported, "{} was written on a big-endian machine", quote(file));
}

/// Each key leaves out what it shares with the one before.
Checkpoint::Entries Checkpoint::read_block(std::string_view handle) const {
  std::string file = prefix_ + ".index";
  std::string_view table = index_.view;
  take_bytes(table, take_varint(handle));
  std::string_view stored = take_bytes(table, take_varint(handle) + 1);
  if (masked_crc(stored) != load_number<uint32_t>(take_bytes(table, 4).data()) || stored.empty())
    throw damaged(file, "it fails its checksum");
  std::string plain = uncompressed(stored, file);
  if (plain.size() < 4) throw damaged(file, "a block is too short");
  uint64_t restarts = load_number<uint32_t>(&plain[plain.size() - 4]);
  std::string_view block = plain;
  block = take_bytes(block, block.size() - 4 - 4 * restarts);

  Entries entries;
  for (std::string key; !block.empty();) {
    uint64_t shared = take_varint(block), own = take_varint(block), size = take_varint(block);
    key = key.substr(0, shared).append(take_bytes(block, own));
    entries.emplace_back(key, take_bytes(block, size));
  }
  return entries;
}

const std::string& Checkpoint::entry_for(const std::string& key, std::string_view name) const {
  if (auto found = entries_.find(key); found != entries_.end()) return found->second;
  throw Error(ErrorKind::Format, "{} has no tensor {}", quote(prefix_ + ".index"), quote(name));
}

runtime::Tensor Checkpoint::read(std::string_view key, std::string_view part) {
  runtime::Tensor whole = read_whole(std::string(key));
  if (part.empty()) return whole;
  Box box = parse_part(part).within(whole.shape);
  runtime::Tensor result = runtime::Tensor::empty(whole.dtype, box.sizes);
  box.for_each_row(whole, result, [](void* from, void* to, size_t bytes) { std::memcpy(to, from, bytes); });
  return result;
}

runtime::Tensor Checkpoint::read_whole(const std::string& key) {
  if (tensors_.contains(key)) return tensors_[key];
  std::string_view entry = entry_for(key, key);
  return tensors_[key] = find_bytes(entry, 7) ? join_slices(key, entry) : read_data(entry, key);
}

runtime::Tensor Checkpoint::join_slices(const std::string& key, std::string_view entry) const {
  Ints shape = decode_shape(find_bytes(entry, 2).value_or("")).value_or(Ints{-1});
  DType dtype = dtype_of(find_integer(entry, 1).value_or(0));
  auto misfit = [&] {
    return damaged(prefix_ + ".index", fmt::format("the slices of {} do not make it up", quote(key)));
  };
  std::vector<std::pair<Box, runtime::Tensor>> slices;
  int64_t bytes = 0;
  for (std::string_view slice : find_all_bytes(entry, 7)) {
    Box box;
    for (std::string_view extent : find_all_bytes(slice, 1)) {
      box.starts.push_back(find_integer(extent, 1).value_or(0));
      box.sizes.push_back(find_integer(extent, 2).value_or(-1));
    }
    const auto& [place, part] =
        slices.emplace_back(box.within(shape), read_data(entry_for(key_of_slice(key, box), key), key));
    if (part.dtype != dtype || part.shape != place.sizes) throw misfit();
    bytes += part.byte_count();
  }
  if (runtime::dense_bytes(dtype, shape) != bytes) throw misfit();
  runtime::Tensor whole = runtime::Tensor::empty(dtype, shape);
  std::memset(whole.data, 0, bytes);
  for (const auto& [box, part] : slices)
    box.for_each_row(whole, part, [](void* to, void* from, size_t size) { std::memcpy(to, from, size); });
  return whole;
}

runtime::Tensor Checkpoint::read_data(std::string_view entry, std::string_view name) const {
  auto number = [&](uint32_t field) { return find_integer(entry, field).value_or(0); };
  DType dtype = dtype_of(number(1));
  Ints shape = decode_shape(find_bytes(entry, 2).value_or("")).value_or(Ints{-1});
  int64_t shard = number(3), offset = number(4), size = number(5);

  std::string file =
      fmt::format("{}.data-{:05}-of-{:05}", prefix_, shard, find_integer(entry_for("", ""), 1).value_or(1));
  InputFile whole(file);
  refuse_placeholder(whole.read(0, /*most=*/128).view, quote(file));
  Bytes data = whole.read(offset, size);  // Much of a shard may be the optimiser's.
  if (runtime::dense_bytes(dtype, shape) != size || offset < 0 || std::ssize(data.view) != size)
    throw damaged(file, "it is truncated before the end of " + quote(name));
  if (masked_crc(data.view) != stored_crc(entry)) throw damaged(file, quote(name) + " fails its checksum");
  return runtime::Tensor::view(dtype, shape, data.view, data.owner);
}

}  // namespace ferrule::import::tensorflow
