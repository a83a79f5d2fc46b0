// Global and shared memory, and what is checked about their use.

#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "fault.h"
#include "lanes.h"

namespace emulator {

/// What unwritten memory and registers hold: a NaN in every float type, and far out of range as an index or
/// an address. Reading it is no fault, since a kernel may load what it never uses. Using it spoils the
/// result.
constexpr uint64_t poison_bits = 0x7FFF7FFF7FFF7FFF;
void poison(std::span<std::byte> memory);

enum class Access : uint8_t { Read, Write };

/// Bytes of the host that stand at an address in some state space.
struct Region {
  uint64_t start = 0;
  std::span<std::byte> bytes;

  bool holds(uint64_t address, uint64_t count) const {
    return address - start < bytes.size() && count <= bytes.size() - (address - start);
  }
  std::byte* at(uint64_t address) const { return bytes.data() + (address - start); }
};

class GlobalMemory {
 public:
  /// Pinned memory has the same address on both sides. The host cannot use an address of the device's own.
  enum class Kind : uint8_t { Device, Pinned };

  uint64_t allocate(uint64_t bytes, Kind kind);
  void free(uint64_t address, Kind kind);

  /// The allocation that holds all these bytes. It is a fault if none does.
  Region find(uint64_t address, uint64_t count) const;

 private:
  struct Allocation {
    std::unique_ptr<std::byte[]> storage;
    std::span<std::byte> bytes;
    Kind kind;
  };

  std::map<uint64_t, Allocation> allocations_;
  uint64_t allocated_ = 0, next_address_ = uint64_t{1} << 56;
};

/// Finds two threads that use a byte of shared memory with no barrier between them, if either writes it.
///
/// A thread has a signature of 16 bits, half for its warp and half for its lane. All have the same number of
/// ones, so none is a subset of another, and an OR of signatures has a bit outside mine just when it includes
/// another thread's. Each byte keeps that OR for its readers and for its writers.
class RaceDetector {
 public:
  /// Starts afresh with this much memory. With none, it looks for no races.
  void watch(uint64_t bytes) { words_.assign((bytes + 3) / 4, {}); }

  /// `count` is a power of two up to 16, to which the addresses are aligned.
  void note(Access access, const Values& addresses, uint64_t count, int warp, Lanes lanes);
  void block_barrier();
  void warp_barrier(int warp);

 private:
  /// Of four bytes, each with 16 bits.
  struct Word {
    uint64_t readers = 0, writers = 0;
  };

  template <int Count>
  void note(Access access, const Values& addresses, int warp, Lanes lanes);

  std::vector<Word> words_;
};

}  // namespace emulator
