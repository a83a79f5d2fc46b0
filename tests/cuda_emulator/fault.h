#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string>

namespace emulator {

/// The values of CUresult that the emulator gives.
enum class Status : uint16_t {
  Success = 0,
  InvalidValue = 1,
  OutOfMemory = 2,
  InvalidContext = 201,
  InvalidPtx = 218,
  InvalidHandle = 400,
  NotFound = 500,
  IllegalAddress = 700,
  MisalignedAddress = 716,
  LaunchFailed = 719,
};

/// Ends the driver call, which gives the status. `cuGetErrorString` then gives the message.
struct Fault {
  Status status;
  std::string message;
};

template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(Status status, fmt::format_string<Args...> format,
                                                 Args... args) {
  throw Fault{status, fmt::vformat(format, fmt::make_format_args(args...))};
}

}  // namespace emulator
