// Integer arithmetic, logic, and fields of bits. Signed overflow wraps, since the emulator is built with
// -fwrapv.

#include <algorithm>
#include <tuple>

#include "decoder.h"

namespace emulator {
namespace {

/// Twice as wide, with the same sign.
template <class T>
using Wide =
    std::tuple_element_t<sizeof(T) / 4,
                         std::conditional_t<std::is_signed_v<T>, std::tuple<int32_t, int64_t, __int128_t>,
                                            std::tuple<uint32_t, uint64_t, __uint128_t>>>;

/// For an operation that is the same with a sign and without.
void on_words(Decoder& d, auto function) { d.by_width<uint16_t, uint32_t, uint64_t>(function); }
void on_signed(Decoder& d, auto function) { d.by_width<int16_t, int32_t, int64_t>(function); }
void on_integers(Decoder& d, auto function) {
  d.type.kind == 's' ? on_signed(d, function) : on_words(d, function);
}
void on_bits(Decoder& d, auto function) { d.by_width<bool, uint16_t, uint32_t, uint64_t>(function); }
void on_short_integers(Decoder& d, auto function) {
  d.type.kind == 's' ? d.by_width<int16_t, int32_t>(function) : d.by_width<uint16_t, uint32_t>(function);
}

template <class T>
T shift_left(T a, uint32_t count) {
  return count < bits_in<T> ? a << count : 0;
}

template <class T>
T shift_right(T a, uint32_t count) {
  return count < bits_in<T> || std::is_signed_v<T> ? a >> std::min<uint32_t>(count, bits_in<T> - 1) : 0;
}

template <class T>
T high_half(T a, T b) {
  return static_cast<T>(Wide<T>{a} * b >> bits_in<T>);
}

/// PTX leaves division by zero unspecified. The quotient is all ones here.
template <class T>
T quotient(T a, T b) {
  if (b == 0) return static_cast<T>(-1);
  return std::is_signed_v<T> && b == static_cast<T>(-1) ? -a : a / b;
}

void multiply(Decoder& d) {
  if (d.take("wide")) return on_short_integers(d, []<class T>(T a, T b) { return Wide<T>{a} * b; });
  if (d.take("hi")) return on_integers(d, []<class T>(T a, T b) { return high_half(a, b); });
  d.require("lo");
  on_words(d, []<class T>(T a, T b) -> T { return a * b; });
}

void multiply_add(Decoder& d) {
  if (d.take("wide"))
    return on_short_integers(d, []<class T>(T a, T b, Wide<T> c) { return Wide<T>{a} * b + c; });
  d.require("lo");
  on_words(d, []<class T>(T a, T b, T c) -> T { return a * b + c; });
}

void extract_field(Decoder& d) {
  auto extract = []<class T>(T a, uint32_t start, uint32_t length) -> T {
    uint32_t unused = bits_in<T> - std::min<uint32_t>(length & 0xFF, bits_in<T>);
    return shift_right(shift_left(shift_right(a, start & 0xFF), unused), unused);
  };
  d.type.kind == 's' ? d.by_width<int32_t, int64_t>(extract) : d.by_width<uint32_t, uint64_t>(extract);
}

void insert_field(Decoder& d) {
  d.by_width<uint32_t, uint64_t>([]<class T>(T field, T base, uint32_t start, uint32_t length) -> T {
    T mask = shift_left<T>(shift_left<T>(1, length & 0xFF) - 1, start & 0xFF);
    return (base & ~mask) | (shift_left(field, start & 0xFF) & mask);
  });
}

void funnel_shift(Decoder& d) {
  bool is_left = d.require_any({"r", "l"}) == 1, clamps = d.require_any({"wrap", "clamp"}) == 1;
  d.by_width<uint32_t>([=]<class T>(T low, T high, T count) -> T {
    count = clamps ? std::min(count, 32U) : count % 32;
    return (uint64_t{high} << 32 | low) >> (is_left ? 32 - count : count);
  });
}

void permute_bytes(Decoder& d) {
  d.by_width<uint32_t>([]<class T>(T low, T high, T selectors) {
    T result = 0;
    for (int i = 0; i < 4; ++i, selectors >>= 4) {
      T byte = (uint64_t{high} << 32 | low) >> (selectors % 8 * 8) & 0xFF;
      bool spreads_sign = (selectors & 8) != 0;
      result |= (spreads_sign ? (byte >> 7) * 0xFF : byte) << (8 * i);
    }
    return result;
  });
}

void look_up_logic(Decoder& d) {
  d.by_width<uint32_t>([]<class T>(T a, T b, T c, T table) {
    T result = 0;
    for (int row = 0; row < 8; ++row) {
      auto matches = [&](T x, int bit) { return (row & bit) != 0 ? x : ~x; };
      if ((table >> row & 1) != 0) result |= matches(a, 4) & matches(b, 2) & matches(c, 1);
    }
    return result;
  });
}

void reverse_bits(Decoder& d) {
  d.by_width<uint32_t, uint64_t>([]<class T>(T a) {
    T result = 0;
    for (int i = 0; i < bits_in<T>; ++i) result = result << 1 | (a >> i & 1);
    return result;
  });
}

void invert(Decoder& d) {
  if (d.type.kind == 'p') return d.lanewise([](bool a) { return !a; });
  on_words(d, []<class T>(T a) -> T { return ~a; });
}

constexpr Opcode integer_table[] = {
    {"add", "us", [](Decoder& d) { on_words(d, []<class T>(T a, T b) -> T { return a + b; }); }},
    {"sub", "us", [](Decoder& d) { on_words(d, []<class T>(T a, T b) -> T { return a - b; }); }},
    {"mul", "us", multiply},
    {"mad", "us", multiply_add},
    {"div", "us", [](Decoder& d) { on_integers(d, []<class T>(T a, T b) { return quotient(a, b); }); }},
    {"rem", "us",
     [](Decoder& d) { on_integers(d, []<class T>(T a, T b) -> T { return a - quotient(a, b) * b; }); }},
    {"neg", "s", [](Decoder& d) { on_words(d, []<class T>(T a) -> T { return -a; }); }},
    {"abs", "s", [](Decoder& d) { on_signed(d, []<class T>(T a) -> T { return a < 0 ? -a : a; }); }},
    {"min", "us", [](Decoder& d) { on_integers(d, []<class T>(T a, T b) { return std::min(a, b); }); }},
    {"max", "us", [](Decoder& d) { on_integers(d, []<class T>(T a, T b) { return std::max(a, b); }); }},
    {"and", "bp", [](Decoder& d) { on_bits(d, []<class T>(T a, T b) -> T { return a & b; }); }},
    {"or", "bp", [](Decoder& d) { on_bits(d, []<class T>(T a, T b) -> T { return a | b; }); }},
    {"xor", "bp", [](Decoder& d) { on_bits(d, []<class T>(T a, T b) -> T { return a ^ b; }); }},
    {"not", "bp", invert},
    {"lop3", "b", look_up_logic},
    {"shl", "b", [](Decoder& d) { on_words(d, []<class T>(T a, uint32_t n) { return shift_left(a, n); }); }},
    {"shr", "bus",
     [](Decoder& d) { on_integers(d, []<class T>(T a, uint32_t n) { return shift_right(a, n); }); }},
    {"shf", "b", funnel_shift},
    {"bfe", "us", extract_field},
    {"bfi", "b", insert_field},
    {"prmt", "b", permute_bytes},
    {"brev", "b", reverse_bits},
    {"clz", "b",
     [](Decoder& d) { d.by_width<uint32_t, uint64_t>([]<class T>(T a) { return std::countl_zero(a); }); }},
    {"popc", "b",
     [](Decoder& d) { d.by_width<uint32_t, uint64_t>([]<class T>(T a) { return std::popcount(a); }); }},
};

}  // namespace

Opcodes integer_opcodes() { return integer_table; }

}  // namespace emulator
