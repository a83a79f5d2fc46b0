// Tensor cores. A warp holds a matrix in tiles of 8 rows of 16 bytes, one register to a tile: lane l has the
// word l % 4 of row l / 4.

#include <cmath>
#include <cstring>

#include "decoder.h"
#include "float_formats.h"

namespace emulator {
namespace {

void require_whole_warp(Decoder& d) {
  d.require("sync");
  d.require("aligned");
  d.instruction.flow = Flow::Collective;
}

/// Each eight lanes give the addresses of one tile's rows.
void load_matrices(Decoder& d) {
  if (d.type.bits != 16) d.refuse_type();
  require_whole_warp(d);
  d.require("m8n8");
  int count = 1 << d.require_any({"x1", "x2", "x4"});
  bool is_transposed = d.take("trans");
  std::vector<Register> tiles = d.destinations(count, 32);
  d.then([=, address = d.address(d.take("shared") ? Space::Shared : Space::Generic)](Warp& warp, Lanes) {
    Places rows = warp.locate(address, 16, Access::Read, low_bits(8 * count));
    for (int tile = 0; tile < count; ++tile) {
      uint16_t elements[8][8];
      for (int row = 0; row < 8; ++row)
        std::memcpy(elements[row], rows[8 * tile + row], sizeof elements[row]);
      auto at = [&](int row, int column) -> uint32_t {
        return is_transposed ? elements[column][row] : elements[row][column];
      };
      Values& values = warp[tiles[tile]];
      for (int lane = 0; lane < warp_size; ++lane)
        values[lane] = at(lane / 4, lane % 4 * 2) | at(lane / 4, lane % 4 * 2 + 1) << 16;
    }
  });
}

float widen_tf32(uint32_t bits) { return from_bits<float>(bits >> tf32_padding << tf32_padding); }

/// D = A B + C, where A has 16 rows and B has 8 columns. B's tiles hold it transposed.
template <class Element, float (*Widen)(Element)>
void multiply_matrices(Decoder& d) {
  constexpr int per_word = 32 / bits_in<Element>, tile_depth = 4 * per_word, depth = 2 * tile_depth;
  d.require(fmt::format("m16n8k{}", depth));
  std::vector<Register> results = d.destinations(4, 32), a = d.sources(4, 32), b = d.sources(2, 32),
                        c = d.sources(4, 32);
  d.then([=](Warp& warp, Lanes) {
    using Tile = std::array<std::array<float, tile_depth>, 8>;
    auto unpack = [&](Register name) {
      std::array<uint32_t, warp_size> words;
      for (int lane = 0; lane < warp_size; ++lane) words[lane] = from_bits<uint32_t>(warp[name][lane]);
      auto elements = std::bit_cast<std::array<Element, size_t{warp_size} * per_word>>(words);
      std::array<float, elements.size()> widened;
      for (size_t i = 0; i < elements.size(); ++i) widened[i] = Widen(elements[i]);
      return std::bit_cast<Tile>(widened);
    };
    float sums[16][8];
    auto sum_of = [&](int i, int lane) -> float& { return sums[i / 2 * 8 + lane / 4][lane % 4 * 2 + i % 2]; };
    for (int i = 0; i < 4; ++i) {
      for (int lane = 0; lane < warp_size; ++lane) sum_of(i, lane) = from_bits<float>(warp[c[i]][lane]);
    }
    for (size_t half = 0; half < 2; ++half) {
      Tile left[] = {unpack(a[2 * half]), unpack(a[2 * half + 1])}, columns = unpack(b[half]);
      for (int k = 0; k < tile_depth; ++k) {
        float right[8];
        for (int n = 0; n < 8; ++n) right[n] = columns[n][k];
#pragma GCC unroll 16
        for (int m = 0; m < 16; ++m) {
          for (int n = 0; n < 8; ++n) sums[m][n] = std::fma(left[m / 8][m % 8][k], right[n], sums[m][n]);
        }
      }
    }
    for (int i = 0; i < 4; ++i) {
      for (int lane = 0; lane < warp_size; ++lane) warp[results[i]][lane] = to_bits(sum_of(i, lane));
    }
  });
}

void multiply_accumulate(Decoder& d) {
  require_whole_warp(d);
  Type right = d.take_type(), left = d.take_type(), result = d.take_type();
  if (d.type.name != "f32" || result.name != "f32" || left.name != right.name) d.refuse_type();
  d.require("row");
  d.require("col");
  d.type = left;
  if (left.name == "f16") return multiply_matrices<uint16_t, widen_f16>(d);
  if (left.name == "bf16") return multiply_matrices<uint16_t, widen_bf16>(d);
  if (left.name == "tf32") return multiply_matrices<uint32_t, widen_tf32>(d);
  d.refuse_type();
}

constexpr Opcode matrix_table[] = {
    {"ldmatrix", "b", load_matrices},
    {"mma", "f", multiply_accumulate},
};

}  // namespace

Opcodes matrix_opcodes() { return matrix_table; }

}  // namespace emulator
