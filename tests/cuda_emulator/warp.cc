#include "warp.h"

#include <algorithm>

namespace emulator {
namespace {

Space space_at(uint64_t generic) {
  for (Space space : {Space::Shared, Space::Local}) {
    if (generic >> 32 == window_of(space) >> 32) return space;
  }
  return Space::Global;
}

void check_alignment(const Values& addresses, uint64_t count) {
  uint64_t any = 0;
  for (uint64_t address : addresses) any |= address;
  if ((any & (count - 1)) == 0) return;
  for (uint64_t address : addresses) {
    if (address % count != 0)
      fail(Status::MisalignedAddress, "{:#x} is not aligned to {} bytes", address, count);
  }
}

/// Says whether the region holds every lane's bytes, without which the places mean nothing.
bool place_in(Region region, const Values& addresses, uint64_t count, Places& places) {
  uint64_t last = region.bytes.size() - count, signs = last;
  for (uint64_t address : addresses) signs |= (address - region.start) | (last - (address - region.start));
  if (static_cast<int64_t>(signs) < 0) return false;
  for (int lane = 0; lane < warp_size; ++lane) places[lane] = region.at(addresses[lane]);
  return true;
}

}  // namespace

// Kernels spend most of their time here, so each check is a loop over all lanes that can be vectorised.
Places Warp::locate(const Address& address, uint64_t count, Access access, Lanes lanes) {
  const Values& bases = (*this)[address.base];
  int first = std::countr_zero(lanes);
  bool is_generic = address.space == Space::Generic;
  Space space = is_generic ? space_at(bases[first] + address.offset) : address.space;
  uint64_t offset = address.offset - (is_generic ? window_of(space) : 0);
  uint64_t width = low_bits(address.base.bits == 32 ? 32 : 64);
  Values addresses;
  for (int lane = 0; lane < warp_size; ++lane) addresses[lane] = (bases[lane] + offset) & width;
  for_each_lane(~lanes, [&](int idle) { addresses[idle] = addresses[first]; });
  check_alignment(addresses, count);

  Places places;
  auto place_within = [&](std::span<std::byte> memory, const char* name) {
    Region region{0, memory};
    if (place_in(region, addresses, count, places)) return;
    uint64_t stray = *std::ranges::max_element(addresses);
    fail(Status::IllegalAddress, "{} bytes at {} are outside the {} of {} memory", count,
         static_cast<int64_t>(stray), memory.size(), name);
  };
  if (space == Space::Shared) {
    place_within(block.shared, "shared");
    block.races.note(access, addresses, count, number, lanes);
  } else if (space == Space::Local) {
    size_t each = local.size() / warp_size;
    place_within(std::span(local).first(each), "local");
    for (int lane = 0; lane < warp_size; ++lane) places[lane] += lane * each;
  } else if (space == Space::Param) {
    place_within(block.parameters, "param");
  } else if (!place_in(block.global.find(addresses[first], count), addresses, count, places)) {
    for_each_lane(lanes, [&](int lane) {
      places[lane] = block.global.find(addresses[lane], count).at(addresses[lane]);
    });
  }
  if (block.effort && space == Space::Shared) block.effort->add_shared(addresses, count, lanes);
  if (block.effort && space == Space::Global) block.effort->add_global(addresses, count, lanes);
  return places;
}

}  // namespace emulator
