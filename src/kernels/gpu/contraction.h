#pragma once

// The generators for matmuls and convolutions. Each gives no variants for a group that it does not suit.

#include "kernels/generators.h"

namespace ferrule::kernels::gpu {

/// For a few rows, as in decoding. A team of threads goes along each column, at the speed of the memory.
Variants multiply_vectors(const Group& group, const Target& target);

/// For large products of 16-bit floats, if the device turns out to be a Hopper.
Variants multiply_in_warpgroups(const Group& group, const Target& target);

/// For 16-bit floats, and for f32 where the target allows TF32.
Variants multiply_on_tensor_cores(const Group& group, const Target& target);

/// Stages the factors in shared memory. Each thread keeps a square of sums in registers.
Variants multiply_in_registers(const Group& group, const Target& target);

}  // namespace ferrule::kernels::gpu
