// What a test can choose through the environment. Each variable is read whenever it matters.
//
//   FERRULE_EMULATOR_INIT_STATUS  what cuInit gives
//   FERRULE_EMULATOR_CAPABILITY   the compute capability, as in sm_80; by default 90
//   FERRULE_EMULATOR_VERSION      what cuDriverGetVersion gives
//   FERRULE_EMULATOR_THREADS      the most threads in a block, up to 1024
//   FERRULE_EMULATOR_TRACE        a file that gets a line for each launch, graph, pinned allocation and wait
//   FERRULE_EMULATOR_PROFILE      a file that gets the counts of effort.h for each kernel that runs
//   FERRULE_EMULATOR_IDLE         1 to run no kernel, for when only the trace matters
//   FERRULE_EMULATOR_PLANT        `old=new`, to plant a fault by replacing text in each module that is loaded

#pragma once

#include <string>
#include <string_view>

namespace emulator {

int init_status();
int capability();
int driver_version();
int most_threads();
bool runs_kernels();
void trace(std::string_view line);
bool is_profiled();
void add_to_profile(std::string_view line);
std::string with_planted_fault(std::string ptx);

}  // namespace emulator
