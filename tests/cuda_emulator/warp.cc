#include "warp.h"

namespace emulator {
namespace {

Space space_at(uint64_t generic) {
  for (Space space : {Space::Shared, Space::Local}) {
    if (generic >> 32 == window_of(space) >> 32) return space;
  }
  return Space::Global;
}

std::byte* within(std::span<std::byte> memory, const char* name, uint64_t address, uint64_t count) {
  if (!Region{0, memory}.holds(address, count)) {
    fail(Status::IllegalAddress, "{} bytes at {} are outside the {} of {} memory", count,
         static_cast<int64_t>(address), memory.size(), name);
  }
  return &memory[address];
}

}  // namespace

Places Warp::locate(const Address& address, uint64_t count, Access access, Lanes lanes) {
  const Values& bases = (*this)[address.base];
  uint64_t width = low_bits(address.base.bits == 32 ? 32 : 64);
  Places places;

  // Each space has a loop of its own, because this is where a kernel spends most of its time.
  auto place_each = [&](uint64_t window, auto place) {
    for_each_lane(lanes, [&, count, offset = address.offset - window](int lane) {
      uint64_t at = (bases[lane] + offset) & width;
      if ((at & (count - 1)) != 0)
        fail(Status::MisalignedAddress, "{:#x} is not aligned to {} bytes", at, count);
      places[lane] = place(at, lane);
    });
  };
  bool is_generic = address.space == Space::Generic;
  Space space = is_generic ? space_at(bases[std::countr_zero(lanes)] + address.offset) : address.space;
  uint64_t window = is_generic ? window_of(space) : 0;

  if (space == Space::Global) {
    Region region;
    place_each(window, [&](uint64_t at, int) {
      if (!region.holds(at, count)) region = block.global.find(at, count);
      return region.at(at);
    });
  } else if (space == Space::Shared) {
    place_each(window, [&, shared = std::span(block.shared), warp = number](uint64_t at, int lane) {
      std::byte* place = within(shared, "shared", at, count);
      block.races.note(access, at, count, warp, lane);
      return place;
    });
  } else if (space == Space::Local) {
    size_t each = local.size() / warp_size;
    place_each(window, [&](uint64_t at, int lane) {
      return within(std::span(local).subspan(lane * each, each), "local", at, count);
    });
  } else {
    place_each(window, [&](uint64_t at, int) { return within(block.parameters, "param", at, count); });
  }
  return places;
}

}  // namespace emulator
