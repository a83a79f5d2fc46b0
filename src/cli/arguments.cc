#include "cli/arguments.h"

#include <charconv>
#include <random>

#include "cli/input_files.h"
#include "import/tensorflow/formats.h"
#include "runtime/machine.h"

namespace ferrule::cli {

using runtime::Executor;
using runtime::Port;
using runtime::Tensor;

namespace {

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

bool is_artifact(const std::filesystem::path& path, std::string_view start) {
  return runtime::is_artifact(start) || path.extension() == ".frl";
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

void print_line(const char* role, const Port& port, const std::string& type) {
  fmt::print("{:<9}{}: {}\n", role, quote(port.name), type);
}

}  // namespace

Job open_source(const Arguments& arguments, std::string_view verb) {
  Job job{import::Source::from_file(arguments.model), arguments.options};
  job.options.shapes = parse_shapes(arguments.shapes);
  if (!arguments.calibration.empty()) job.options.calibration = calibration_from(arguments.calibration);
  job.options.report = [](const std::string& report) { std::fputs(report.c_str(), stderr); };
  if (is_artifact(job.source.path, job.source.content.view)) {
    throw Error(ErrorKind::Value, "{} is already compiled, and holds no graph", job.source.name())
        .hint(fmt::format("{} its source model", verb));
  }
  if (arguments.host.import_archive && job.source.content.view.starts_with("PK")) {
    job.source.module = arguments.host.import_archive(arguments.model, job.options);
    if (job.source.module) {
      job.options.shapes.clear();
      job.options.outputs.clear();
    }
  }
  return job;
}

bool is_compiled(const Arguments& arguments) {
  std::error_code unreadable;  // Looking into a pipe would use it up.
  if (std::filesystem::is_fifo(arguments.model, unreadable)) return false;
  std::filesystem::path file = import::tensorflow::graph_file(arguments.model);
  return is_artifact(file, InputFile(file).read(0, /*most=*/64).view);
}

std::shared_ptr<Executor> open_model(const Arguments& arguments) {
  if (!is_compiled(arguments)) {
    auto [source, options] = open_source(arguments, "use");
    return driver::compile(source, options);
  }
  const driver::CompileOptions& options = arguments.options;
  if (options.target != "cpu" || options.executor != "auto" || !options.outputs.empty() ||
      options.entry != "main" || !options.tuning.empty() || !options.inputs.empty() ||
      !options.signature.empty() || !options.winograd || !options.precision.empty() || options.tolerance ||
      !arguments.calibration.empty()) {
    throw Error(
        ErrorKind::Value,
        "{} is already compiled, so --target, --executor, --entry, --signature, --tuning, --no-winograd, "
        "--precision, --calibration, --tolerance, --input-name and --output-name cannot apply",
        quote(arguments.model));
  }
  return runtime::load_model(arguments.model, {.threads = options.threads});
}

void refuse_to_overwrite(const std::string& output, const std::string& input) {
  std::error_code missing;
  if (std::filesystem::equivalent(output, input, missing))
    throw Error(ErrorKind::Value, "the output {} would overwrite an input file", quote(output));
}

std::filesystem::path output_path(const Arguments& arguments, std::string_view extension) {
  std::filesystem::path file = import::tensorflow::graph_file(arguments.model);
  // A SavedModel is named after its folder.
  std::filesystem::path name =
      file == arguments.model ? file.stem() : canonical(absolute(file).parent_path()).filename();
  std::string output = arguments.output.empty() ? (name += extension).native() : arguments.output;
  refuse_to_overwrite(output, file);
  return output;
}

void write_whole(const std::filesystem::path& path, std::string_view content) {
  AtomicFile file(path);
  file.write(content);
  file.commit();
}

std::string short_origin(const std::string& origin) {
  // The file is in quotes, within which any quote is escaped.
  for (size_t at = 1; origin.starts_with('"') && at < origin.size(); at += origin[at] == '\\' ? 2 : 1) {
    if (origin[at] == '"') return origin.compare(at, 3, "\", ") == 0 ? origin.substr(at + 3) : origin;
  }
  return origin;
}

std::vector<Tensor> read_inputs(const Arguments& arguments, const std::vector<Port>& ports) {
  for (const Port& port : ports) {
    if (port.holds_strings())
      throw Error(ErrorKind::Unsupported, "input {} holds strings, and the command passes only numbers",
                  quote(port.name))
          .hint("call the model from Python");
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
    std::error_code absent;
    if (port == ports.end() && flag.find('=') != std::string::npos && !std::filesystem::exists(path, absent))
      throw Error(ErrorKind::Value, "--input {} names none of the model's inputs, which are {}", quote(flag),
                  input_names(ports));
    refuse_to_overwrite(arguments.output, path);
    read_input_file(path, ports, port != ports.end() ? &*port : nullptr, arrays);
  }
  return arrays;
}

std::vector<Tensor> read_or_make_up_inputs(const Arguments& arguments, const runtime::Signature& signature) {
  std::vector<Tensor> arrays = read_inputs(arguments, signature.inputs);
  import::ShapeSpecs shapes = parse_shapes(arguments.shapes);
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
  for (size_t i = 0; i < ports.size(); ++i) print_array("input", ports[i], arrays[i]);
  return arrays;
}

void print_port(const char* role, const Port& port) {
  bool is_plain = port.kind == runtime::PortKind::Tensor && port.dtype != DType::Unknown;
  std::string type = is_plain ? std::string(numpy_name(port.dtype)) + bracketed(port.shape) : port.type;
  if (port.holds_strings() || port.convention.starts_with("maps "))
    type += ", for " + printable(port.convention);
  print_line(role, port, port.is_optional() ? type + ", optional" : type);
}

void print_array(const char* role, const Port& port, const Tensor& array) {
  print_line(role, port,
             array.dtype == DType::Unknown ? "its default"
                                           : std::string(numpy_name(array.dtype)) + bracketed(array.shape));
}

}  // namespace ferrule::cli
