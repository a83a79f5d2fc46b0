#include "driver/int8/observer.h"

#include <atomic>
#include <cmath>
#include <map>
#include <random>

#include "driver/compare.h"
#include "ferrule/function.h"
#include "kernels/cpu/byte_scale.h"
#include "kernels/cpu/rotate_rows.h"

namespace ferrule::driver::int8 {
namespace {

using ops::Value;

class Observer {
 public:
  /// It is given a copy of the tensor, which it may change.
  using Tap = std::function<void(Calibrated& stage, std::span<float> rows)>;

  Observer(const ir::Module& module, std::vector<Calibrated>& stages, const Compile& compile)
      : stages_(stages) {
    std::unordered_map<ir::Expr, Replacement> replacements;
    std::vector<ir::Expr> shown(stages.size());
    for (size_t s = 0; s < stages.size(); ++s) {
      for (const Layer& layer : stages[s].layers) {
        replacements[layer.binding.var()] = [&, s](const ops::Values& x) {
          if (stages[s].is_lookup) return show(s, layer.repeat(x[0], x[1]));
          if (!shown[s]) shown[s] = show(s, x[0]).atom();
          return layer.repeat({x[0].builder(), shown[s]}, cast(DType::F32, x[1]));
        };
      }
    }
    model_ = compile(replace_layers(module, replacements));
    runtime::register_function(
        name_, runtime::make_variadic([this](std::span<runtime::Value> args) { return see(args); }));
  }
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  ~Observer() { runtime::register_function(name_, {}, /*replace=*/true); }

  /// Taps every stage, or `only` one.
  runtime::Value run(const Sample& sample, Tap tap, const Calibrated* only = nullptr) {
    std::tie(tap_, only_) = std::pair(std::move(tap), only);
    return run_sample(*model_, sample);
  }

 private:
  Value show(size_t stage, const Value& tensor) const {
    Value x = cast(DType::F32, tensor), number(x.builder(), x.builder().scalar(static_cast<int64_t>(stage)));
    ir::TensorInfo info = info_of(x.atom());
    ir::Type type = ir::Type::make(
        ir::FuncType{.params = {info_of(number.atom()).type(), info.type()}, .result = info.type()});
    ir::Expr function = x.builder().bind(ir::Extern{name_, type}), result = make_var("", info);
    x.builder().bind(result, ir::Expr::make(ir::Call{function, {number.atom(), x.atom()}}));
    return {x.builder(), result};
  }

  runtime::Value see(std::span<runtime::Value> args) {
    Calibrated& stage = stages_[args[0].to_integer()];
    if (!tap_ || (only_ != nullptr && only_ != &stage)) return args[1];
    runtime::Tensor given = to_tensor(args[1]), copy = runtime::Tensor::empty(given.dtype, given.shape);
    copy.copy_from(given.data);
    tap_(stage, {static_cast<float*>(copy.data), static_cast<size_t>(copy.count())});
    return to_value(copy);
  }

  static inline std::atomic<int64_t> serial = 0;
  std::string name_ = fmt::format("ferrule.calibration.{}", ++serial);
  std::vector<Calibrated>& stages_;
  SharedExecutor model_;
  Tap tap_;
  const Calibrated* only_ = nullptr;
};

/// Calls `visit` with each element and its channel.
template <class Visit>
void for_each_element(const Calibrated& stage, std::span<float> rows, Visit visit) {
  auto channels = static_cast<size_t>(stage.channels());
  for (; !rows.empty(); rows = rows.subspan(channels)) {
    for (size_t c = 0; c < channels; ++c) visit(rows[c], c);
  }
}

bool has_levels(const Calibrated& stage) { return stage.was_measured() && !stage.is_lookup; }

void round_input(const Calibrated& stage, std::span<float> rows) {
  const auto& [shift, scale, range] = stage.smoothing;
  Grid grid = stage.byte_grid();
  for_each_element(stage, rows, [&](float& x, size_t c) {
    x = grid.level_of(stage.smoothing(x, c)) * grid.step * scale[c] + shift[c];
  });
}

void round_rotated_input(const Calibrated& stage, std::span<float> rows) {
  const Smoothing& smoothing = stage.rotated->smoothing;
  int64_t block = kernels::RotateRows::block_for(stage.channels());
  for_each_element(stage, rows, [&](float& x, size_t c) { x = smoothing(x, c); });
  rotate(rows, block);
  for (std::span rest = rows; !rest.empty(); rest = rest.subspan(stage.channels())) {
    std::span row = rest.first(stage.channels());
    auto [low, high] = std::ranges::minmax(row);
    float step = std::max({-low, high, 0x1p-120F}) / kernels::ByteScale::highest_level;
    for (float& x : row) x = nearest(x / step) * step / static_cast<float>(block);
  }
  rotate(rows, block);
  for_each_element(stage, rows, [&](float& x, size_t c) { x = x * smoothing.scale[c] + smoothing.shift[c]; });
}

bool may_rotate(const Stage& stage) {
  return stage.works_by_rows() && kernels::RotateRows::block_for(stage.channels()) > 0;
}

/// Rounded weights leak a little of every channel into the others, in the same way for every row. So their
/// error survives pooling, as that of an input would not, and an outlier's reaches all of its row.
void imitate_rounded_weights(const Calibrated& stage, std::span<float> rows) {
  constexpr int leaks = 8;
  auto channels = static_cast<size_t>(stage.channels());
  auto scale = [&](size_t c) { return stage.is_lookup ? 1 : stage.smoothing.scale[c]; };
  double size = 0;
  for (const RoundedWeights& weights : stage.byte_weights) size += weights.own_noise;
  size = std::sqrt(size / static_cast<double>(stage.byte_weights.size() * leaks));

  std::minstd_rand random(rows.size());
  std::vector<std::pair<size_t, float>> sources(channels * leaks);
  for (auto& [from, gain] : sources) {
    from = random() % channels;
    gain = static_cast<float>(std::bernoulli_distribution()(random) ? size : -size);
  }
  std::vector<float> centred(channels);
  for (; !rows.empty(); rows = rows.subspan(channels)) {
    for (size_t c = 0; c < channels; ++c)
      centred[c] = (rows[c] - (stage.is_lookup ? 0 : stage.input.mean(static_cast<int64_t>(c)))) / scale(c);
    for (size_t c = 0; c < channels; ++c) {
      float leaked = 0;
      for (const auto& [from, gain] : std::span(sources).subspan(c * leaks, leaks))
        leaked += centred[from] * gain;
      rows[c] += leaked * scale(c);
    }
  }
}

/// Samples differ tenfold in how much rounding moves their outputs. These are the few that it moves most.
std::vector<Sample> hardest_of(const std::vector<Sample>& samples, Observer& observer,
                               const emit::Progress& progress) {
  constexpr size_t most_tried = 32, most_kept = 8;
  size_t tried = std::min(samples.size(), most_tried);
  std::multimap<double, Sample, std::greater<>> by_error;
  for (size_t i = 0; i < tried; ++i) {
    progress("finding the hardest samples", i, tried);
    const Sample& sample = samples[i * samples.size() / tried];
    runtime::Value rounded = observer.run(sample, [](const Calibrated& stage, std::span<float> rows) {
      if (has_levels(stage)) round_input(stage, rows);
    });
    by_error.emplace(relative_error(rounded, observer.run(sample, nullptr)), sample);
  }
  return sublist(map(by_error, [](const auto& entry) { return entry.second; }), 0,
                 static_cast<int64_t>(std::min(tried, most_kept)));
}

/// All stages are tried on the same samples, or else those that drew easy ones would seem harmless.
void measure_sensitivities(Observer& observer, std::vector<Calibrated>& stages,
                           const std::vector<Sample>& samples, const emit::Progress& progress) {
  // One sample gives a rough figure. A small model can afford more.
  constexpr double affordable_products = 1e12;
  constexpr size_t most_samples = 4;
  double products = 1;
  for (const Calibrated& stage : stages) {
    for (const Layer& layer : stage.layers)
      products += stage.is_lookup
                      ? 0
                      : stage.rows_in_a_run * static_cast<double>(layer.weights.count() * std::ssize(stages));
  }
  size_t turns = std::clamp<size_t>(static_cast<size_t>(affordable_products / products), 1,
                                    std::min(samples.size(), most_samples));
  std::vector<runtime::Value> wanted(turns);
  for (size_t i = 0; i < turns; ++i) wanted[i] = observer.run(samples[i], nullptr);

  for (size_t s = 0; s < stages.size(); ++s) {
    progress("measuring each layer's error", s, stages.size());
    auto error_from = [&](const Observer::Tap& disturb) {
      double total = 0;
      for (size_t i = 0; i < turns; ++i)
        total += std::pow(relative_error(observer.run(samples[i], disturb, &stages[s]), wanted[i]), 2);
      return total / static_cast<double>(turns);
    };
    if (has_levels(stages[s])) stages[s].input_error = error_from(round_input);
    if (stages[s].rotated) stages[s].rotated->input_error = error_from(round_rotated_input);
    if (stages[s].was_measured()) stages[s].weight_error = error_from(imitate_rounded_weights);
  }
}

}  // namespace

Findings calibrate(const ir::Module& module, const std::vector<Stage>& stages,
                   const std::vector<Sample>& samples, const Compile& compile,
                   const emit::Progress& progress) {
  std::vector<Calibrated> all = map(stages, [](const Stage& stage) { return Calibrated{stage}; });
  Observer observer(module, all, compile);
  std::vector<int64_t> runs(all.size());
  for (size_t i = 0; i < samples.size(); ++i) {
    progress("finding ranges", i, samples.size());
    observer.run(samples[i], [&](Calibrated& stage, std::span<float> rows) {
      // A sample in the very middle is shared between the halves.
      size_t halves = 2 * i + 1 < samples.size() ? 2 : 2 * i + 1 == samples.size() ? 1 : 0;
      size_t early = rows.size() / stage.channels() * halves / 2 * stage.channels();
      stage.input.add(rows.first(early), 0);
      stage.input.add(rows.subspan(early), 1);
      ++runs[&stage - all.data()];
    });
  }
  for (size_t s = 0; s < all.size(); ++s) {
    progress("rounding weights", s, all.size());
    Calibrated& stage = all[s];
    if (stage.is_lookup) stage.byte_weights = {round_table(stage.layers[0])};
    if (!has_levels(stage)) continue;
    stage.rows_in_a_run = static_cast<double>(stage.input.rows()) / static_cast<double>(runs[s]);
    stage.smoothing = Smoothing::choose(stage, stage.input);
    stage.byte_weights = map(stage.layers, [&](const Layer& layer) {
      return round_weights(layer, stage.input, stage.smoothing, INT8_MAX);
    });
    if (may_rotate(stage)) stage.rotated = {Smoothing::before_rotating(stage, stage.input)};
  }
  std::vector<Sample> hardest = hardest_of(samples, observer, progress);
  measure_sensitivities(observer, all, hardest, progress);
  return {all, hardest};
}

double relative_error(const runtime::Value& got, const runtime::Value& want) {
  return std::min(compare(got, want, /*tolerance=*/0).error, 1e3);
}

}  // namespace ferrule::driver::int8
