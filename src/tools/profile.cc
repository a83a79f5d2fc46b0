#include "tools/profile.h"

#include <nlohmann/json.hpp>
#include <unordered_map>

namespace ferrule::tools {
namespace {

using runtime::seconds_between;
using runtime::TimedLaunch;

LaunchProfile profile_of(const TimedLaunch& call) {
  LaunchProfile launch{call.program->kernel_name(*call.launch)};
  for (const std::string& origin : call.launch->origins) {
    if (!origin.empty() && !contains(launch.origins, origin)) launch.origins.push_back(origin);
  }
  return launch;
}

/// Numbers the launches of a timeline in the order of their first calls.
using LaunchNumbers = std::unordered_map<const runtime::Launch*, size_t>;

std::vector<LaunchProfile> add_up_work(const runtime::Timeline& timeline, LaunchNumbers& numbers) {
  std::vector<LaunchProfile> launches;
  std::vector<double> weights_at_last_call;
  double weights_read = 0, distinct_weights = 0;
  for (const TimedLaunch& call : timeline) {
    auto [entry, is_new] = numbers.try_emplace(call.launch, launches.size());
    if (is_new) {
      launches.push_back(profile_of(call));
      weights_at_last_call.push_back(weights_read);
      distinct_weights += static_cast<double>(call.weight_bytes);
    }
    LaunchProfile& launch = launches[entry->second];
    launch.weights_in_use += weights_read - std::exchange(weights_at_last_call[entry->second], weights_read);
    ++launch.calls;
    launch.flops += static_cast<double>(call.flops);
    launch.bytes += static_cast<double>(call.bytes);
    launch.weight_bytes += static_cast<double>(call.weight_bytes);
    weights_read += static_cast<double>(call.weight_bytes);
  }
  for (LaunchProfile& launch : launches) {
    double in_loop =
        launch.calls > 1 ? launch.weights_in_use / static_cast<double>(launch.calls - 1) : HUGE_VAL;
    launch.weights_in_use = std::min(in_loop, distinct_weights);
  }
  return launches;
}

}  // namespace

double median(std::vector<double> samples) {
  auto middle = samples.begin() + std::ssize(samples) / 2;
  std::ranges::nth_element(samples, middle);
  return *middle;
}

double LaunchProfile::least_seconds(Roofline& machine) const {
  return std::max({flops / machine.flops_per_second(),
                   bytes / machine.bytes_per_second(bytes / static_cast<double>(calls)),
                   weight_bytes / machine.bytes_per_second(weights_in_use)});
}

Profile profile(const runtime::Executor& model, const std::vector<runtime::Tensor>& inputs, double seconds,
                bool times_launches) {
  constexpr size_t most_runs = 100'000;
  runtime::Timeline timeline;
  runtime::RunOptions options{.timeline = times_launches ? &timeline : nullptr};
  run_on(model, inputs, options);
  LaunchNumbers numbers;
  Profile result{.fastest = HUGE_VAL, .launches = add_up_work(timeline, numbers)};

  std::vector<double> runs;
  std::vector<std::vector<double>> by_launch(numbers.size());
  for (double spent = 0; runs.size() < 3 || (spent < seconds && runs.size() < most_runs);
       spent += runs.back()) {
    timeline.clear();
    runtime::Clock::time_point start = runtime::Clock::now();
    run_on(model, inputs, options);
    runs.push_back(seconds_between(start, runtime::Clock::now()));
    for (std::vector<double>& samples : by_launch) samples.push_back(0);
    for (const TimedLaunch& call : timeline) {
      if (auto number = numbers.find(call.launch); number != numbers.end())
        by_launch[number->second].back() += seconds_between(call.start, call.end);
    }
    if (runs.back() < result.fastest)
      std::tie(result.fastest, result.timeline) = std::pair(runs.back(), timeline);
  }
  result.seconds = median(runs);
  result.runs = std::ssize(runs);
  for (size_t i = 0; i < by_launch.size(); ++i) result.launches[i].seconds = median(by_launch[i]);
  return result;
}

std::string to_chrome_trace(const Profile& profile, Roofline* machine) {
  using Json = nlohmann::ordered_json;
  LaunchNumbers numbers;
  std::vector<LaunchProfile> launches = add_up_work(profile.timeline, numbers);
  Json events = Json::array();
  for (const TimedLaunch& call : profile.timeline) {
    const LaunchProfile& launch = launches[numbers[call.launch]];
    double seconds = std::max(seconds_between(call.start, call.end), 1e-9);
    Json figures = {{"nodes", launch.origins},
                    {"GFLOP/s", static_cast<double>(call.flops) / seconds / 1e9},
                    {"GB/s", static_cast<double>(call.bytes) / seconds / 1e9}};
    if (machine != nullptr)
      figures["share of roofline"] =
          launch.least_seconds(*machine) / static_cast<double>(launch.calls) / seconds;
    events.push_back({{"name", launch.kernel},
                      {"ph", "X"},
                      {"pid", 0},
                      {"tid", 0},
                      {"ts", seconds_between(profile.timeline[0].start, call.start) * 1e6},
                      {"dur", seconds * 1e6},
                      {"args", figures}});
  }
  return Json{{"traceEvents", events}}.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace ferrule::tools
