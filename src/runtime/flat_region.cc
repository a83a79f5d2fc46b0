#include "runtime/flat_region.h"

#include "runtime/memory.h"

namespace ferrule::runtime {

static_assert(InArena == static_cast<int>(Place::Arena) && InPrepared == static_cast<int>(Place::Prepared));
static_assert(cache_line_bytes == buffer_alignment);

FlatRegion::FlatRegion(const Region& source) {
  auto list = [this](const std::vector<int32_t>& numbers) {
    items.insert(items.end(), numbers.begin(), numbers.end());
    return ItemList{std::ssize(items) - std::ssize(numbers), std::ssize(numbers)};
  };
  for (const Buffer& buffer : source.buffers)
    buffers.push_back(
        {static_cast<int64_t>(buffer.place), buffer.index, byte_size(buffer.dtype), list(buffer.shape)});
  int64_t most_arguments = 0;
  for (const Launch& launch : source.launches) {
    launches.push_back({launch.kernel, launch.max_tasks, launch.scratch_bytes, launch.is_copy ? 1 : 0,
                        list(launch.buffers), list(launch.sizes)});
    most_arguments = std::max({most_arguments, std::ssize(launch.buffers), std::ssize(launch.sizes)});
  }
  for (const Result& result : source.results) results.push_back({result.buffer, list(result.shape)});
  region = {.registers = std::ssize(source.sizes),
            .arena_slots = source.arena_slots,
            .buffers = std::ssize(buffers),
            .launches = std::ssize(launches),
            .results = std::ssize(results),
            .most_arguments = most_arguments,
            .size_kernels = list(source.size_kernels),
            .guards = list(map(source.guards, [](const Guard& guard) { return guard.holds; }))};
}

}  // namespace ferrule::runtime
