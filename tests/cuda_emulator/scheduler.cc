#include "scheduler.h"

#include <algorithm>

#include "settings.h"
#include "warp.h"

namespace emulator {
namespace {

/// A program counter beyond every instruction.
constexpr uint32_t nowhere = UINT32_MAX;

/// Lanes that are at the same instruction.
struct Path {
  uint32_t pc;
  Lanes lanes;
};

/// At most one path for each instruction, with the lowest last.
class Paths {
 public:
  bool empty() const { return paths_.empty(); }
  uint32_t lowest_pc() const { return empty() ? nowhere : paths_.back().pc; }

  void add(Path path) {
    if (path.lanes == 0) return;
    path.lanes |= take_at(path.pc);
    paths_.insert(std::ranges::lower_bound(paths_, path.pc, std::greater(), &Path::pc), path);
  }

  Path take_lowest() {
    Path path = paths_.back();
    paths_.pop_back();
    return path;
  }

  Lanes take_at(uint32_t pc) {
    auto found = std::ranges::find(paths_, pc, &Path::pc);
    if (found == paths_.end()) return 0;
    Lanes lanes = found->lanes;
    paths_.erase(found);
    return lanes;
  }

 private:
  std::vector<Path> paths_;
};

std::array<uint32_t, 3> coordinates(uint64_t number, const Extents& extents) {
  return {static_cast<uint32_t>(number % extents[0]), static_cast<uint32_t>(number / extents[0] % extents[1]),
          static_cast<uint32_t>(number / extents[0] / extents[1])};
}

/// Lanes that part at a branch take turns, lowest program counter first. Those that are behind then catch up,
/// and the paths join again where they meet.
class WarpScheduler {
 public:
  WarpScheduler(const Launch& launch, Block& block, int number)
      : launch_(launch), kernel_(*launch.kernel), warp_{block, number} {
    uint64_t first = static_cast<uint64_t>(number) * warp_size;
    warp_.threads = low_bits(static_cast<int>(std::min<uint64_t>(warp_size, launch.block.count() - first)));
    warp_.local.resize(kernel_.local_bytes * warp_size);
    Values unwritten;
    unwritten.fill(poison_bits);
    warp_.registers.assign(kernel_.registers, unwritten);
    for (auto [index, value] : kernel_.constants) warp_.registers[index].fill(value);
    fill_vector(BlockSize, launch.block);
    fill_vector(GridSize, launch.grid);
    for (int lane = 0; lane < warp_size; ++lane) {
      warp_.registers[LaneNumber][lane] = lane;
      auto thread = coordinates(first + lane, launch.block);
      for (int axis = 0; axis < 3; ++axis) warp_.registers[ThreadIndex + axis][lane] = thread[axis];
    }
  }

  void start(uint64_t block) {
    block_ = block;
    instructions_ = 0;
    fill_vector(BlockIndex, coordinates(block, launch_.grid));
    poison(warp_.local);
    for (AsyncCopies& copies : warp_.copies) copies.pending.clear();
    ready_.add({0, warp_.threads});
  }

  /// Runs until each lane has left or has come to a barrier, which must be the one that other warps came to.
  /// The next call goes on from there.
  void run_to(uint32_t& barrier) {
    Path path{};
    try {
      while (!ready_.empty()) follow(path = ready_.take_lowest());
      if (!at_collectives_.empty()) {
        path = at_collectives_.take_lowest();
        fail(Status::LaunchFailed, "lanes {:#010x} never come to it", absent_from(path));
      }
      while (!at_barriers_.empty()) {
        path = at_barriers_.take_lowest();
        if (barrier != nowhere && barrier != path.pc)
          fail(Status::LaunchFailed, "other threads wait at another barrier");
        barrier = path.pc;
        ready_.add({path.pc + 1, path.lanes});
      }
    } catch (const Fault& fault) {
      fail(fault.status, "kernel {}, block {}, warp {}, at `{}`: {}", kernel_.name, block_, warp_.number,
           kernel_.listing[path.pc], fault.message);
    }
  }

  /// How many it has run in this block.
  uint64_t instructions() const { return instructions_; }

 private:
  /// Advances a path until it ends, splits, must wait or is no longer the lowest.
  void follow(Path& path) {
    const Instruction* code = kernel_.code.data();
    for (uint32_t next_lowest = ready_.lowest_pc(); path.pc < next_lowest;) {
      const Instruction& instruction = code[path.pc];
      ++instructions_;
      Lanes active = instruction.guard ? path.lanes & warp_.lanes_where(*instruction.guard) : path.lanes;
      if (active == 0) {
        ++path.pc;
      } else if (instruction.flow == Flow::Next) {
        instruction.action(warp_, active);
        ++path.pc;
      } else if (instruction.flow == Flow::Branch && active == path.lanes) {
        path.pc = instruction.target;
      } else {
        ready_.add({path.pc + 1, path.lanes & ~active});
        return divert({path.pc, active});
      }
    }
    ready_.add(path);
  }

  void divert(Path path) {
    const Instruction& instruction = kernel_.code[path.pc];
    switch (instruction.flow) {
      case Flow::Branch: return ready_.add({instruction.target, path.lanes});
      case Flow::Barrier: return at_barriers_.add(path);
      case Flow::Collective:
        path.lanes |= at_collectives_.take_at(path.pc);
        if (absent_from(path) != 0) return at_collectives_.add(path);
        instruction.action(warp_, path.lanes);
        return ready_.add({path.pc + 1, path.lanes});
      case Flow::Next:
      case Flow::Exit: return;
    }
  }

  /// The lanes for which a collective still waits.
  Lanes absent_from(Path path) {
    const std::optional<Register>& members = kernel_.code[path.pc].members;
    if (!members) return ~path.lanes;
    Lanes named = 0;
    for_each_lane(path.lanes, [&](int lane) {
      auto mask = from_bits<Lanes>(warp_[*members][lane]);
      if (!has(mask, lane))
        fail(Status::LaunchFailed, "lane {} is not in its own mask, {:#010x}", lane, mask);
      named |= mask;
    });
    return named & warp_.threads & ~path.lanes;
  }

  void fill_vector(FixedRegister first, const std::array<uint32_t, 3>& values) {
    for (int axis = 0; axis < 3; ++axis) warp_.registers[first + axis].fill(values[axis]);
  }

  const Launch& launch_;
  const Kernel& kernel_;
  Warp warp_;
  uint64_t block_ = 0, instructions_ = 0;
  Paths ready_, at_collectives_, at_barriers_;
};

}  // namespace

void run(const Launch& launch, const GlobalMemory& global) {
  uint64_t shared_bytes = launch.kernel->static_shared_bytes + launch.dynamic_shared_bytes;
  Block block{global, launch.parameters, std::vector<std::byte>(shared_bytes)};
  if (is_profiled()) block.effort.emplace();
  std::vector<WarpScheduler> warps;
  for (uint64_t first = 0; first < launch.block.count(); first += warp_size)
    warps.emplace_back(launch, block, static_cast<int>(warps.size()));

  for (uint64_t number = 0; number < launch.grid.count(); ++number) {
    poison(block.shared);
    // Looking for races takes a third of a matmul's time, and blocks differ mostly at the edges of the grid.
    constexpr uint64_t watched_at_each_end = 4;
    bool is_watched = std::min(number, launch.grid.count() - 1 - number) < watched_at_each_end;
    block.races.watch(is_watched ? shared_bytes : 0);
    for (WarpScheduler& warp : warps) warp.start(number);
    uint32_t barrier = nowhere;
    do {
      barrier = nowhere;
      block.races.block_barrier();
      for (WarpScheduler& warp : warps) warp.run_to(barrier);
    } while (barrier != nowhere);
    if (!block.effort) continue;
    for (const WarpScheduler& warp : warps) {
      block.effort->instructions += warp.instructions();
      block.effort->longest = std::max(block.effort->longest, warp.instructions());
    }
  }
  if (!block.effort) return;
  add_to_profile(fmt::format("{} blocks={} threads={} {}", launch.kernel->name, launch.grid.count(),
                             launch.block.count(), block.effort->text()));
}

}  // namespace emulator
