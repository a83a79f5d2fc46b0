#pragma once

// The command line once parsed, and the model and the arrays that it names.

#include "cli/command_line.h"
#include "driver/compile.h"

namespace ferrule::cli {

/// Each command reads the parts that it has flags for.
struct Arguments {
  std::string model, output, calibration;
  driver::CompileOptions options;
  std::vector<std::string> shapes, inputs;  ///< As typed: `x=1,3,h,w` and `x=x.npy`.
  double seconds = 2, budget = 60;
  bool kernels = false;
  std::string ir;  ///< Empty, `imported` or `optimized`.
  bool weights = false, html = false;
  std::string emit = "frl", profile, ray, share;
  std::optional<double> tolerance;
  Host host;
};

/// A model that is still to be compiled, and how.
struct Job {
  import::Source source;
  driver::CompileOptions options;
};

/// Throws if the model is compiled already, advising to `verb` its source.
Job open_source(const Arguments& arguments, std::string_view verb);

/// A damaged artifact may no longer start like one, so its name counts too.
bool is_compiled(const Arguments& arguments);
std::shared_ptr<runtime::Executor> open_model(const Arguments& arguments);

void refuse_to_overwrite(const std::string& output, const std::string& input);
/// What --output says, or else the model's name with this extension, in the current folder.
std::filesystem::path output_path(const Arguments& arguments, std::string_view extension);
void write_whole(const std::filesystem::path& path, std::string_view content);

/// Without the model's file, which says nothing new.
std::string short_origin(const std::string& origin);

/// The arrays given with --input, in the model's order. Those not given have no dtype.
std::vector<runtime::Tensor> read_inputs(const Arguments& arguments, const std::vector<runtime::Port>& ports);
/// The same, with the rest made up, and a line printed for each. An open dimension takes its size from the
/// other inputs or from --shape, or else is 1.
std::vector<runtime::Tensor> read_or_make_up_inputs(const Arguments& arguments,
                                                    const runtime::Signature& signature);

void print_port(const char* role, const runtime::Port& port);
void print_array(const char* role, const runtime::Port& port, const runtime::Tensor& array);

}  // namespace ferrule::cli
