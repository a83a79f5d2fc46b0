// What an instruction can see and change.

#pragma once

#include <deque>
#include <vector>

#include "effort.h"
#include "kernel.h"
#include "memory.h"

namespace emulator {

enum class Space : uint8_t { Generic, Global, Shared, Local, Param };

/// The generic address at which a state space begins.
constexpr uint64_t window_of(Space space) {
  return space == Space::Shared ? uint64_t{1} << 61 : space == Space::Local ? uint64_t{1} << 62 : 0;
}

struct Address {
  Space space;
  Register base;
  uint64_t offset;
};

/// What the warps of a block have in common.
struct Block {
  const GlobalMemory& global;
  std::vector<std::byte> parameters, shared;
  RaceDetector races;
  std::optional<Effort> effort;  ///< Of the whole launch, if it is profiled.
};

/// One thread's `cp.async` instructions that it has not yet waited for, oldest first.
struct AsyncCopies {
  struct Copy {
    uint64_t group, shared_address, count;
    std::array<std::byte, 16> data;
  };
  std::vector<Copy> pending;
  uint64_t open_group = 0;
};

/// Where each lane's access falls on the host.
using Places = std::array<std::byte*, warp_size>;

struct Warp {
  Values& operator[](Register name) { return registers[name.index]; }

  void write(Register name, const Values& values, Lanes lanes) {
    Values& to = (*this)[name];
    if (lanes == all_lanes) {
      to = values;
    } else {
      for_each_lane(lanes, [&](int lane) { to[lane] = values[lane]; });
    }
  }

  Lanes lanes_where(const Predicate& predicate) {
    const Values& values = (*this)[predicate.value];
    uint64_t lanes = 0;
    for (uint64_t lane = 0; lane < warp_size; ++lane) lanes |= (values[lane] & 1) << lane;
    return static_cast<Lanes>(predicate.is_negated ? ~lanes : lanes);
  }

  /// Checks an access of `count` bytes in each lane: its alignment, its bounds, and that it is no race.
  Places locate(const Address& address, uint64_t count, Access access, Lanes lanes);

  Block& block;
  int number;
  /// The last warp of a block may not be full.
  Lanes threads;
  std::vector<Values> registers;
  /// One lane's after another's.
  std::vector<std::byte> local;
  std::array<AsyncCopies, warp_size> copies;
  /// The shared addresses that each group of `wgmma` instructions is still reading. The last group is open.
  std::deque<std::vector<uint64_t>> products{1};
};

}  // namespace emulator
