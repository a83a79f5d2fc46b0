#include "driver/int8/quantize.h"

#include <array>
#include <cmath>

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
    if (!survey.stages.empty()) {
      Findings found = calibrate(module_, survey.stages, calibrating_, request_.compile, request_.progress);
      stages_ = std::move(found.stages);
      checked_ = concat(checked_, found.hardest);
    }
    wanted_ = map(checked_, [&](const Sample& sample) { return run_sample(*original_, sample); });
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

  /// Every fourth is held out.
  void share_out(const std::vector<Sample>& samples) {
    constexpr size_t most_held_out = 64;
    for (size_t i = 0; i < samples.size(); ++i)
      (i % 4 == 1 && checked_.size() < most_held_out ? checked_ : calibrating_).push_back(samples[i]);
    held_out_ = checked_.size();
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
    std::span<double> held_out = std::span(errors).first(std::max<size_t>(held_out_, 1));
    std::ranges::sort(held_out);
    trial.worst = held_out.back();
    // The further the worst lies beyond a typical sample, the further a new input may lie beyond the worst.
    double worst = std::ranges::max(errors), spread = worst / std::max(held_out[held_out.size() / 2], 1e-30);
    trial.bound = worst * (std::clamp(spread, 1.2, 1.45) + 1 / static_cast<double>(errors.size()));
    return trial;
  }

  /// Looks for the largest budget of predicted error whose plan holds the tolerance. A measured error says
  /// how far to move, unless that would leave the gap between what has passed and what has failed.
  Trial search() const {
    constexpr int rounds_to_improve = 6;
    double tolerance = request_.tolerance, budget = std::pow(tolerance / 1.7, 2), least_failed = HUGE_VAL;
    double passed = 0, failed = HUGE_VAL;
    std::optional<Trial> best;
    for (int round = 0; !best || round < rounds_to_improve; ++round) {
      Plan plan = choose_plan(candidates_, budget);
      // Only a measurement shows that nothing will do.
      while (round == 0 && is_unchanged(plan)) plan = choose_plan(candidates_, budget = 4 * budget + 1e-14);
      double predicted = 0;
      for (size_t s = 0; s < plan.size(); ++s) predicted += candidates_[s][plan[s]].error;
      if (is_unchanged(plan) && !best) throw unreachable(least_failed);
      if (best && (predicted < 1.1 * passed || predicted >= failed)) break;
      Trial trial = try_plan(plan);
      budget =
          predicted * std::pow(0.95 * tolerance / std::clamp(trial.bound, tolerance / 8, tolerance * 8), 2);
      if (trial.bound > tolerance) {
        failed = predicted;
        least_failed = std::min(least_failed, trial.bound);
        budget = std::min(budget, predicted * (round < rounds_to_improve ? 0.9 : 0.25));
      } else {
        passed = predicted;
        if (best = std::move(trial); best->bound > 0.85 * tolerance) break;
      }
      if (budget <= 1.1 * passed || budget >= failed) budget = std::sqrt(passed * failed);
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
          format.input == boldest.input && format.weights == boldest.weights ? "for speed"
                                                                             : "for the tolerance");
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
  size_t held_out_ = 0;  ///< The first of those that are checked. The rest are the hardest of the others.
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
