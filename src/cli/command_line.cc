#include "cli/command_line.h"

#include <dlfcn.h>

#include <CLI/CLI.hpp>
#include <csignal>

#include "cli/commands.h"
#include "ferrule/ferrule.h"

namespace ferrule::cli {
namespace {

/// The folder above that of the runtime library.
std::string installation_prefix() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&ferrule_version), &library);
  return std::filesystem::weakly_canonical(library.dli_fname).parent_path().parent_path();
}

struct CommandLine {
  CLI::App app{"Ferrule compiles a trained model into one file of native code.", "ferrule"};
  Arguments arguments;

  CLI::App* add(const char* name, const char* description, void (*command)(const Arguments&)) {
    CLI::App* sub = app.add_subcommand(name, description)->callback([this, command] {
      if (arguments.host.fetch_model) arguments.model = arguments.host.fetch_model(arguments.model);
      command(arguments);
    });
    driver::CompileOptions& options = arguments.options;
    bool needs_source = contains(std::array{compile_command, check_command, tune_command}, command);
    sub->add_option("model", arguments.model,
                    std::string(needs_source ? "An" : "A .frl file, an") +
                        " ONNX, .tflite or .pt2 file, a TensorFlow graph or SavedModel folder, a module as "
                        "text or JSON, or the name of an ONNX model on Hugging Face")
        ->required();
    sub->add_option("--target", options.target,
                    fmt::format("One of {}; or several CPUs, with commas", target_names));
    sub->add_option("--shape", arguments.shapes, "Fix or name an input's dimensions: x=1,3,h,w")
        ->allow_extra_args(false);
    sub->add_option("--output-name", options.outputs,
                    "Compute this tensor of the source, not its own outputs")
        ->allow_extra_args(false);
    sub->add_option("--input-name", options.inputs,
                    "Feed this tensor of a TensorFlow graph, and drop what leads to it")
        ->allow_extra_args(false);
    sub->add_option("--signature", options.signature, "The signature to compile, in a SavedModel");
    sub->add_option("--entry", options.entry, "The function to compile, in a text or JSON module");
    sub->add_option("--executor", options.executor, "auto, graph, vm or debug");
    sub->add_flag("!--no-cache", options.cache, "Neither use nor keep a cached compile");
    sub->add_option("--tuning", options.tuning, "A tuning log, in place of the one in the cache folder");
    sub->add_flag("!--no-winograd", options.winograd, "Compute every convolution the direct way");
    if (command != check_command && command != tune_command) {
      sub->add_option("--precision", options.precision, "int8, f16 or bf16. Default: what the source says");
      sub->add_option("--calibration", arguments.calibration,
                      "For int8, a folder of real inputs as .npy or .npz files");
      sub->add_option("--tolerance", options.tolerance,
                      "For int8, the relative L2 error that an output may gain. Default: 0.02");
    }
    if (command == compile_command || command == inspect_command) return sub;
    sub->add_option("--input", arguments.inputs,
                    "An input and its array, x=x.npy or x=input_0.pb, or a .npz file of several")
        ->allow_extra_args(false);
    sub->add_option("--threads", options.threads, "Default: the cores that this process may use")
        ->check(CLI::Range(1, 1024));
    sub->add_option_function<std::vector<std::string>>(
           "--plugin", [](const auto& paths) { std::ranges::for_each(paths, runtime::load_plugin); },
           "A library that registers functions which the model calls")
        ->allow_extra_args(false);
    return sub;
  }

  explicit CommandLine(Host host) : arguments{.host = std::move(host)} {
    app.require_subcommand(1)->set_version_flag("--version", std::string("ferrule ") + ferrule_version());
    app.add_flag_callback(
        "--prefix", [] { throw CLI::CallForVersion(installation_prefix(), 0); },
        "Print the folder that has the C interface, for CMake and pkg-config");

    CLI::App* compile = add("compile", "Compile a model to a file", compile_command);
    compile->add_option("-o,--output", arguments.output,
                        "Default: the model's name with .frl or .so, in this folder");
    compile
        ->add_option("--emit", arguments.emit,
                     "frl, or shared for a .so and a .h that need only libc and libm")
        ->check(CLI::IsMember({"frl", "shared"}));
    add("run", "Run a model once", run_command)
        ->add_option("-o,--output", arguments.output,
                     "A .npz file for the outputs, or a .npy file for the only one; without it, their first "
                     "values are shown");

    CLI::App* bench = add("bench", "Time a model, making up the inputs that are not given", bench_command);
    CLI::App* profile = add("profile", "Time each kernel, beside what this machine can do", profile_command);
    for (CLI::App* timer : {bench, profile})
      timer->add_option("--seconds", arguments.seconds, "How long to measure")->check(CLI::NonNegativeNumber);
    profile->add_option("-o,--output,--trace", arguments.output,
                        "A .json file for a Chrome trace of one run");

    add("check", "Compare a model with its unoptimised self and its framework, and find where they part",
        check_command)
        ->add_option("--tolerance", arguments.tolerance,
                     "The relative L2 error to allow. Default: 1e-4, or more for 16-bit floats")
        ->check(CLI::NonNegativeNumber);

    CLI::App* tune = add("tune", "Search for faster kernels on this machine, and log them for later compiles",
                         tune_command);
    tune->add_option("--budget", arguments.budget, "How long to search: 60s, 10m or 1h")
        ->transform(CLI::AsNumberWithUnit(std::map<std::string, double>{{"s", 1}, {"m", 60}, {"h", 3600}}))
        ->check(CLI::NonNegativeNumber);
    CLI::Option* ray = tune->add_option("--ray", arguments.ray,
                                        "Search on the nodes of this Ray cluster that have this CPU");
    tune->add_option("--share", arguments.share,
                     "Search one part of the model, such as 2/5, and keep nothing")
        ->excludes(ray);

    CLI::App* inspect = add("inspect", "Describe a model", inspect_command);
    inspect->add_flag("--kernels", arguments.kernels, "Also list each launch");
    CLI::Option* ir = inspect->add_option("--ir", arguments.ir, "Print the graph in the text form")
                          ->check(CLI::IsMember({"imported", "optimized"}));
    inspect
        ->add_flag("--weights", arguments.weights,
                   "Write out large constants too, so that the text parses back")
        ->needs(ir);
    CLI::Option* html = inspect->add_option_function<std::string>(
        "--html",
        [this](const std::string& path) {
          arguments.html = true;
          if (!path.empty()) arguments.output = path;
        },
        "Write a page with the graphs and their memory. Default: the model's name with .html");
    html->expected(0, 1)->type_name("[FILE]")->excludes(ir);
    inspect->add_option("-o,--output", arguments.output, "The file for the page")->needs(html);
    inspect->add_option("--profile", arguments.profile, "A trace from `ferrule profile`, to show in the page")
        ->needs(html);

    // The Python package takes these before it comes here.
    for (auto [name, description] : {std::pair("generate", "Continue a text with a language model"),
                                     std::pair("chat", "Talk with a language model")}) {
      app.add_subcommand(name, description)->allow_extras()->callback([] {
        throw Error(ErrorKind::Unsupported, "language models need the Python package")
            .hint("install ferrule[llm]");
      });
    }
  }

  int run(std::vector<std::string> words) {
    try {
      std::ranges::reverse(words);
      app.parse(words);
    } catch (const CLI::ParseError& error) {
      return app.exit(error) == 0 ? 0 : 2;
    }
    if (std::fflush(stdout) != 0) throw Error(ErrorKind::File, "cannot write to standard output");
    return 0;
  }
};

}  // namespace

int run_command_line(std::vector<std::string> words, const Host& host) {
  // A limit on file size is then an error like any other, and is cleaned up after.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return CommandLine(host).run(std::move(words));
  } catch (const std::exception& error) {
    std::fflush(stdout);
    std::fprintf(stderr, "error: %s\n", host.explain(error).c_str());
    return 1;
  }
}

}  // namespace ferrule::cli
