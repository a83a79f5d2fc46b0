#pragma once

// The command line once parsed, and the model and the arrays that it names.

#include "driver/compile.h"

namespace ferrule::cli {

/// Each command reads the parts that it has flags for.
struct Arguments {
  std::string model, output;
  driver::CompileOptions options;
  std::vector<std::string> shapes, inputs;  ///< As typed: `x=1,3,h,w` and `x=x.npy`.
  double seconds = 2, budget = 60;
  bool kernels = false;
  std::string ir;  ///< Empty, `imported` or `optimized`.
  bool weights = false;
};

driver::CompileOptions options_of(const Arguments& arguments);

/// A damaged artifact may no longer start like one, so its name counts too.
bool is_compiled(const import::Source& source);
std::shared_ptr<runtime::Executor> open_model(const Arguments& arguments);

void refuse_to_overwrite(const std::string& output, const std::string& input);

/// The arrays given with --input, in the model's order. Those not given have no dtype.
std::vector<runtime::Tensor> read_inputs(const Arguments& arguments, const std::vector<runtime::Port>& ports);
/// The same, with the rest made up. An open dimension takes its size from the other inputs or from --shape,
/// or else is 1.
std::vector<runtime::Tensor> read_or_make_up_inputs(const Arguments& arguments,
                                                    const runtime::Signature& signature);

void print_port(const char* role, const runtime::Port& port);
void print_array(const char* role, const runtime::Port& port, const runtime::Tensor& array);

}  // namespace ferrule::cli
