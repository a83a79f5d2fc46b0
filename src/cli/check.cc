#include "cli/commands.h"
#include "import/tensorflow/formats.h"
#include "import/tflite/import.h"
#include "ir/json.h"
#include "ir/text.h"
#include "tools/bisect.h"

namespace ferrule::cli {
namespace {

using runtime::Value;

/// Follows an error back from the outputs, each time to the worst operand that accounts for it, and describes
/// the node where none does. `graph` is a `Graph` of _command/_frameworks.py.
std::optional<std::string> trace_back(const Value& graph, double error, std::optional<double> tolerance) {
  std::span<const Value> parts = expect_tuple(graph, 2), steps = parts[0].items();
  std::optional<std::string> place;
  for (std::span<const Value> suspects = parts[1].items();;) {
    std::span<const Value> culprit;
    driver::Comparison worst;
    for (const Value& suspect : suspects) {
      std::span<const Value> step = expect_tuple(steps[suspect.to_integer()], 5);
      driver::Comparison comparison = driver::compare(step[2], step[3], tolerance);
      if (comparison.is_worse_than(worst)) std::tie(culprit, worst) = std::pair(step, comparison);
    }
    if (!worst.accounts_for(error)) return place;
    place =
        fmt::format("node {} ({}): {}", quote(culprit[0].text()), printable(culprit[1].text()), worst.how);
    error = std::max(error, worst.error);
    suspects = culprit[4].items();
  }
}

class Checker {
 public:
  explicit Checker(const Arguments& arguments)
      : arguments_(arguments), job_(open_source(arguments, "check")) {
    if (job_.options.executor == "debug")
      throw Error(ErrorKind::Value, "the debug executor is what `check` compares with, so choose another");
    model_ = driver::compile(job_.source, job_.options);
    inputs_ = read_or_make_up_inputs(arguments, model_->signature());
    result_ = run_on(*model_, inputs_);
  }

  bool agrees_with_unoptimised() const {
    driver::CompileOptions plain = job_.options;
    plain.executor = "debug";
    plain.target = "cpu";
    Value reference = run_on(*driver::compile(job_.source, plain), inputs_);
    if (compare_outputs("the unoptimised model", model_->signature().outputs_of(reference)).is_close)
      return true;
    name_first([&]() -> std::optional<std::string> {
      std::vector<Value> bound = as_arguments(inputs_);
      Ints sizes;
      model_->signature().bind(bound, sizes);
      auto found = tools::find_divergence(job_.source, job_.options, bound, arguments_.tolerance);
      if (!found) return std::nullopt;
      std::string place = found->origin ? short_origin(to_string(found->origin)) + ", in " : "";
      return fmt::format("{}{}: {}", place, found->operation, found->comparison.how);
    });
    return false;
  }

  bool agrees_with_framework() const {
    Value answer = run_framework();
    if (answer.kind() == runtime::ValueKind::String) {
      fmt::print("\nnot compared with a framework: {}\n", printable(answer.text()));
      return true;
    }
    std::span<const Value> parts = expect_tuple(answer, 3);
    driver::Comparison worst = compare_outputs(parts[0].text(), parts[1].items());
    if (worst.is_close) return true;
    name_first([&] { return trace_back(parts[2](), worst.error, arguments_.tolerance); });
    return false;
  }

 private:
  Value run_framework() const {
    if (arguments_.host.run_framework.kind() == runtime::ValueKind::None)
      return "that needs the command in Ferrule's Python package";
    std::string_view content = job_.source.content.view;
    if (ir::is_text_form(content) || ir::is_json_form(content)) return "it is in Ferrule's own language";
    if (import::tflite::is_tflite(content)) return "TensorFlow Lite's interpreter is not among them";
    const char* kind = job_.source.module                           ? "pytorch"
                       : import::tensorflow::format_of(job_.source) ? "tensorflow"
                                                                    : "onnx";
    auto names = [](const std::vector<runtime::Port>& ports) {
      std::vector<Value> list = map(ports, [](const runtime::Port& port) { return Value(port.name); });
      return Value::tuple(list);
    };
    std::vector<Value> arrays = as_arguments(inputs_);
    const driver::CompileOptions& options = arguments_.options;
    // The framework would give strings or maps where the program has numbers.
    auto is_plain = [](const runtime::Port& port) { return !port.convention.ends_with(']'); };
    if (!std::ranges::all_of(model_->signature().outputs, is_plain))
      return "it gives strings or maps; choose other tensors with --output-name";
    return arguments_.host.run_framework(kind, job_.source.path.native(), options.signature,
                                         !options.inputs.empty() || !options.outputs.empty(),
                                         names(model_->signature().inputs), Value::tuple(arrays),
                                         names(model_->signature().outputs));
  }

  /// Gives the worst.
  driver::Comparison compare_outputs(std::string_view peer, std::span<const Value> wanted) const {
    fmt::print("\nagainst {}\n", peer);
    const runtime::Signature& signature = model_->signature();
    driver::Comparison worst;
    for (size_t i = 0; i < std::min(wanted.size(), signature.outputs.size()); ++i) {
      driver::Comparison comparison =
          driver::compare(signature.outputs_of(result_)[i], wanted[i], arguments_.tolerance);
      fmt::print("{:<9}{}: {}\n", comparison.is_close ? "agrees" : "DIFFERS",
                 quote(signature.outputs[i].name), comparison.how);
      if (comparison.is_worse_than(worst)) worst = comparison;
    }
    std::fflush(stdout);
    return worst;
  }

  /// The verdict stands even if the search fails.
  static void name_first(const std::function<std::optional<std::string>()>& search) {
    try {
      std::optional<std::string> found = search();
      fmt::print("{}\n", found ? "first at " + *found
                               : "the difference goes when every node's result is made an output");
    } catch (const std::exception& error) {
      fmt::print("cannot find where the difference arises: {}\n", error.what());
    }
  }

  const Arguments& arguments_;
  Job job_;
  std::shared_ptr<runtime::Executor> model_;
  std::vector<runtime::Tensor> inputs_;
  Value result_;
};

}  // namespace

void check_command(const Arguments& arguments) {
  Checker checker(arguments);
  bool like_itself = checker.agrees_with_unoptimised(), like_framework = checker.agrees_with_framework();
  if (!like_itself || !like_framework) throw Error(ErrorKind::Value, "the results differ");
}

}  // namespace ferrule::cli
