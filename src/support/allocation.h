#pragma once

#include <cstddef>

namespace ferrule {

inline constexpr size_t huge_page = 2 << 20;

/// Uninitialised memory, straight from the system, for `std::free` to take back. Large blocks ask for huge
/// pages. Throws `ErrorKind::Memory`.
void* allocate_aligned(size_t bytes, size_t alignment);

}  // namespace ferrule
