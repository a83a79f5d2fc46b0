// A kernel's speed depends on what the kernels before it left in the caches, so candidates are timed in the
// whole model. One compile tries a candidate for each of several operators, and the launches' origins tell
// whose time is whose.

#include "tools/tune.h"

#include <set>

#include "driver/compare.h"
#include "tools/profile.h"

namespace ferrule::tools {
namespace {

using kernels::Choices;
using runtime::Clock;
using runtime::Tensor;

constexpr size_t most_at_once = 12;
constexpr double least_gain = 0.02, tolerance = 1e-4;

/// The matmuls or convolutions that share a key.
struct Subject {
  std::set<std::string> origins;
  Ints winograd_sides;
  std::set<const runtime::Launch*> launches;  ///< In the untuned model.
  double seconds = 0;                         ///< Of those.
  driver::Trial best;
  std::vector<Choices> tried = {{}};

  /// Without origins, as in a program built by hand, it is judged by the whole model's time.
  bool owns(const runtime::Launch& launch) const {
    return origins.contains("") || std::ranges::any_of(launch.origins, [&](const std::string& origin) {
             return origins.contains(origin);
           });
  }

  double seconds_in(const runtime::Timeline& timeline) const {
    double total = 1e-9;
    for (const runtime::TimedLaunch& call : timeline)
      total += owns(*call.launch) ? runtime::seconds_between(call.start, call.end) : 0;
    return total;
  }

  void learn(const driver::Trial& trial) {
    tried.push_back(trial.choices);
    if (trial.verdict >= driver::Verdict::Faster) best = trial;
  }

  /// The best so far with one choice changed, starting with those that matter most.
  std::optional<Choices> next() const {
    const std::vector<std::pair<int64_t Choices::*, Ints>> space = {
        {&Choices::winograd_side,
         winograd_sides.empty() ? Ints() : concat({Choices::direct}, winograd_sides)},
        {&Choices::panel_vectors, {4, 3, 2}},
        {&Choices::block_tiles, {1024, 16, 4}},
        {&Choices::depth_parts, {1, 2, 4}},
        {&Choices::tile_rows, {6, 4}}};
    for (const auto& [choice, values] : space) {
      for (int64_t value : values) {
        Choices candidate = best.choices;
        candidate.*choice = value;
        if (!contains(tried, candidate)) return candidate;
      }
    }
    return std::nullopt;
  }
};

bool is_close(const runtime::Value& got, const runtime::Value& want) {
  return driver::compare(got, want, tolerance).is_close;
}

/// The times of one thing as shares of another's, from runs that took turns.
struct Ratios {
  std::vector<double> samples;

  /// Whether more of them are below `limit` than chance would put there, by two and a half standard
  /// deviations.
  bool are_below(double limit) const {
    auto count = static_cast<double>(samples.size());
    auto below =
        static_cast<double>(std::ranges::count_if(samples, [&](double ratio) { return ratio < limit; }));
    return below >= count / 2 + 1.25 * std::sqrt(count);
  }
};

class Tuner {
 public:
  Tuner(const import::Source& source, driver::CompileOptions options, const TuneOptions& tuning)
      : source_(source),
        options_(std::move(options)),
        tuning_(tuning),
        log_(tuning.log, tuned_target(options_)) {}

  void run() {
    log_.add({});  // A log that cannot be written is better found now.
    survey();
    double longest_round = elapsed();
    for (size_t width = most_at_once;
         tuning_.searches && !tuning_.should_stop() && elapsed() + 4 * longest_round < tuning_.budget;) {
      double before = elapsed();
      driver::ChoicesByKey candidates = pick(width);
      if (candidates.empty()) break;
      width = try_out(candidates) ? most_at_once : candidates.size() / 2;
      longest_round = std::max(longest_round, elapsed() - before);
    }
    if (!tuning_.share) conclude();
  }

 private:
  using Model = std::shared_ptr<runtime::Executor>;

  double elapsed() const { return runtime::seconds_between(start_, Clock::now()); }

  Model compile_with(const driver::ChoicesByKey& choices) {
    driver::CompileOptions options = options_;
    options.cache = false;
    options.choose = [this, choices](const passes::Tunable& site) {
      Subject& subject = subjects_[site.key];
      subject.origins.insert(to_string(site.origin));
      subject.winograd_sides = site.winograd_sides;
      return choices.contains(site.key) ? choices.at(site.key) : Choices();
    };
    return driver::compile(source_, options);
  }

  runtime::Value call(const Model& model, runtime::Timeline* timeline = nullptr) const {
    return run_on(*model, inputs_, {.timeline = timeline});
  }

  void survey() {
    untuned_ = compile_with({});
    inputs_ = tuning_.inputs(untuned_->signature());
    expected_ = call(untuned_);
    Profile times = profile(*untuned_, inputs_, 0.2);
    for (auto& [key, subject] : subjects_) {
      subject.seconds = subject.seconds_in(times.timeline);
      for (const runtime::TimedLaunch& timed : times.timeline) {
        if (subject.owns(*timed.launch)) subject.launches.insert(timed.launch);
      }
    }
    int64_t known = 0;
    for (const driver::Trial& trial : log_.trials()) {
      if (!subjects_.contains(trial.key)) continue;
      subjects_[trial.key].learn(trial);
      ++known;
    }
    tuning_.report(fmt::format(
        "{:.3f} ms untuned, with {} kinds of matmul and convolution; the log has {} trials of them",
        times.seconds * 1e3, subjects_.size(), known));
  }

  /// The next candidates for the slowest subjects, no two of which share a launch.
  driver::ChoicesByKey pick(size_t width) const {
    std::vector<std::string> keys;
    auto [own, shares] = tuning_.share.value_or(Share());
    for (int64_t number = 0; const auto& [key, subject] : subjects_) {
      if (number++ % shares == own) keys.push_back(key);
    }
    std::ranges::stable_sort(keys, std::greater(),
                             [&](const std::string& key) { return subjects_.at(key).seconds; });
    driver::ChoicesByKey picked;
    std::set<const runtime::Launch*> taken;
    for (const std::string& key : keys) {
      const Subject& subject = subjects_.at(key);
      std::optional<Choices> candidate = subject.next();
      auto is_taken = [&](const runtime::Launch* launch) { return taken.contains(launch); };
      if (!candidate || subject.launches.empty() || picked.size() == width ||
          std::ranges::any_of(subject.launches, is_taken))
        continue;
      picked[key] = *candidate;
      taken.insert(subject.launches.begin(), subject.launches.end());
    }
    return picked;
  }

  /// Gives `record` the timelines of pairs of runs, each of which follows one that warms the caches for it.
  void take_turns(
      const Model& model, const Model& other, int64_t pairs, double seconds,
      const std::function<void(const runtime::Timeline&, const runtime::Timeline&)>& record) const {
    auto timeline_of = [&](const Model& which) {
      runtime::Timeline timeline;
      call(which);
      call(which, &timeline);
      return timeline;
    };
    constexpr int64_t most_pairs = 200;
    double end = elapsed() + seconds;
    for (int64_t pair = 0; pair < pairs || (elapsed() < end && pair < most_pairs); ++pair) {
      runtime::Timeline first = timeline_of(model);
      record(first, timeline_of(other));
    }
  }

  /// Returns false if one of several is wrong, so that they must be tried in smaller numbers.
  bool try_out(const driver::ChoicesByKey& candidates) {
    Model model = compile_with(candidates);
    bool is_right = is_close(call(model), expected_);
    if (!is_right && candidates.size() > 1) return false;
    std::map<std::string, Ratios> ratios;
    if (is_right) {
      take_turns(model, untuned_, 7, 0.5,
                 [&](const runtime::Timeline& ours, const runtime::Timeline& theirs) {
                   for (const auto& [key, choices] : candidates)
                     ratios[key].samples.push_back(subjects_[key].seconds_in(ours) /
                                                   subjects_[key].seconds_in(theirs));
                 });
    }
    std::vector<driver::Trial> trials;
    for (const auto& [key, choices] : candidates) {
      Subject& subject = subjects_[key];
      driver::Trial& trial = trials.emplace_back(driver::Trial{key, choices, 1, driver::Verdict::Wrong});
      if (is_right) {
        trial.time = median(ratios[key].samples);
        trial.verdict = ratios[key].are_below(subject.best.time - least_gain) ? driver::Verdict::Faster
                                                                              : driver::Verdict::NoFaster;
      }
      subject.learn(trial);
      if (trial.verdict == driver::Verdict::Faster)
        tuning_.report(fmt::format("         {:.0f}% less for {}, with {}", 100 * (1 - trial.time),
                                   printable(key), driver::describe(choices)));
    }
    log_.add(trials);
    tuning_.report(fmt::format("{:6.1f} s {} candidates tried", elapsed(), tried_ += trials.size()));
    return true;
  }

  void conclude() {
    driver::ChoicesByKey kept = log_.kept(), best = kept;
    std::vector<driver::Trial> news;
    for (const auto& [key, subject] : subjects_) {
      if (std::exchange(best[key], subject.best.choices) == subject.best.choices) continue;
      news.push_back({key, subject.best.choices, subject.best.time, driver::Verdict::Kept});
    }
    if (news.empty()) return tuning_.report("found nothing faster");

    Model model = compile_with(best);
    if (!is_close(call(model), expected_))
      return tuning_.report("together the choices change the results too much, so none is kept");
    Ratios whole;
    auto span = [](const runtime::Timeline& run) {
      return runtime::seconds_between(run.front().start, run.back().end);
    };
    take_turns(model, kept.empty() ? untuned_ : compile_with(kept), 15,
               std::min(tuning_.budget - elapsed(), 5.0),
               [&](const runtime::Timeline& ours, const runtime::Timeline& theirs) {
                 whole.samples.push_back(span(ours) / span(theirs));
               });
    if (!whole.are_below(1))
      return tuning_.report("the whole model is not clearly faster, so no new choice is kept");
    log_.add(news);
    tuning_.report(fmt::format("kept {} new choices, with which the model takes {:.1f}% less time",
                               news.size(), 100 * (1 - median(whole.samples))));
  }

  const import::Source& source_;
  driver::CompileOptions options_;
  const TuneOptions& tuning_;
  driver::TuningLog log_;
  Clock::time_point start_ = Clock::now();

  std::map<std::string, Subject> subjects_;
  Model untuned_;
  std::vector<Tensor> inputs_;
  runtime::Value expected_;
  size_t tried_ = 0;
};

}  // namespace

Target tuned_target(const driver::CompileOptions& options) {
  std::vector<Target> targets = driver::targets_of(options);
  if (targets[0].is_gpu() || options.executor == "debug")
    throw Error(ErrorKind::Unsupported, "only a CPU's optimised kernels have choices to tune");
  if (targets.size() > 1) throw Error(ErrorKind::Value, "tune for one target at a time");
  return targets[0];
}

void tune(const import::Source& source, driver::CompileOptions options, const TuneOptions& tuning) {
  Tuner(source, std::move(options), tuning).run();
}

}  // namespace ferrule::tools
