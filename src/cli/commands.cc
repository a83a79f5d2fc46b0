#include "cli/commands.h"

#include <charconv>
#include <random>

#include "arith/print.h"
#include "cli/npy.h"
#include "import/tensorflow/formats.h"
#include "ir/text.h"
#include "runtime/artifact.h"
#include "runtime/thread_pool.h"

namespace ferrule::cli {
namespace {

using runtime::Executor;
using runtime::Port;
using runtime::Tensor;
using runtime::Value;

import::ShapeSpecs parse_shapes(const std::vector<std::string>& flags) {
  import::ShapeSpecs shapes;
  for (const std::string& flag : flags) {
    size_t equals = flag.rfind('=');
    auto malformed = [&] {
      return Error(ErrorKind::Value, "--shape {} is not like x=1,3,height,width", quote(flag));
    };
    if (equals == std::string::npos) throw malformed();
    std::vector<import::DimSpec> shape;
    for (size_t at = equals + 1; at < flag.size();) {
      std::string word = flag.substr(at, flag.find(',', at) - at);
      at += word.size() + 1;
      std::erase(word, ' ');
      int64_t size = 0;
      auto [end, problem] = std::from_chars(word.data(), word.data() + word.size(), size);
      bool is_number = problem == std::errc() && end == word.data() + word.size();
      if (!is_number &&
          (word.empty() || (std::isalpha(static_cast<unsigned char>(word[0])) == 0 && word[0] != '_')))
        throw malformed();
      shape.push_back(is_number ? import::DimSpec(size) : import::DimSpec(word));
    }
    if (!shapes.emplace(flag.substr(0, equals), shape).second)
      throw Error(ErrorKind::Value, "--shape is given twice for {}", quote(flag.substr(0, equals)));
  }
  return shapes;
}

driver::CompileOptions options_of(const Arguments& arguments) {
  driver::CompileOptions options = arguments.options;
  options.shapes = parse_shapes(arguments.shapes);
  return options;
}

/// A damaged artifact may no longer start like one, so its name counts too.
bool is_compiled(const import::Source& source) {
  return runtime::is_artifact(source.content.view) || source.path.extension() == ".frl";
}

std::shared_ptr<Executor> open_model(const Arguments& arguments) {
  auto source = import::Source::from_file(arguments.model);
  if (!is_compiled(source)) return driver::compile(source, options_of(arguments));
  const driver::CompileOptions& options = arguments.options;
  if (options.target != "cpu" || options.executor != "auto" || !options.outputs.empty() ||
      options.entry != "main" || !options.inputs.empty() || !options.signature.empty()) {
    throw Error(ErrorKind::Value,
                "{} is already compiled, so --target, --executor, --entry, --signature, --input-name and "
                "--output-name cannot apply",
                source.name());
  }
  return driver::load(source.path, options.threads, /*verify_weights=*/true);
}

void refuse_to_overwrite(const std::string& output, const std::string& input) {
  std::error_code missing;
  if (std::filesystem::equivalent(output, input, missing))
    throw Error(ErrorKind::Value, "the output {} would overwrite an input file", quote(output));
}

std::string input_names(const std::vector<Port>& ports) {
  return join(ports, ", ", [](const Port& port) { return quote(port.name); });
}

/// The arrays given with --input, in the model's order. Those not given have no dtype.
std::vector<Tensor> read_inputs(const Arguments& arguments, const std::vector<Port>& ports) {
  for (const Port& port : ports) {
    if (port.kind < runtime::PortKind::Other || port.type.starts_with("'")) continue;
    throw Error(ErrorKind::Unsupported, "input {} is {}, and the command passes only tensors",
                quote(port.name), port.type)
        .hint("call the model from Python");
  }
  std::vector<Tensor> arrays(ports.size());
  for (const std::string& flag : arguments.inputs) {
    // Both a name and a path may hold "=", so look for a name that the model has.
    auto port = std::ranges::find_if(ports, [&](const Port& p) { return flag.starts_with(p.name + "="); });
    std::string path = port != ports.end() ? flag.substr(port->name.size() + 1) : flag;
    if (port == ports.end() && ports.size() == 1 && flag.find('=') == std::string::npos) port = ports.begin();
    if (port == ports.end())
      throw Error(ErrorKind::Value, "--input {} names none of the model's inputs, which are {}", quote(flag),
                  input_names(ports));
    Tensor& array = arrays[port - ports.begin()];
    if (array.dtype != DType::Unknown)
      throw Error(ErrorKind::Value, "input {} is given twice", quote(port->name));
    refuse_to_overwrite(arguments.output, path);
    array = read_npy(path);
  }
  return arrays;
}

/// Floats are random. Integers are 0, which is a valid index into anything.
Tensor made_up_input(DType dtype, Ints shape) {
  Tensor array = Tensor::empty(dtype, std::move(shape));
  std::minstd_rand random;  // NOLINT(cert-msc32-c, cert-msc51-cpp): every benchmark should see the same data.
  std::normal_distribution<double> normal;
  for (int64_t i = 0, count = array.count(); i < count; ++i) {
    is_float(dtype) ? write_float(dtype, normal(random), array.element(i))
                    : write_integer(dtype, 0, array.element(i));
  }
  return array;
}

/// Makes up the inputs that were not given. An open dimension takes its size from the other inputs or from
/// --shape, or else is 1.
void complete_inputs(std::vector<Tensor>& arrays, const runtime::Signature& signature,
                     import::ShapeSpecs shapes) {
  const std::vector<Port>& ports = signature.inputs;
  std::vector<std::optional<Ints>> known(ports.size());
  Ints symbols(signature.symbols.size(), 1);
  for (size_t i = 0; i < ports.size(); ++i) {
    if (auto given = shapes.extract(ports[i].name)) {
      known[i] = map(given.mapped(), [](const import::DimSpec& dim) {
        return dim.index() == 0 ? std::get<int64_t>(dim) : 1;
      });
    }
    if (arrays[i].dtype != DType::Unknown) known[i] = arrays[i].shape;
    Ints sizes = known[i].value_or(Ints());
    for (size_t axis = 0; axis < std::min(sizes.size(), ports[i].shape.size()); ++axis) {
      if (int32_t symbol = ports[i].shape[axis].symbol; symbol >= 0) symbols[symbol] = sizes[axis];
    }
  }
  if (!shapes.empty())
    throw Error(ErrorKind::Value, "--shape names {}, but the model's inputs are {}",
                quote(shapes.begin()->first), input_names(ports));
  for (size_t i = 0; i < ports.size(); ++i) {
    Ints shape = map(ports[i].shape, [&](const runtime::Dim& dim) {
      return dim.size >= 0 ? dim.size : dim.symbol < 0 ? 1 : symbols[dim.symbol];
    });
    if (arrays[i].dtype != DType::Unknown || (ports[i].is_optional() && !known[i])) continue;
    if (ports[i].dtype == DType::Unknown || (ports[i].kind != runtime::PortKind::Tensor && !known[i]))
      throw Error(ErrorKind::Value, "input {} is {}, which cannot be made up", quote(ports[i].name),
                  ports[i].type)
          .hint("give it as --input NAME=FILE.npy");
    arrays[i] = made_up_input(ports[i].dtype, known[i].value_or(shape));
  }
}

void print_line(const char* role, const Port& port, const std::string& type) {
  fmt::print("{:<9}{}: {}\n", role, quote(port.name), type);
}

void print_port(const char* role, const Port& port) {
  bool is_plain = port.kind == runtime::PortKind::Tensor && port.dtype != DType::Unknown;
  std::string type = is_plain ? std::string(numpy_name(port.dtype)) + bracketed(port.shape) : port.type;
  print_line(role, port, port.is_optional() ? type + ", optional" : type);
}

void print_array(const char* role, const Port& port, const Tensor& array) {
  print_line(role, port,
             array.dtype == DType::Unknown ? "its default"
                                           : std::string(numpy_name(array.dtype)) + bracketed(array.shape));
}

Value run_on(const Executor& model, const std::vector<Tensor>& inputs,
             const runtime::RunOptions& options = {}) {
  std::vector<Value> arguments = map(
      inputs, [](const Tensor& input) { return input.dtype == DType::Unknown ? Value() : to_value(input); });
  return model.run(arguments, options);
}

double median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

}  // namespace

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
  Value result = run_on(*model, inputs);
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

void bench_command(const Arguments& arguments) {
  using Clock = std::chrono::steady_clock;
  auto seconds_since = [](Clock::time_point start) {
    return std::chrono::duration<double>(Clock::now() - start).count();
  };
  std::shared_ptr<Executor> model = open_model(arguments);
  std::vector<Tensor> inputs = read_inputs(arguments, model->signature().inputs);
  complete_inputs(inputs, model->signature(), parse_shapes(arguments.shapes));
  run_on(*model, inputs);  // The first run pages in the weights and the arena.
  for (size_t i = 0; i < inputs.size(); ++i) print_array("input", model->signature().inputs[i], inputs[i]);

  std::vector<double> runs, launches;
  std::vector<std::vector<double>> by_launch;
  for (Clock::time_point begin = Clock::now();
       runs.size() < 3 || (seconds_since(begin) < arguments.seconds && runs.size() < 1000000);) {
    Clock::time_point start = Clock::now();
    run_on(*model, inputs, {.launch_seconds = arguments.kernels ? &launches : nullptr});
    runs.push_back(seconds_since(start));
    by_launch.resize(launches.size());
    for (size_t i = 0; i < launches.size(); ++i) by_launch[i].push_back(launches[i]);
  }
  auto timed = by_launch.empty() ? std::vector<const runtime::Launch*>() : model->program().all_launches();
  for (size_t i = 0; i < by_launch.size(); ++i) {
    const runtime::Launch& launch = *timed[i];
    fmt::print("{:>10.1f} us  {:<48} {}\n", median(by_launch[i]) * 1e6, model->program().kernel_name(launch),
               launch.origins.back());
  }
  fmt::print("median {:.3f} ms, fastest {:.3f} ms, over {} runs on {} threads\n", median(runs) * 1e3,
             std::ranges::min(runs) * 1e3, runs.size(), runtime::resolve_threads(arguments.options.threads));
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
