#include "cli/commands.h"

#include "arith/print.h"
#include "cli/npy.h"
#include "import/tensorflow/formats.h"
#include "ir/text.h"
#include "runtime/artifact.h"

namespace ferrule::cli {

using runtime::Executor;
using runtime::Port;
using runtime::Tensor;
using runtime::Value;

void compile_command(const Arguments& arguments) {
  auto source = import::Source::from_file(arguments.model);
  // A SavedModel is named after its folder.
  std::filesystem::path name =
      source.path == arguments.model ? source.path.stem() : canonical(source.path.parent_path()).filename();
  std::string output = arguments.output.empty() ? name.native() + ".frl" : arguments.output;
  refuse_to_overwrite(output, source.path);
  driver::save(*driver::compile(source, options_of(arguments)), output);
}

void run_command(const Arguments& arguments) {
  if (!arguments.shapes.empty() && is_compiled(import::Source::from_file(arguments.model))) {
    throw Error(ErrorKind::Value, "{} is already compiled, so --shape cannot apply", quote(arguments.model));
  }
  refuse_to_overwrite(arguments.output, import::tensorflow::graph_file(arguments.model));
  std::shared_ptr<Executor> model = open_model(arguments);
  const runtime::Signature& signature = model->signature();
  std::vector<Tensor> inputs = read_inputs(arguments, signature.inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].dtype != DType::Unknown || signature.inputs[i].is_optional()) continue;
    throw Error(ErrorKind::Value, "missing input {}", quote(signature.inputs[i].name))
        .hint("give it as --input NAME=FILE.npy");
  }
  Value result = driver::run_on(*model, inputs);
  std::vector<Tensor> outputs = map(signature.outputs_of(result), [](const Value& output) {
    if (output.is_tensor()) return to_tensor(output);
    throw Error(ErrorKind::Unsupported, "an output is {}, and the command gives only tensors",
                describe(output))
        .hint("call the model from Python");
  });
  if (!arguments.output.empty())
    return write_npz(arguments.output, map(signature.outputs, [](const Port& port) { return port.name; }),
                     outputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& array = outputs[i];
    print_array("output", signature.outputs[i], array);
    auto element = [&](int64_t k) { return literal(arith::read_constant(array.dtype, array.element(k))); };
    fmt::print("{:<9}{}{}\n", "", join(iota(0, std::min<int64_t>(array.count(), 8)), " ", element),
               array.count() > 8 ? " ..." : "");
  }
}

void inspect_command(const Arguments& arguments) {
  auto source = import::Source::from_file(arguments.model);
  if (!arguments.ir.empty()) {
    if (is_compiled(source))
      throw Error(ErrorKind::Value, "{} is compiled and holds no graph", source.name())
          .hint("inspect its source model");
    driver::Stage stage = arguments.ir == "imported" ? driver::Stage::Imported : driver::Stage::Optimized;
    return fmt::print("{}", to_text(lower(source, options_of(arguments), stage),
                                    arguments.weights ? ir::Weights::Written : ir::Weights::Elided));
  }
  runtime::Program program = is_compiled(source) ? runtime::load_program(source.path)
                                                 : driver::compile(source, options_of(arguments))->program();
  for (const Port& port : program.signature.inputs) print_port("input", port);
  for (const Port& port : program.signature.outputs) print_port("output", port);
  size_t weights = 0;
  for (const Bytes& constant : program.constants) weights += constant.view.size();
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
  fmt::print("weights  {}\n", format_bytes(static_cast<double>(weights)));
  if (!arguments.kernels) return;
  for (const runtime::Launch* launch : program.all_launches())
    fmt::print("launch   {:<48} {}\n", program.kernel_name(*launch), launch->origins.back());
}

}  // namespace ferrule::cli
