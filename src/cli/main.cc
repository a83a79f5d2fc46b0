#include <CLI/CLI.hpp>
#include <csignal>

#include "cli/commands.h"

namespace ferrule::cli {
namespace {

struct CommandLine {
  CLI::App app{"Ferrule compiles a trained model into one file of native code.", "ferrule"};
  Arguments arguments;

  CLI::App* add(const char* name, const char* description, void (*command)(const Arguments&)) {
    CLI::App* sub = app.add_subcommand(name, description)->callback([this, command] { command(arguments); });
    driver::CompileOptions& options = arguments.options;
    sub->add_option(
           "model", arguments.model,
           std::string(command == compile_command || command == tune_command ? "An" : "A .frl file, an") +
               " ONNX file, a TensorFlow graph or SavedModel folder, or a module as text or JSON")
        ->required();
    sub->add_option("--target", options.target,
                    "cpu (this machine), x86-64-v2, x86-64-v3, x86-64-v4, x86-64-v4+vnni, aarch64, "
                    "aarch64+dotprod, cuda, cuda-sm70 or vulkan");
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
    if (command == compile_command || command == inspect_command) return sub;
    sub->add_option("--input", arguments.inputs, "An input and its array: x=x.npy")->allow_extra_args(false);
    sub->add_option("--threads", options.threads, "Default: the cores that this process may use")
        ->check(CLI::Range(1, 1024));
    sub->add_option_function<std::vector<std::string>>(
           "--plugin", [](const auto& paths) { std::ranges::for_each(paths, runtime::load_plugin); },
           "A library that registers functions which the model calls")
        ->allow_extra_args(false);
    return sub;
  }

  CommandLine() {
    app.require_subcommand(1)->set_version_flag("--version", "ferrule " FERRULE_VERSION);
    add("compile", "Compile a model to a .frl file", compile_command)
        ->add_option("-o,--output", arguments.output, "Default: the model's name with .frl, in this folder");
    add("run", "Run a model once", run_command)
        ->add_option("-o,--output", arguments.output,
                     "A .npz file for the outputs; without it, their first values are shown");

    CLI::App* bench = add("bench", "Time a model, making up the inputs that are not given", bench_command);
    CLI::App* profile = add("profile", "Time each kernel, beside what this machine can do", profile_command);
    for (CLI::App* timer : {bench, profile})
      timer->add_option("--seconds", arguments.seconds, "How long to measure")->check(CLI::NonNegativeNumber);
    profile->add_option("-o,--output,--trace", arguments.output,
                        "A .json file for a Chrome trace of one run");

    add("tune", "Search for faster kernels on this machine, and log them for later compiles", tune_command)
        ->add_option("--budget", arguments.budget, "How long to search: 60s, 10m or 1h")
        ->transform(CLI::AsNumberWithUnit(std::map<std::string, double>{{"s", 1}, {"m", 60}, {"h", 3600}}))
        ->check(CLI::NonNegativeNumber);

    CLI::App* inspect = add("inspect", "Describe a model", inspect_command);
    inspect->add_flag("--kernels", arguments.kernels, "Also list each launch");
    CLI::Option* ir = inspect->add_option("--ir", arguments.ir, "Print the graph in the text form")
                          ->check(CLI::IsMember({"imported", "optimized"}));
    inspect
        ->add_flag("--weights", arguments.weights,
                   "Write out large constants too, so that the text parses back")
        ->needs(ir);
  }

  int run(int argc, char** argv) {
    try {
      app.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      return app.exit(error) == 0 ? 0 : 2;
    }
    if (std::fflush(stdout) != 0) throw Error(ErrorKind::File, "cannot write to standard output");
    return 0;
  }
};

}  // namespace
}  // namespace ferrule::cli

int main(int argc, char** argv) {
  std::signal(SIGXFSZ,
              SIG_IGN);  // A limit on file size is then an error like any other, and is cleaned up after.
  try {
    return ferrule::cli::CommandLine().run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
