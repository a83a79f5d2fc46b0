#include "memory.h"

#include <algorithm>
#include <cstring>

namespace emulator {
namespace {

/// Half a signature, for each warp or each lane.
constexpr std::array<uint8_t, warp_size> codes = [] {
  std::array<uint8_t, warp_size> found{};
  for (unsigned code = 0, count = 0; count < warp_size; ++code) {
    if (std::popcount(code) == 3) found[count++] = code;
  }
  return found;
}();

}  // namespace

void poison(std::span<std::byte> memory) {
  size_t whole = memory.size() / sizeof poison_bits * sizeof poison_bits;
  for (size_t i = 0; i < whole; i += sizeof poison_bits)
    std::memcpy(&memory[i], &poison_bits, sizeof poison_bits);
  if (whole < memory.size()) std::memcpy(&memory[whole], &poison_bits, memory.size() - whole);
}

uint64_t GlobalMemory::allocate(uint64_t bytes, Kind kind) {
  // Far less than a real device has, because the host must hold it all.
  constexpr uint64_t capacity = uint64_t{8} << 30, alignment = 256;
  if (bytes == 0) fail(Status::InvalidValue, "an allocation cannot be empty");
  size_t room = bytes + alignment;
  std::unique_ptr<std::byte[]> storage(bytes <= capacity - allocated_ ? new (std::nothrow) std::byte[room]
                                                                      : nullptr);
  if (!storage) fail(Status::OutOfMemory, "out of memory");
  void* aligned = storage.get();
  std::span memory(static_cast<std::byte*>(std::align(alignment, bytes, aligned, room)), bytes);
  poison(memory);

  // Addresses are far apart and never reused, so a stray or stale one lands in no other allocation. They have
  // no more alignment than CUDA promises.
  next_address_ += 2 * capacity;
  uint64_t address = kind == Kind::Pinned ? reinterpret_cast<uint64_t>(aligned) : next_address_ + alignment;
  allocations_[address] = {std::move(storage), memory, kind};
  allocated_ += bytes;
  return address;
}

void GlobalMemory::free(uint64_t address, Kind kind) {
  auto found = allocations_.find(address);
  if (found == allocations_.end() || found->second.kind != kind)
    fail(Status::InvalidValue, "{:#x} is not an allocation of the kind that this call frees", address);
  allocated_ -= found->second.bytes.size();
  allocations_.erase(found);
}

Region GlobalMemory::find(uint64_t address, uint64_t count) const {
  auto after = allocations_.upper_bound(address);
  if (after == allocations_.begin()) fail(Status::IllegalAddress, "{:#x} is in no allocation", address);
  const auto& [start, allocation] = *std::prev(after);
  Region region{start, allocation.bytes};
  if (!region.holds(address, count)) {
    fail(Status::IllegalAddress, "{} bytes at offset {} are outside an allocation of {}", count,
         address - start, allocation.bytes.size());
  }
  return region;
}

template <int Count>
void RaceDetector::note(Access access, const Values& addresses, int warp, Lanes lanes) {
  constexpr uint64_t in_each_byte = 0x0001000100010001;
  Word* words = words_.data();
  uint64_t warp_code = uint64_t{codes[warp]} << 8;
  for_each_lane(lanes, [&](int lane) {
    uint64_t address = addresses[lane], readers = 0, writers = 0;
    uint64_t bytes = low_bits(16 * std::min(Count, 4)) << (Count < 4 ? address % 4 * 16 : 0);
    uint64_t mine = (warp_code | codes[lane]) * in_each_byte & bytes, others = bytes & ~mine;
    for (int i = 0; i < (Count + 3) / 4; ++i) {
      Word& word = words[address / 4 + i];
      writers |= word.writers;
      if (access == Access::Read) {
        word.readers |= mine;
      } else {
        readers |= word.readers;
        word.writers |= mine;
      }
    }
    if (((readers | writers) & others) == 0) return;
    fail(Status::LaunchFailed, "a race: another thread {} shared memory at {}, with no barrier since",
         (writers & others) != 0 ? "wrote" : "read", address);
  });
}

void RaceDetector::note(Access access, const Values& addresses, uint64_t count, int warp, Lanes lanes) {
  if (words_.empty()) return;
  switch (count) {
    case 1: return note<1>(access, addresses, warp, lanes);
    case 2: return note<2>(access, addresses, warp, lanes);
    case 4: return note<4>(access, addresses, warp, lanes);
    case 8: return note<8>(access, addresses, warp, lanes);
    default: return note<16>(access, addresses, warp, lanes);
  }
}

void RaceDetector::block_barrier() { std::fill(words_.begin(), words_.end(), Word()); }

/// What this warp alone has used now belongs to all its lanes.
void RaceDetector::warp_barrier(int warp) {
  auto forget_lanes = [code = codes[warp]](uint64_t& users) {
    auto bytes = std::bit_cast<std::array<uint16_t, 4>>(users);
    for (uint16_t& byte : bytes) byte = byte >> 8 == code ? byte & 0xFF00 : byte;
    users = std::bit_cast<uint64_t>(bytes);
  };
  for (Word& word : words_) {
    if ((word.readers | word.writers) == 0) continue;
    forget_lanes(word.readers);
    forget_lanes(word.writers);
  }
}

}  // namespace emulator
