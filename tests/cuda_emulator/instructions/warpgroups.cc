// Hopper's products from shared memory. Each warp of a group of four has 16 of the 64 rows.

#include <cmath>
#include <cstring>

#include "decoder.h"
#include "float_formats.h"

namespace emulator {
namespace {

constexpr int depth = 16, rows_of_warp = 16, most_columns = 256;

/// A factor in shared memory, in rows of 128 bytes whose pieces of 16 are swizzled.
class SharedFactor {
 public:
  SharedFactor(uint64_t descriptor, bool is_turned)
      : start_(field(descriptor, 0)),
        band_stride_(field(descriptor, 16)),
        eights_stride_(field(descriptor, 32)),
        is_turned_(is_turned) {
    if (descriptor >> 46 != 1 << 16)
      fail(Status::LaunchFailed, "the descriptor {:#x} does not just ask for a swizzle of 128 bytes",
           descriptor);
  }

  /// Fills `elements[k][line - first]`, and adds the addresses that it reads to `pieces`.
  void read(Warp& warp, int first, int lines, float (*widen)(uint16_t), float (*elements)[most_columns],
            std::vector<uint64_t>& pieces) const {
    for (int line = 0; line < lines; line += is_turned_ ? 8 : 1) {
      for (int k = 0; k < depth; k += is_turned_ ? 1 : 8) {
        uint64_t address = pieces.emplace_back(address_of(first + line, k));
        if (address + 16 > warp.block.shared.size())
          fail(Status::LaunchFailed, "{} is outside the block's shared memory", address);
        uint16_t piece[8];
        std::memcpy(piece, &warp.block.shared[address], sizeof piece);
        for (int i = 0; i < 8; ++i)
          (is_turned_ ? elements[k][line + i] : elements[k + i][line]) = widen(piece[i]);
      }
    }
  }

 private:
  static uint64_t field(uint64_t descriptor, int lowest) { return (descriptor >> lowest & 0x3FFF) << 4; }

  uint64_t address_of(uint64_t line, uint64_t k) const {
    auto [row, column] = is_turned_ ? std::pair(k, line) : std::pair(line, k);
    uint64_t plain =
        start_ + column / 64 * band_stride_ + row / 8 * eights_stride_ + row % 8 * 128 + column % 64 * 2;
    return plain ^ (plain >> 7 & 7) << 4;
  }

  uint64_t start_, band_stride_, eights_stride_;
  bool is_turned_;
};

void note_reads(Warp& warp, const std::vector<uint64_t>& pieces) {
  Values addresses;
  for (uint64_t piece : pieces) {
    addresses[0] = piece;
    warp.block.races.note(Access::Read, addresses, 16, warp.number, 1);
  }
}

/// It is done at once. But it counts as reading its factors again when it is waited for, so that a write in
/// between is a race.
void start_product(Decoder& d) {
  Type left = d.take_type(), result = d.take_type();
  if (result.name != "f32" || left.name != d.type.name || left.bits != 16) d.refuse_type();
  int columns = static_cast<int>(2 * d.length_of_operand(0));
  if (columns % 8 != 0 || columns > most_columns)
    fail(Status::InvalidPtx, "it cannot have {} columns", columns);
  for (std::string_view word : {"mma_async", "sync", "aligned"}) d.require(word);
  d.require(fmt::format("m64n{}k{}", columns, depth));
  d.instruction.flow = Flow::Collective;
  std::vector<Register> sums = d.destinations(columns / 2, 32);
  std::array descriptors{d.source(64), d.source(64)};
  std::array scales{d.source(1), d.source(32), d.source(32)};
  std::array turns{d.source(32), d.source(32)};
  d.then([=, widen = left.name == "f16" ? widen_f16 : widen_bf16](Warp& warp, Lanes) {
    for (Register scale : scales) {
      if (warp[scale][0] != 1) fail(Status::LaunchFailed, "only scales of 1 are known");
    }
    float factors[2][depth][most_columns];
    for (int side = 0; side < 2; ++side) {
      SharedFactor(warp[descriptors[side]][0], warp[turns[side]][0] != 0)
          .read(warp, side == 0 ? warp.number % 4 * rows_of_warp : 0, side == 0 ? rows_of_warp : columns,
                widen, factors[side], warp.products.back());
    }
    for (int row = 0; row < rows_of_warp; ++row) {
      auto sum_of = [&](int n) -> uint64_t& {
        return warp[sums[n / 8 * 4 + row / 8 * 2 + n % 2]][row % 8 * 4 + n % 8 / 2];
      };
      float own[most_columns];
      for (int n = 0; n < columns; ++n) own[n] = from_bits<float>(sum_of(n));
      for (int k = 0; k < depth; ++k) {
        for (int n = 0; n < columns; ++n) own[n] = std::fma(factors[0][k][row], factors[1][k][n], own[n]);
      }
      for (int n = 0; n < columns; ++n) sum_of(n) = to_bits(own[n]);
    }
  });
}

void order_products(Decoder& d) {
  d.require("sync");
  d.require("aligned");
  d.instruction.flow = Flow::Collective;
  if (d.take("fence")) return;
  if (d.take("commit_group")) {
    return d.then([](Warp& warp, Lanes) {
      note_reads(warp, warp.products.back());
      warp.products.emplace_back();
    });
  }
  d.require("wait_group");
  d.then([left = d.source(32)](Warp& warp, Lanes) {
    for (; warp.products.size() - 1 > warp[left][0]; warp.products.pop_front())
      note_reads(warp, warp.products.front());
  });
}

void fence(Decoder& d) {
  for (std::string_view word : {"proxy", "async", "shared::cta"}) d.require(word);
}

constexpr Opcode warpgroup_table[] = {
    {"wgmma", "n", start_product},
    {"wgmma", "", order_products},
    {"fence", "", fence},
};

}  // namespace

Opcodes warpgroup_opcodes() { return warpgroup_table; }

}  // namespace emulator
