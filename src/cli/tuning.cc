// `ferrule tune`, here or on a cluster.

#include <csignal>
#include <cstdio>

#include "cli/commands.h"
#include "cli/npy.h"
#include "ir/json.h"
#include "runtime/thread_pool.h"
#include "tools/tune.h"

namespace ferrule::cli {
namespace {

using runtime::Value;

volatile std::sig_atomic_t interrupted = 0;

void report(const std::string& line) {
  fmt::print("{}\n", line);
  std::fflush(stdout);
}

std::optional<tools::Share> parse_share(const std::string& text) {
  if (text.empty()) return std::nullopt;
  int number = 0, count = 0, length = 0;
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): six digits cannot overflow.
  std::sscanf(text.c_str(), "%6d/%6d%n", &number, &count, &length);
  if (length != std::ssize(text) || number < 1 || number > count)
    throw Error(ErrorKind::Value, "--share {} is not like 2/5", quote(text));
  return tools::Share{number - 1, count};
}

/// Has each node run this command on a share of the model, and adds their trials to the log. The model
/// travels as JSON, so a node needs neither its files nor its framework.
void search_on_cluster(const Arguments& arguments, const Job& job, const tools::TuneOptions& tuning) {
  if (arguments.host.run_on_cluster.kind() == runtime::ValueKind::None)
    throw Error(ErrorKind::Unsupported, "--ray needs the command in Ferrule's Python package");
  Target target = tools::tuned_target(job.options);
  driver::TuningLog log(tuning.log, target);
  log.add({});
  size_t known = log.trials().size();

  std::vector<Value> files;
  auto send = [&](const std::string& name, std::string content) {
    Bytes bytes = Bytes::from(std::move(content));
    std::array parts = {Value(name), to_value(runtime::Tensor::view(DType::U8, {std::ssize(bytes.view)},
                                                                    bytes.view, bytes.owner))};
    files.push_back(Value::tuple(parts));
    return name;
  };
  int threads = runtime::resolve_threads(job.options.threads);
  std::vector<std::string> words = {
      "tune",
      send("model.json", ir::to_json({ir::Ref::make(import_normalized(job.source, job.options).module)})),
      "--tuning=" + send("log.jsonl", std::string(read_file(tuning.log).view)),
      "--target=" + target.name,
      "--executor=" + job.options.executor,
      fmt::format("--threads={}", threads),
      fmt::format("--budget={}", tuning.budget)};
  if (!job.options.winograd) words.emplace_back("--no-winograd");
  runtime::Signature signature = driver::compile(job.source, job.options)->signature();
  std::vector<Value> inputs = as_arguments(tuning.inputs(signature));
  Ints sizes;
  signature.bind(inputs, sizes);
  for (size_t i = 0; i < inputs.size(); ++i) {
    words.push_back(fmt::format("--input={}={}", signature.inputs[i].name,
                                send(fmt::format("{}.npy", i), to_npy(to_tensor(inputs[i])))));
  }

  std::fflush(stdout);
  std::vector<Value> line = map(words, [](const std::string& word) { return Value(word); });
  Value logs = arguments.host.run_on_cluster(arguments.ray, target.name, threads, Value::tuple(line),
                                             Value::tuple(files), "log.jsonl");
  for (const Value& text : logs.items()) {
    std::vector<driver::Trial> trials =
        driver::TuningLog("log.jsonl", target, std::string(text.text())).trials();
    log.add(sublist(trials, static_cast<int64_t>(std::min(known, trials.size())), std::ssize(trials)));
  }
  report(fmt::format("{} candidates tried on {} nodes", log.trials().size() - known, logs.items().size()));
}

}  // namespace

void tune_command(const Arguments& arguments) {
  Job job = open_source(arguments, "tune");
  std::filesystem::path log =
      job.options.tuning.empty() ? driver::TuningLog::default_path() : job.options.tuning;
  if (log.empty())
    throw Error(ErrorKind::File, "there is no cache folder for the log").hint("name a file with --tuning");
  std::optional<std::vector<runtime::Tensor>> arrays;
  auto inputs = [&](const runtime::Signature& signature) {
    return arrays ? *arrays : arrays.emplace(read_or_make_up_inputs(arguments, signature));
  };
  tools::TuneOptions tuning{arguments.budget,
                            log,
                            inputs,
                            report,
                            [] { return interrupted != 0; },
                            parse_share(arguments.share),
                            /*searches=*/arguments.ray.empty()};
  if (!tuning.searches) search_on_cluster(arguments, job, tuning);
  // The first Ctrl-C ends the search, and a second one the process.
  std::signal(SIGINT, [](int) {
    interrupted = 1;
    std::signal(SIGINT, SIG_DFL);
  });
  tools::tune(job.source, job.options, tuning);
  report("the log is " + quote(log.native()));
}

}  // namespace ferrule::cli
