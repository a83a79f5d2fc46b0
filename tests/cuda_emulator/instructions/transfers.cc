// Instructions that move data among registers and memory.

#include <algorithm>
#include <cstring>

#include "decoder.h"

namespace emulator {
namespace {

Space take_space(Decoder& d) {
  constexpr Space spaces[] = {Space::Global, Space::Shared, Space::Local, Space::Param};
  std::optional<int> which = d.take_any({"global", "shared", "local", "param"});
  return which ? spaces[*which] : Space::Generic;
}

size_t take_vector_length(Decoder& d) {
  size_t length = d.take("v4") ? 4 : d.take("v2") ? 2 : 1;
  if (length * d.type.bits > 128) d.refuse_type();
  return length;
}

void ignore_cache_hints(Decoder& d) {
  d.take_any({"ca", "cg", "cs"});
  d.take_any({"L1::no_allocate", "L1::evict_first", "L1::evict_last"});
  d.take_any({"L2::64B", "L2::128B", "L2::256B"});
}

/// A list of registers on either side stands for the parts of one value, lowest first.
void move_registers(Decoder& d) {
  size_t unpacked = d.length_of_operand(0), packed = d.length_of_operand(1);
  int parts = static_cast<int>(std::max({unpacked, packed, size_t{1}})), bits = d.type.bits / parts;
  if (parts == 1) {
    Register to = d.destination(bits), from = d.source(bits);
    return d.then([=](Warp& warp, Lanes lanes) { warp.write(to, warp[from], lanes); });
  }
  if (d.type.kind != 'b' || bits < 8 || (parts != 2 && parts != 4)) d.refuse_type();
  if (unpacked > 1) {
    std::vector<Register> pieces = d.destinations(parts, bits);
    Register whole = d.source(d.type.bits);
    for (int i = 0; i < parts; ++i)
      d.compute<uint64_t>([=](uint64_t x) { return x >> (i * bits); }, pieces[i], whole);
    return;
  }
  Register whole = d.destination(d.type.bits);
  d.then([=, pieces = d.sources(parts, bits)](Warp& warp, Lanes lanes) {
    Values joined{};
    for (int i = 0; i < parts; ++i) {
      for (int lane = 0; lane < warp_size; ++lane)
        joined[lane] |= (warp[pieces[i]][lane] & low_bits(bits)) << (i * bits);
    }
    warp.write(whole, joined, lanes);
  });
}

void convert_address(Decoder& d) {
  bool from_generic = d.take("to");
  Space space = take_space(d);
  if (space == Space::Generic || space == Space::Param)
    fail(Status::InvalidPtx, "the state space is missing or unknown");
  d.by_width<uint64_t>(
      [=, window = window_of(space)]<class T>(T a) { return from_generic ? a - window : a + window; });
}

void load(Decoder& d) {
  Space space = take_space(d);
  if (space == Space::Global) d.take("nc");
  ignore_cache_hints(d);
  std::vector<Register> results = d.destinations(take_vector_length(d), d.type.bits, Fit::OrWider);
  auto load_as = [&, address = d.address(space)]<class T>(T) {
    d.then([results, address](Warp& warp, Lanes lanes) {
      Places places = warp.locate(address, results.size() * sizeof(T), Access::Read, lanes);
      for (size_t i = 0; i < results.size(); ++i) {
        Values& values = warp[results[i]];
        for_each_lane(lanes, [&](int lane) {
          T value;
          std::memcpy(&value, places[lane] + i * sizeof(T), sizeof(T));
          values[lane] = to_bits(value);
        });
      }
    });
  };
  if (d.type.kind == 's') return d.with_type<int8_t, int16_t, int32_t, int64_t>(load_as);
  d.with_type<uint8_t, uint16_t, uint32_t, uint64_t>(load_as);
}

void store(Decoder& d) {
  Space space = take_space(d);
  if (space == Space::Param) fail(Status::InvalidPtx, "a kernel's parameters cannot be written");
  ignore_cache_hints(d);
  Address address = d.address(space);
  std::vector<Register> operands = d.sources(take_vector_length(d), d.type.bits, Fit::OrWider);
  d.with_type<uint8_t, uint16_t, uint32_t, uint64_t>([&]<class T>(T) {
    d.then([operands, address](Warp& warp, Lanes lanes) {
      Places places = warp.locate(address, operands.size() * sizeof(T), Access::Write, lanes);
      for (size_t i = 0; i < operands.size(); ++i) {
        const Values& values = warp[operands[i]];
        for_each_lane(lanes, [&](int lane) {
          T value = from_bits<T>(values[lane]);
          std::memcpy(places[lane] + i * sizeof(T), &value, sizeof(T));
        });
      }
    });
  });
}

/// The destination holds poison until the thread waits for the copy. Bytes beyond the source's size become
/// zeros.
void start_copy(Decoder& d) {
  uint64_t least = d.require_any({"ca", "cg"}) == 0 ? 4 : 16;
  d.require("shared");
  d.require("global");
  ignore_cache_hints(d);
  Address to = d.address(Space::Shared), from = d.address(Space::Global);
  Register size = d.source(32), source_size = d.length_of_operand(0) > 0 ? d.source(32) : size;
  d.then([=](Warp& warp, Lanes lanes) {
    uint64_t count = warp[size][0];
    if (size.is_writable || count < least || count > 16 || !std::has_single_bit(count))
      fail(Status::InvalidPtx, "it cannot copy {} bytes", count);
    Places places = warp.locate(to, count, Access::Write, lanes);
    Values sources{};
    Lanes reading = 0;
    for_each_lane(lanes, [&](int lane) {
      AsyncCopies& copies = warp.copies[lane];
      AsyncCopies::Copy copy{copies.open_group,
                             static_cast<uint64_t>(places[lane] - warp.block.shared.data()), count};
      uint64_t source = warp[from.base][lane] + from.offset,
               given = from_bits<uint32_t>(warp[source_size][lane]);
      if (given > count)
        fail(Status::LaunchFailed, "the source has {} bytes, and the copy only {}", given, count);
      if (source % count != 0)
        fail(Status::MisalignedAddress, "{:#x} is not aligned to {} bytes", source, count);
      if (given > 0) std::memcpy(copy.data.data(), warp.block.global.find(source, given).at(source), given);
      copies.pending.push_back(copy);
      poison({places[lane], count});
      sources[lane] = source;
      if (given > 0) reading |= Lanes{1} << lane;
    });
    if (warp.block.effort) warp.block.effort->add_global(sources, count, reading);
  });
}

void commit_copies(Warp& warp, Lanes lanes) {
  for_each_lane(lanes, [&](int lane) { ++warp.copies[lane].open_group; });
}

/// Completes a thread's copies, except those of its newest groups. Other threads still need a barrier to see
/// them.
void await_copies(Warp& warp, int lane, uint64_t groups_left) {
  AsyncCopies& copies = warp.copies[lane];
  Values addresses;
  auto copy = copies.pending.begin();
  for (; copy != copies.pending.end() && copy->group + groups_left < copies.open_group; ++copy) {
    addresses[lane] = copy->shared_address;
    warp.block.races.note(Access::Write, addresses, copy->count, warp.number, Lanes{1} << lane);
    std::memcpy(&warp.block.shared[copy->shared_address], copy->data.data(), copy->count);
  }
  copies.pending.erase(copies.pending.begin(), copy);
}

void copy_async(Decoder& d) {
  d.require("async");
  if (d.take("commit_group")) {
    d.then(commit_copies);
  } else if (d.take("wait_group")) {
    d.then([left = d.source(32)](Warp& warp, Lanes lanes) {
      for_each_lane(lanes, [&](int lane) { await_copies(warp, lane, warp[left][lane]); });
    });
  } else if (d.take("wait_all")) {
    d.then(commit_copies);
    d.then([](Warp& warp, Lanes lanes) {
      for_each_lane(lanes, [&](int lane) { await_copies(warp, lane, 0); });
    });
  } else {
    start_copy(d);
  }
}

void prefetch(Decoder& d) {
  d.require_any({"L1", "L2", "L2::evict_last", "L2::evict_normal"});
  d.address(take_space(d));
}

constexpr Opcode transfer_table[] = {
    {"mov", "busfp", move_registers},
    {"cvta", "u", convert_address},
    {"ld", "busf", load},
    {"st", "busf", store},
    {"cp", "", copy_async},
    {"prefetch", "", prefetch},
};

}  // namespace

Opcodes transfer_opcodes() { return transfer_table; }

}  // namespace emulator
