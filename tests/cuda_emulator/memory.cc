#include "memory.h"

#include <algorithm>
#include <cstring>

namespace emulator {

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

void RaceDetector::report(uint64_t address, bool was_written) {
  fail(Status::LaunchFailed, "a race: another thread {} shared memory at {}, with no barrier since",
       was_written ? "wrote" : "read", address);
}

}  // namespace emulator
