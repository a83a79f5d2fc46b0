#include "cli/commands.h"

#include <nlohmann/json.hpp>

#include "arith/print.h"
#include "cli/input_files.h"
#include "cli/npy.h"
#include "emit/interface.h"
#include "import/tensorflow/formats.h"
#include "ir/text.h"
#include "runtime/format/artifact.h"
#include "runtime/machine.h"
#include "standalone/header.h"
#include "standalone/library.h"

namespace ferrule::cli {

using runtime::Executor;
using runtime::Port;
using runtime::Tensor;
using runtime::Value;

namespace {

void write_library(const Job& job, const std::filesystem::path& path) {
  std::filesystem::path header_path = std::filesystem::path(path).replace_extension(".h");
  std::error_code absent;
  if (header_path == path ||
      (exists(header_path, absent) && !read_file(header_path).view.starts_with(standalone::header_mark))) {
    throw Error(ErrorKind::Value, "the library's header would overwrite {}", quote(header_path.native()))
        .hint("choose another name with -o");
  }
  standalone::Library library = standalone::compile_library(job.source, job.options, path.filename());
  // Both are written before either replaces an earlier one.
  AtomicFile image(path), header(header_path);
  image.write(library.image);
  header.write(library.header);
  image.commit();
  header.commit();
}

std::vector<std::string> words_of(const Port& port) {
  if (!port.holds_strings()) return {};
  return nlohmann::json::parse(port.convention.substr(port.convention.find('[')));
}

void write_outputs(const std::filesystem::path& path, const std::vector<Port>& ports,
                   const std::vector<Tensor>& arrays) {
  if (auto port = std::ranges::find_if(ports, &Port::holds_strings); port != ports.end()) {
    throw Error(ErrorKind::Unsupported, "output {} holds strings, and the command writes only numbers",
                quote(port->name))
        .hint("choose the others with --output-name, or call the model from Python");
  }
  if (path.extension() != ".npy")
    return write_npz(path, map(ports, [](const Port& port) { return port.name; }), arrays);
  if (arrays.size() != 1) {
    throw Error(ErrorKind::Value, "a .npy file holds one array, and the model has {} outputs", arrays.size())
        .hint("write a .npz file, or choose one with --output-name");
  }
  write_whole(path, to_npy(arrays[0]));
}

void print_program(const runtime::Program& program, bool lists_launches) {
  fmt::print("target   {}: {} with {}\n", program.target, program.architecture,
             program.device.empty() ? join(program.features) : "a " + program.device + " device");
  fmt::print("executor {}\n", program.is_graph()
                                  ? "graph"
                                  : fmt::format("vm, with {} routines and {} regions",
                                                program.bytecode.routines.size(), program.regions.size()));
  size_t code = program.code.view.size();
  for (const runtime::DeviceKernel& kernel : program.device_kernels) code += kernel.code.size();
  fmt::print("kernels  {} in {} of code, in {} launches\n",
             program.kernels.size() + program.device_kernels.size(), format_bytes(static_cast<double>(code)),
             program.all_launches().size());
  fmt::print("weights  {}\n", format_bytes(static_cast<double>(program.weight_bytes())));
  if (!lists_launches) return;
  for (const runtime::Launch* launch : program.all_launches())
    fmt::print("launch   {:<48} {:<25} {}\n", program.kernel_name(*launch), launch->precision,
               launch->origins.back());
}

}  // namespace

void compile_command(const Arguments& arguments) {
  Job job = open_source(arguments, "compile");
  if (arguments.emit == "shared") return write_library(job, output_path(arguments, ".so"));
  std::filesystem::path output = output_path(arguments, ".frl");
  driver::save(*driver::compile(job.source, job.options), output);
}

void run_command(const Arguments& arguments) {
  if (!arguments.shapes.empty() && is_compiled(arguments))
    throw Error(ErrorKind::Value, "{} is already compiled, so --shape cannot apply", quote(arguments.model));
  refuse_to_overwrite(arguments.output, import::tensorflow::graph_file(arguments.model));
  std::shared_ptr<Executor> model = open_model(arguments);
  const runtime::Signature& signature = model->signature();
  std::vector<Tensor> inputs = read_inputs(arguments, signature.inputs);
  try {
    require_all_inputs(signature.inputs, inputs);
  } catch (Error& error) {
    throw error.hint("give it as --input NAME=FILE.npy");
  }
  Value result = run_on(*model, inputs);
  std::vector<Tensor> outputs = map(signature.outputs_of(result), [](const Value& output) {
    if (output.is_tensor()) return to_tensor(output);
    throw Error(ErrorKind::Unsupported, "an output is {}, and the command gives only tensors",
                describe(output))
        .hint("call the model from Python");
  });
  if (!arguments.output.empty()) return write_outputs(arguments.output, signature.outputs, outputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& array = outputs[i];
    print_array("output", signature.outputs[i], array);
    std::vector<std::string> words = words_of(signature.outputs[i]);
    auto element = [&](int64_t k) {
      arith::Expr number = arith::read_constant(array.dtype, array.element(k));
      return words.empty() ? literal(number) : quote(words.at(number->value));
    };
    fmt::print("{:<9}{}{}\n", "", join(iota(0, std::min<int64_t>(array.count(), 8)), " ", element),
               array.count() > 8 ? " ..." : "");
  }
}

void inspect_command(const Arguments& arguments) {
  if (arguments.html) return write_page(arguments);
  if (!arguments.ir.empty()) {
    auto [source, options] = open_source(arguments, "inspect");
    driver::Stage stage = arguments.ir == "imported" ? driver::Stage::Imported : driver::Stage::Optimized;
    return fmt::print("{}", to_text(lower(source, options, stage),
                                    arguments.weights ? ir::Weights::Written : ir::Weights::Elided));
  }
  runtime::Program program =
      is_compiled(arguments) ? runtime::load_program(arguments.model) : open_model(arguments)->program();
  for (const Port& port : program.signature.inputs) print_port("input", port);
  for (const Port& port : program.signature.outputs) print_port("output", port);
  for (const std::string& condition : emit::size_conditions(program))
    fmt::print("requires {}\n", printable(condition));
  for (const runtime::Program* variant : program.variants()) print_program(*variant, arguments.kernels);
  if (program.alternatives.empty()) return;
  const runtime::Program* best = runtime::best_variant(program);
  fmt::print("this CPU runs {}\n", best != nullptr ? best->target : "none of them");
}

}  // namespace ferrule::cli
