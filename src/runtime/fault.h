#pragma once

// What a kernel means by a status other than 0. In a kernel of n operators, the statuses up to n say which of
// them met a bad index. Those after n stand for the other faults, and blame the last operator.

#include "support/error.h"

namespace ferrule::runtime {

struct Launch;

enum class Fault : uint8_t { BadIndex, ZeroDivisor, NegativePower, Singular, Last = Singular };

/// The status for `fault` in the last of so many operators, and back.
constexpr int64_t status_of(Fault fault, int64_t operators = 1) {
  return operators + static_cast<int64_t>(fault);
}
Fault fault_of(int64_t status, int64_t operators = 1);

Error error_of(Fault fault);
/// Names the operator at fault.
Error error_of(const Launch& launch, int64_t status);

}  // namespace ferrule::runtime
