#include "emit/plan_memory.h"

#include <map>
#include <span>

namespace ferrule::emit {

void plan_memory(runtime::Region& region, const Ints& typical_bytes) {
  std::vector<const runtime::Launch*> last_use(region.buffers.size());
  for (const runtime::Launch& launch : region.launches) {
    for (int32_t buffer : launch.buffers) last_use[buffer] = &launch;
  }
  for (const runtime::Result& result : region.results) last_use[result.buffer] = nullptr;

  // Of the buffers that are written while `launch`'s own is alive. The next few tell enough.
  auto largest_companion = [&](const runtime::Launch& launch) {
    constexpr ptrdiff_t horizon = 32;
    const runtime::Launch* last = last_use[launch.buffers.back()];
    int64_t largest = 0;
    for (const auto& later :
         std::span(&launch + 1, last == nullptr ? 0 : std::min(last - &launch, horizon))) {
      if (region.buffers[later.buffers.back()].place == runtime::Place::Arena)
        largest = std::max(largest, typical_bytes[later.buffers.back()]);
    }
    return largest;
  };

  Ints slot_bytes;
  std::vector<bool> has_slot(region.buffers.size());
  std::multimap<int64_t, int32_t>
      free_slots;  // By size. Among equals the latest comes first: it is still cached.
  for (const runtime::Launch& launch : region.launches) {
    int32_t written = launch.buffers.back();
    bool is_new = !has_slot[written];  // An update writes into a buffer that is already there.
    has_slot[written] = true;
    if (runtime::Buffer& buffer = region.buffers[written]; is_new && buffer.place == runtime::Place::Arena) {
      // The smallest slot that fits, unless a far larger buffer will want it. Or else a smaller one grows.
      int64_t bytes = typical_bytes[written];
      auto chosen = free_slots.lower_bound(bytes);
      if (chosen == free_slots.end() || std::min(chosen->first, largest_companion(launch)) / 2 > bytes)
        chosen = chosen == free_slots.begin() ? free_slots.end() : std::prev(chosen);
      if (chosen == free_slots.end()) {
        buffer.index = region.arena_slots++;
        slot_bytes.push_back(0);
      } else {
        buffer.index = free_slots.extract(chosen).mapped();
      }
      slot_bytes[buffer.index] = std::max(slot_bytes[buffer.index], bytes);
    }
    for (int32_t used : launch.buffers) {
      const runtime::Buffer& buffer = region.buffers[used];
      if (buffer.place != runtime::Place::Arena || last_use[used] != &launch) continue;
      last_use[used] = nullptr;
      free_slots.emplace_hint(free_slots.lower_bound(slot_bytes[buffer.index]), slot_bytes[buffer.index],
                              buffer.index);
    }
  }
}

}  // namespace ferrule::emit
