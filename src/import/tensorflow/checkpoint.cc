#include "import/tensorflow/checkpoint.h"

#include <array>
#include <bit>
#include <cstring>
#include <protozero/varint.hpp>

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

/// The entries of the block that `handle` points to. Each key leaves out what it shares with the one before.
std::vector<std::pair<std::string, std::string_view>> read_block(std::string_view table,
                                                                 std::string_view handle,
                                                                 const std::string& file) {
  take_bytes(table, take_varint(handle));
  std::string_view block = take_bytes(table, take_varint(handle) + 1);
  if (masked_crc(block) != load_number<uint32_t>(take_bytes(table, 4).data()) || block.size() < 5)
    throw damaged(file, "it fails its checksum");
  if (block.back() != 0) throw Error(ErrorKind::Unsupported, "{} is compressed", quote(file));
  uint64_t restarts = load_number<uint32_t>(&block[block.size() - 5]);
  block = take_bytes(block, block.size() - 5 - 4 * restarts);

  std::vector<std::pair<std::string, std::string_view>> entries;
  for (std::string key; !block.empty();) {
    uint64_t shared = take_varint(block), own = take_varint(block), size = take_varint(block);
    key = key.substr(0, shared).append(take_bytes(block, own));
    entries.emplace_back(key, take_bytes(block, size));
  }
  return entries;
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
    for (const auto& [last_key, handle] : read_block(index_.view, handles, file)) {
      for (auto& entry : read_block(index_.view, handle, file)) entries_.insert(std::move(entry));
    }
  } catch (const protozero::exception&) {
    throw damaged(file, "a block lies outside it");
  }
  if (find_integer(entries_[""], 2).value_or(0) != 0)
    throw Error(ErrorKind::Unsupported, "{} was written on a big-endian machine", quote(file));
}

runtime::Tensor Checkpoint::read(std::string_view key) {
  auto found = entries_.find(key);
  if (found == entries_.end())
    throw Error(ErrorKind::Format, "{} has no tensor {}", quote(prefix_ + ".index"), quote(key));
  if (tensors_.contains(found->first)) return tensors_[found->first];
  std::string_view entry = found->second;
  if (find_bytes(entry, 7)) {
    throw Error(ErrorKind::Unsupported, "variable {} is stored in slices, which is not supported", quote(key))
        .hint("freeze the graph, or save it without partitioned variables");
  }
  auto number = [&](uint32_t field) { return find_integer(entry, field).value_or(0); };
  DType dtype = dtype_of(number(1));
  Ints shape = decode_shape(find_bytes(entry, 2).value_or("")).value_or(Ints{-1});
  int64_t shard = number(3), offset = number(4), size = number(5);

  std::string file =
      fmt::format("{}.data-{:05}-of-{:05}", prefix_, shard, find_integer(entries_[""], 1).value_or(1));
  InputFile whole(file);
  refuse_placeholder(whole.read(0, /*most=*/128).view, quote(file));
  Bytes data = whole.read(offset, size);  // Much of a shard may be the optimiser's.
  if (runtime::dense_bytes(dtype, shape) != size || offset < 0 || std::ssize(data.view) != size)
    throw damaged(file, "it is truncated before the end of " + quote(key));
  if (masked_crc(data.view) != stored_crc(entry)) throw damaged(file, quote(key) + " fails its checksum");
  return tensors_[found->first] = runtime::Tensor::view(dtype, shape, data.view, data.owner);
}

}  // namespace ferrule::import::tensorflow
