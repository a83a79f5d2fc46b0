#include "effort.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>

namespace emulator {
namespace {

constexpr uint64_t sector_bytes = 32, banks = 32, bank_bytes = 4;

/// The different units of memory in which the lanes' addresses lie.
std::span<const uint64_t> units_of(const Values& addresses, Lanes lanes, uint64_t unit, Values& room) {
  auto* end = room.begin();
  for_each_lane(lanes, [&](int lane) { *end++ = addresses[lane] / unit; });
  std::sort(room.begin(), end);
  return {room.begin(), std::unique(room.begin(), end)};
}

}  // namespace

void Effort::add_global(const Values& addresses, uint64_t count, Lanes lanes) {
  Values room;
  wanted += units_of(addresses, lanes, count, room).size() * count;
  moved += units_of(addresses, lanes, sector_bytes, room).size() * sector_bytes;
}

/// A pass reads one word of each bank. Wide accesses take turns, by half or quarter warps.
void Effort::add_shared(const Values& addresses, uint64_t count, Lanes lanes) {
  uint64_t unit = std::max(count, bank_bytes), abreast = banks * bank_bytes / unit;
  for (uint64_t first = 0; first < warp_size; first += abreast) {
    auto turn = static_cast<Lanes>(lanes & low_bits(static_cast<int>(abreast)) << first);
    if (turn == 0) continue;
    Values room, in_bank{};
    for (uint64_t place : units_of(addresses, turn, unit, room)) ++in_bank[place % abreast];
    passes += std::ranges::max(in_bank);
    conflicts += std::ranges::max(in_bank) - 1;
  }
}

std::string Effort::text() const {
  return fmt::format("instructions={} longest={} wanted={} moved={} passes={} conflicts={}", instructions,
                     longest, wanted, moved, passes, conflicts);
}

}  // namespace emulator
