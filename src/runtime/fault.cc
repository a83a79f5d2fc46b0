#include "runtime/fault.h"

#include <algorithm>

#include "runtime/program.h"

namespace ferrule::runtime {

Fault fault_of(int64_t status, int64_t operators) {
  return static_cast<Fault>(std::clamp<int64_t>(status - operators, 0, static_cast<int64_t>(Fault::Last)));
}

Error error_of(Fault fault) {
  switch (fault) {
    case Fault::ZeroDivisor: return {ErrorKind::Value, "an integer is divided by zero"};
    case Fault::NegativePower: return {ErrorKind::Value, "an integer is raised to a negative power"};
    case Fault::Singular: return {ErrorKind::Value, "a matrix is singular, and so has no inverse"};
    default: return {ErrorKind::Index, "an index is out of range for the tensor that it selects from"};
  }
}

Error error_of(const Launch& launch, int64_t status) {
  int64_t operators = std::ssize(launch.origins);
  return error_of(fault_of(status, operators)).at(launch.origin(std::min(status, operators) - 1));
}

}  // namespace ferrule::runtime
