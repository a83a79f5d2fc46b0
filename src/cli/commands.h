#pragma once

#include "driver/compile.h"

namespace ferrule::cli {

/// The command line, once parsed. Each command reads the parts that it has flags for.
struct Arguments {
  std::string model, output;
  driver::CompileOptions options;
  std::vector<std::string> shapes, inputs;  ///< As typed: `x=1,3,h,w` and `x=x.npy`.
  double seconds = 2;
  bool kernels = false;
  std::string ir;  ///< Empty, `imported` or `optimized`.
  bool weights = false;
};

void compile_command(const Arguments& arguments);
void run_command(const Arguments& arguments);
void bench_command(const Arguments& arguments);
void inspect_command(const Arguments& arguments);

}  // namespace ferrule::cli
