#include "driver/int8/quantize.h"

#include <array>
#include <cmath>
#include <numeric>
#include <set>

#include "passes/passes.h"

namespace ferrule::driver::int8 {
namespace {

/// A plan that has been compiled and measured.
struct Trial {
  Plan plan;
  ir::Module module;
  SharedExecutor model;
  double worst = 0;  ///< The error of the worst sample that was held out.
  double bound = 0;  ///< What the error of another input is not expected to exceed.
};

using Reasons = std::map<std::string, std::vector<Origin>>;

std::string list_layers(const std::string& heading, const std::vector<Origin>& origins) {
  constexpr int64_t most = 2;
  int64_t shown = std::min(std::ssize(origins), most);
  std::string names = join(sublist(origins, 0, shown), ", ",
                           [](const Origin& origin) { return origin ? origin.place() : "unnamed"; });
  return fmt::format("  {} {}: {}{}\n", origins.size(), heading, names,
                     shown < std::ssize(origins) ? ", ..." : "");
}

class Quantizer {
 public:
  Quantizer(const ir::Module& module, const Request& request)
      : module_(module), request_(request), original_(request.compile(module)) {}

  Quantized run() {
    share_out(collect_samples(request_.calibration, original_));
    Survey survey = find_stages(module_, request_.evaluate);
    reasons_ = std::move(survey.left_alone);
    if (!survey.stages.empty())
      stages_ = calibrate(module_, survey.stages, calibrating_, request_.compile, request_.progress);
    std::erase_if(stages_, [&](const Calibrated& stage) {
      if (!stage.was_measured())
        note(stage, stage.input.rows() == 0 ? "no sample reaches them" : "their inputs are not all finite");
      return !stage.was_measured();
    });
    candidates_ =
        map(stages_, [&](const Calibrated& stage) { return candidates_for(stage, request_.target); });
    boldest_ = choose_plan(candidates_, HUGE_VAL);
    if (is_unchanged(boldest_))
      return {module_, "int8: no layer gains from it, so the model is as it was\n" + describe(boldest_)};

    Trial best = search();
    double speed = request_.runs_target ? speed_up(*best.model) : 1;
    if (speed < slowest_speed)
      return {
          module_,
          fmt::format("int8: it ran at {:.2f} times the speed of f32, so the model is as it was\n", speed)};
    return {passes::normalize(best.module), summarise(best, speed) + describe(best.plan)};
  }

 private:
  /// Timing is not exact enough to call anything above this slower.
  static constexpr double slowest_speed = 0.95;

  /// Every fourth is held out. If those are too few to show how the error varies, some of the others are
  /// checked too.
  void share_out(const std::vector<Sample>& samples) {
    constexpr size_t fewest_checked = 8, most_checked = 64;
    for (size_t i = 0; i < samples.size(); ++i)
      (i % 4 == 1 && checked_.size() < most_checked ? checked_ : calibrating_).push_back(samples[i]);
    held_out_ = checked_.size();
    for (size_t i = 0; i < calibrating_.size() && checked_.size() < fewest_checked; ++i)
      checked_.push_back(calibrating_[i]);
    wanted_ = map(checked_, [&](const Sample& sample) { return run_sample(*original_, sample); });
  }

  static bool is_unchanged(const Plan& plan) {
    return std::ranges::all_of(plan, [](size_t i) { return i == 0; });
  }

  Trial try_plan(const Plan& plan) const {
    std::unordered_map<ir::Expr, Replacement> replacements;
    for (size_t s = 0; s < plan.size(); ++s)
      add_replacements(stages_[s], candidates_[s][plan[s]], replacements);
    Trial trial{plan, replace_layers(module_, replacements)};
    trial.model = request_.compile(trial.module);
    std::vector<double> errors;
    for (size_t i = 0; i < checked_.size(); ++i) {
      request_.progress("checking the error", i, checked_.size());
      errors.push_back(relative_error(run_sample(*trial.model, checked_[i]), wanted_[i]));
    }
    auto count = static_cast<double>(errors.size());
    double mean = std::accumulate(errors.begin(), errors.end(), 0.0) / count, variance = 0;
    for (double error : errors) variance += std::pow(error - mean, 2) / std::max(count - 1, 1.0);
    trial.worst = std::ranges::max(std::span(errors).first(std::max<size_t>(held_out_, 1)));
    trial.bound = std::max(std::ranges::max(errors) * (1.25 + 1 / count), mean + 4 * std::sqrt(variance));
    return trial;
  }

  Trial search() const {
    constexpr int rounds_to_improve = 4;
    double tolerance = request_.tolerance, budget = std::pow(tolerance / 1.7, 2), least_failed = HUGE_VAL;
    std::optional<Trial> best;
    std::set<Plan> tried;
    for (int round = 0; !best || round < rounds_to_improve; ++round) {
      Plan plan = choose_plan(candidates_, budget);
      if (is_unchanged(plan) && !best) throw unreachable(least_failed);
      double predicted = 0;
      for (size_t s = 0; s < plan.size(); ++s) predicted += candidates_[s][plan[s]].error;
      if (!tried.insert(plan).second || is_unchanged(plan)) {
        if (best) break;
        budget = predicted / 2;
        continue;
      }
      Trial trial = try_plan(plan);
      double correction = std::pow(0.95 * tolerance / std::max(trial.bound, tolerance / 8), 2);
      if (trial.bound > tolerance) {
        least_failed = std::min(least_failed, trial.bound);
        budget = predicted * std::min(correction, round < rounds_to_improve ? 0.9 : 0.25);
        continue;
      }
      budget = predicted * correction;
      if (best = std::move(trial); best->bound > 0.85 * tolerance) break;
    }
    return std::move(*best);
  }

  Error unreachable(double least_failed) const {
    Error error(ErrorKind::Value, "only f32 keeps every output within the tolerance of {:g}",
                request_.tolerance);
    if (least_failed >= 1 && std::isfinite(least_failed))
      return error.hint(
          "an output's shape or choices change with any rounding; name the floats that it is made from as "
          "the outputs");
    return error.hint(fmt::format(
        "ask for a larger tolerance, such as the default of {:g}, or leave the precision as it is",
        default_tolerance));
  }

  /// The two take turns, and each counts with its best time.
  double speed_up(const runtime::Executor& model) const {
    constexpr int fewest_turns = 5, most_turns = 2000;
    std::array<double, 2> fastest = {HUGE_VAL, HUGE_VAL};
    double spent = 0;
    for (int turn = 0; turn < most_turns &&
                       (turn < fewest_turns || spent < (fastest[0] < slowest_speed * fastest[1] ? 3 : 0.3));
         ++turn) {
      request_.progress("timing", 0, 0);
      for (size_t i = 0; i < 2; ++i) {
        runtime::Clock::time_point start = runtime::Clock::now();
        run_sample(i == 0 ? *original_ : model, checked_[0]);
        double seconds = runtime::seconds_between(start, runtime::Clock::now());
        fastest[i] = std::min(fastest[i], seconds);
        spent += seconds;
      }
    }
    return fastest[0] / fastest[1];
  }

  // ---- The report ----

  void note(const Stage& stage, const std::string& reason) {
    for (const Layer& layer : stage.layers) reasons_[reason].push_back(layer.binding.value.origin());
  }

  std::string summarise(const Trial& trial, double speed) const {
    auto size = [](const runtime::Executor& model) {
      return format_bytes(static_cast<double>(model.program().weight_bytes()));
    };
    std::string where = held_out_ == 0   ? "the only sample"
                        : held_out_ == 1 ? "1 held-out sample"
                                         : fmt::format("{} held-out samples", held_out_);
    return fmt::format("int8: error {:.1e} on {}, within {:g}; {}; weights {}, from {}\n", trial.worst, where,
                       request_.tolerance,
                       request_.runs_target ? fmt::format("{:.2f} times the speed of f32", speed)
                                            : "not timed, as this machine is not the target",
                       size(*trial.model), size(*original_));
  }

  std::string describe(const Plan& plan) const {
    Reasons lines;
    for (const auto& [reason, origins] : reasons_) lines["left as they were, since " + reason] = origins;
    size_t in_bytes = 0;
    for (size_t s = 0; s < plan.size(); ++s) {
      const Format &format = candidates_[s][plan[s]].format, &boldest = candidates_[s][boldest_[s]].format;
      if (format.weights == DType::I8 && (format.input == DType::I8 || stages_[s].is_lookup)) {
        in_bytes += stages_[s].layers.size();
        continue;
      }
      std::string heading = fmt::format(
          "in {}{}, {}", numpy_name(format.input),
          format.weights == format.input ? "" : fmt::format(" with {} weights", numpy_name(format.weights)),
          format == boldest ? "for speed" : "for the tolerance");
      for (const Layer& layer : stages_[s].layers) lines[heading].push_back(layer.binding.value.origin());
    }
    return fmt::format("  {} in int8\n{}", in_bytes, join(lines, "", [](const auto& line) {
                         return list_layers(line.first, line.second);
                       }));
  }

  const ir::Module& module_;
  const Request& request_;
  SharedExecutor original_;
  std::vector<Sample> calibrating_, checked_;
  size_t held_out_ = 0;  ///< The first of those that are checked.
  std::vector<runtime::Value> wanted_;
  std::vector<Calibrated> stages_;
  std::vector<std::vector<Candidate>> candidates_;
  Plan boldest_;
  Reasons reasons_;
};

}  // namespace

Quantized quantize(const ir::Module& module, const Request& request) {
  return Quantizer(module, request).run();
}

}  // namespace ferrule::driver::int8
