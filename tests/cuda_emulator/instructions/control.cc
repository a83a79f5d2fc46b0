// Branches, barriers and shuffles.

#include "decoder.h"

namespace emulator {
namespace {

/// The parser fills in the target, which may not have been defined yet.
void branch(Decoder& d) {
  d.take("uni");
  d.instruction.flow = Flow::Branch;
}

void barrier(Decoder& d) {
  d.require("sync");
  bool is_of_warp = d.take("warp");
  Register operand = d.source(32);
  d.instruction.flow = is_of_warp ? Flow::Collective : Flow::Barrier;
  // A block's threads must all wait at one instruction, so the barrier's number tells nothing more.
  if (!is_of_warp) return;
  d.instruction.members = operand;
  d.then([](Warp& warp, Lanes) { warp.block.races.warp_barrier(warp.number); });
}

enum class Shuffle : uint8_t { Up, Down, Butterfly, Index };

/// The lane to read, unless it is out of range. `bounds` packs the last lane and the mask of a segment.
std::optional<int> shuffle_source(Shuffle mode, int lane, uint64_t operand, uint64_t bounds) {
  int b = static_cast<int>(operand % warp_size), segment = static_cast<int>((bounds >> 8) % warp_size);
  int first = lane & segment, bound = first | (static_cast<int>(bounds % warp_size) & ~segment);
  if (mode == Shuffle::Up) return lane - b >= bound ? std::optional(lane - b) : std::nullopt;
  int source = mode == Shuffle::Down        ? lane + b
               : mode == Shuffle::Butterfly ? lane ^ b
                                            : first | (b & ~segment);
  return source <= bound ? std::optional(source) : std::nullopt;
}

void shuffle(Decoder& d) {
  if (d.type.bits != 32) d.refuse_type();
  d.require("sync");
  auto mode = static_cast<Shuffle>(d.require_any({"up", "down", "bfly", "idx"}));
  std::pair<Register, Register> results = d.destination_and_predicate(32);
  Register value = d.source(32), operand = d.source(32), bounds = d.source(32);
  d.instruction.flow = Flow::Collective;
  d.instruction.members = d.source(32);
  d.then([=](Warp& warp, Lanes lanes) {
    Values given = warp[value];
    for_each_lane(lanes, [&](int lane) {
      std::optional<int> source = shuffle_source(mode, lane, warp[operand][lane], warp[bounds][lane]);
      warp[results.first][lane] =
          has(lanes, source.value_or(lane)) ? given[source.value_or(lane)] : poison_bits;
      warp[results.second][lane] = to_bits(source.has_value());
    });
  });
}

constexpr Opcode control_table[] = {
    {"bra", "", branch},
    {"ret", "", [](Decoder& d) { d.instruction.flow = Flow::Exit; }},
    {"exit", "", [](Decoder& d) { d.instruction.flow = Flow::Exit; }},
    {"trap", "",
     [](Decoder& d) { d.then([](Warp&, Lanes) { fail(Status::LaunchFailed, "it was reached"); }); }},
    {"bar", "", barrier},
    {"shfl", "b", shuffle},
};

}  // namespace

Opcodes control_opcodes() { return control_table; }

}  // namespace emulator
