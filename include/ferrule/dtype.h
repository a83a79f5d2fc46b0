#pragma once

#include <cstdint>

namespace ferrule {

/// The type of one element. The numbers are part of the artifact format. A bool takes one byte.
enum class DType : uint8_t {
  Unknown = 0,
  Bool = 1,
  I8 = 2,
  I16 = 3,
  I32 = 4,
  I64 = 5,
  U8 = 6,
  U16 = 7,
  U32 = 8,
  U64 = 9,
  F16 = 10,
  BF16 = 11,
  F32 = 12,
  F64 = 13,
};

int byte_size(DType t);

}  // namespace ferrule
