// The commands that time a model.

#include "cli/commands.h"
#include "import/tensorflow/formats.h"
#include "runtime/thread_pool.h"
#include "tools/profile.h"

namespace ferrule::cli {
namespace {

tools::Profile time_model(const runtime::Executor& model, const Arguments& arguments, bool times_launches) {
  std::vector<runtime::Tensor> inputs = read_or_make_up_inputs(arguments, model.signature());
  tools::Profile profile = tools::profile(model, inputs, arguments.seconds, times_launches);
  fmt::print("median {:.3f} ms, fastest {:.3f} ms, over {} runs on {} threads\n", profile.seconds * 1e3,
             profile.fastest * 1e3, profile.runs, runtime::resolve_threads(arguments.options.threads));
  return profile;
}

std::string describe_nodes(const std::vector<std::string>& origins) {
  constexpr int64_t most = 3;
  int64_t shown = std::min(std::ssize(origins), most);
  std::string text = join(sublist(origins, 0, shown), ", ", [](const std::string& origin) {
    std::string place = short_origin(origin);
    return place.starts_with("node \"") ? place.substr(5) : place;
  });
  return shown < std::ssize(origins) ? fmt::format("{} and {} more", text, origins.size() - shown) : text;
}

void print_table(tools::Profile profile, tools::Roofline* machine) {
  std::ranges::stable_sort(profile.launches, std::greater(), &tools::LaunchProfile::seconds);
  auto print_row = [&](const tools::LaunchProfile& row, double least_seconds) {
    double seconds = std::max(row.seconds, 1e-9);
    fmt::print("{:>10.1f} {:>5.1f}% {:>6} {:>8.1f} {:>7.1f} {:>9}  {:<44} {}\n", seconds * 1e6,
               100 * seconds / profile.seconds, row.calls, row.flops / seconds / 1e9,
               row.bytes / seconds / 1e9,
               machine != nullptr ? fmt::format("{:.0f}%", 100 * least_seconds / seconds) : "", row.kernel,
               describe_nodes(row.origins));
  };
  fmt::print("\n{:>10} {:>6} {:>6} {:>8} {:>7} {:>9}  {:<44} nodes\n", "us", "time", "calls", "GFLOP/s",
             "GB/s", "roofline", "kernel");
  tools::LaunchProfile whole{.kernel = "the whole run", .seconds = profile.seconds};
  double least_in_all = 0;
  for (const tools::LaunchProfile& launch : profile.launches) {
    double least = machine != nullptr ? launch.least_seconds(*machine) : 0;
    print_row(launch, least);
    least_in_all += least;
    whole.calls += launch.calls;
    whole.flops += launch.flops;
    whole.bytes += launch.bytes;
    whole.weights_in_use = std::max(whole.weights_in_use, launch.weights_in_use);
  }
  print_row(whole, least_in_all);
  if (machine == nullptr) return;
  fmt::print("\nroofline {:.0f} GFLOP/s, and {:.1f} GB/s from {} of weights\n",
             machine->flops_per_second() / 1e9, machine->bytes_per_second(whole.weights_in_use) / 1e9,
             format_bytes(whole.weights_in_use));
}

}  // namespace

void bench_command(const Arguments& arguments) {
  time_model(*open_model(arguments), arguments, /*times_launches=*/false);
}

void profile_command(const Arguments& arguments) {
  refuse_to_overwrite(arguments.output, import::tensorflow::graph_file(arguments.model));
  if (arguments.options.executor == "debug")
    throw Error(ErrorKind::Value, "the debug executor has no fused kernels to profile");
  std::shared_ptr<runtime::Executor> model = open_model(arguments);
  tools::Profile profile = time_model(*model, arguments, /*times_launches=*/true);
  std::optional<tools::Roofline> cpu;
  tools::Roofline* machine =
      model->device().empty() ? &cpu.emplace(runtime::resolve_threads(arguments.options.threads)) : nullptr;
  print_table(profile, machine);
  if (!arguments.output.empty()) write_whole(arguments.output, to_chrome_trace(profile, machine));
}

}  // namespace ferrule::cli
