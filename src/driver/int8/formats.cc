#include "driver/int8/formats.h"

#include <cmath>

#include "arith/rewrite.h"
#include "kernels/cpu/rotate_rows.h"
#include "ops/quant/quantize.h"
#include "passes/passes.h"

namespace ferrule::driver::int8 {
namespace {

using enum DType;
using ops::Value;

/// In levels. A row of 16 bits is scaled to the first of these Euclidean lengths, and no column of weights
/// exceeds the second. A sum is at most their product, which fits an i32.
constexpr double row_length = 32000, column_length = 64000;

/// Chooses the levels of the weights that meet such rows.
bool scale_by_length(const Calibrated& stage, Candidate& how) {
  double longest = 1;
  for (const Layer& layer : stage.layers) longest = std::max(longest, longest_column(layer, stage.smoothing));
  how.most_level = how.format.weights == I8
                       ? INT8_MAX
                       : std::min<int64_t>(std::lround(column_length / longest), INT16_MAX);
  return stage.channels() <= 1 << 16;  // Rounding lengthens both, by up to half a level for each term.
}

/// Chooses the levels of a 16-bit input, and those of 16-bit weights. Both are as fine as leaves every sum
/// within an i32. Returns false if they would be little better than bytes.
bool spread_levels(const Calibrated& stage, Candidate& how) {
  // Winograd's transforms take up some bits of each.
  bool is_transformed = std::ranges::any_of(stage.layers, &Layer::may_use_winograd);
  double room = is_transformed ? 0x1p29 : 0x1p31, total = 1, slack = 0;
  for (const Layer& layer : stage.layers) {
    total = std::max(total, largest_sum(layer, stage.smoothing));
    slack = std::max(slack, static_cast<double>(layer.depth()) / 2);
  }
  for (int64_t count = is_transformed ? 1 << 10 : 1 << 15; count > 1 << 9; count /= 2) {
    // Many levels leave more room for what the samples did not show.
    how.grid = Grid::over(stage.smoothing.range * (count > 1 << 11 ? 1.5F : 1), count);
    auto fitting =
        static_cast<int64_t>((room / std::max(-how.grid.lowest, how.grid.highest) - slack) / total);
    how.most_level =
        how.format.weights == I8 ? INT8_MAX : std::min<int64_t>(fitting, is_transformed ? 511 : 2047);
    // Clipping makes 8-bit weights a little larger.
    if (how.format.weights == I8 ? fitting >= 150 : how.most_level >= std::max<int64_t>(count / 32, 255))
      return true;
  }
  return false;
}

/// Returns whether the format can serve the stage.
bool fit_levels(const Calibrated& stage, Candidate& how, const Target& target) {
  const Format& format = how.format;
  if (format.input == F32) {
    return format.weights != F16 || std::ranges::all_of(stage.layers, [](const Layer& layer) {
             return passes::suits_half(layer.weights, F16);
           });
  }
  if (stage.is_lookup || target.is_gpu() || target.dot_left == Unknown) return false;
  if (format.input == BF16) return target.has_matrix_unit;
  if (format.input == I16) {
    return target.dots_shorts() && (format.by_rows ? stage.works_by_rows() && scale_by_length(stage, how)
                                                   : spread_levels(stage, how));
  }
  // Rotated rows are too evenly large for `SplitRows`. With weights of 7 bits no pair can saturate.
  if (format.by_rows && target.adds_byte_pairs()) how.most_level = INT8_MAX / 2;
  return !format.by_rows || stage.rotated;
}

/// The time of one product. This models the kernels as measured with AVX2, and takes wider machines to scale
/// with their instructions.
double rate_of(const Layer& layer, double rows, const Format& format, const Target& target) {
  constexpr double many_rows = 150, by_matrices = 0.07;
  if (format.input == BF16) return 2 * by_matrices;
  double shorts = target.adds_byte_pairs() ? 0.62 : 0.52, rate = format.input == F32 ? 1 : shorts;
  if (format.input == I8) {
    double in_pairs = format.is_rotated() ? 0.47 : layer.columns() >= 64 ? 0.5 : shorts;
    double by_dots = target.dots_squares ? 0.17 : 0.27;
    rate = target.has_matrix_unit ? by_matrices : target.adds_byte_pairs() ? in_pairs : by_dots;
  }
  if (layer.may_use_winograd() && rows >= many_rows && (format.input == F32 || target.dots_shorts()))
    rate = std::min(rate, format.input == F32 ? 0.45 : shorts * (format.input == I16 ? 0.55 : 0.45));
  return rate;
}

double time_of(const Layer& layer, double input_rows, const Format& format, const Target& target) {
  constexpr double to_fetch_a_byte = 3, to_round = 5, to_scale = 3, to_decode = 3;
  double rows =
      input_rows / static_cast<double>(layer.conv ? product(ir::to_dims(layer.conv->strides))->value : 1);
  double rate = rate_of(layer, rows, format, target);
  auto weights = static_cast<double>(layer.weights.count());
  double fetching = weights * byte_size(format.weights) * to_fetch_a_byte;
  if (format.input == F32)
    return std::max(weights * (rows * rate + (format.weights == F32 ? 0 : to_decode)), fetching);
  double filling = static_cast<double>(round_up(layer.channels, 2)) / static_cast<double>(layer.channels);
  double widening = format.input == I16 && format.weights == I8 ? to_decode : 0;
  return std::max(weights * (rows * rate * filling + widening), fetching) +
         rows * static_cast<double>(layer.columns()) * to_scale +
         input_rows * static_cast<double>(layer.channels * layer.groups()) * to_round;
}

double error_of(const Calibrated& stage, const Candidate& how) {
  constexpr double noise_of_f16 = 2.1e-4;
  if (how.format.is_rotated()) {
    // The weights are spread as evenly as the rows, and so have as much error for as many levels.
    return stage.rotated->input_error * (1 + std::pow(INT8_MAX / static_cast<double>(how.most_level), 2));
  }
  if (how.format.input == BF16) {
    // A float's error follows its own size, and a level's the whole range.
    double input = 8 * noise_of_f16 * stage.spread() / stage.byte_grid().step * std::sqrt(12.0),
           weights = 8 * noise_of_f16 / std::max(stage.weight_noise(), 8 * noise_of_f16);
    return stage.input_error * input * input + stage.weight_error * weights * weights;
  }
  if (how.format.by_rows) {
    // A row's error follows its own size, as that from rounded weights does.
    double noise = std::sqrt(static_cast<double>(stage.channels()) / 12) / row_length;
    return stage.weight_error * (std::pow(noise / std::max(stage.weight_noise(), noise), 2) +
                                 std::pow(INT8_MAX / static_cast<double>(how.most_level), 2));
  }
  double input = how.format.input == F32 ? 0 : how.grid.step / stage.byte_grid().step;
  double weights = how.format.weights == F32   ? 0
                   : how.format.weights == F16 ? noise_of_f16 / std::max(stage.weight_noise(), noise_of_f16)
                                               : INT8_MAX / static_cast<double>(how.most_level);
  return stage.input_error * input * input + stage.weight_error * weights * weights;
}

Value constant(ir::Builder& builder, const std::vector<float>& numbers, Ints shape) {
  runtime::Tensor tensor = runtime::Tensor::empty(F32, std::move(shape));
  tensor.copy_from(numbers.data());
  return {builder, ir::make_constant(tensor)};
}

Value constant(ir::Builder& builder, const std::vector<float>& numbers) {
  return constant(builder, numbers, {std::ssize(numbers)});
}

Value divided(const Value& x, const Smoothing& smoothing, float step = 1) {
  return x * constant(x.builder(), map(smoothing.scale, [&](float scale) { return 1 / (scale * step); }));
}

Value rounded_input(Value x, const Smoothing& smoothing, const Candidate& how) {
  const auto& [step, lowest, highest] = how.grid;
  if (std::ranges::any_of(smoothing.shift, [](float shift) { return shift != 0; }))
    x = x - constant(x.builder(), smoothing.shift);
  x = divided(x, smoothing, step);
  if (how.format.input == F32) return x;
  if (how.format.input == I16)
    return cast(F32, cast(I16, minimum(maximum(ops::call("round", {x}), lowest), highest))) * step;
  Value zero = cast(U8, x.scalar(-lowest));
  return ops::Dequantize()(ops::Quantize()(x, x.scalar(1.0), zero), x.scalar(step), zero);
}

/// What the layers of a stage multiply. If there are `scales`, each row of their results needs one.
struct Input {
  ir::Expr rows, scales;
};

Input input_for(const Calibrated& stage, const Candidate& how, const Value& x) {
  if (!how.format.by_rows) return {rounded_input(x, stage.smoothing, how).atom()};
  if (how.format.input == I16) {
    Value rows = divided(x, stage.smoothing);  // A shift would swamp the small rows.
    Value length = maximum(sqrt(reduce("add", rows * rows, {x.rank() - 1})), 0x1p-55);
    return {cast(I32, cast(I16, ops::call("round", {rows * (row_length / length)}))).atom(),
            (length * (1 / row_length)).atom()};
  }
  const Smoothing& smoothing = stage.rotated->smoothing;
  auto [levels, scales] =
      kernels::RotateRows::apply(x, constant(x.builder(), smoothing.shift),
                                 constant(x.builder(), map(smoothing.scale, [](float s) { return 1 / s; })));
  Value zero = levels.scalar(ir::Dim(kernels::RotateRows::zero));
  return {ops::Dequantize()(levels, x.scalar(1.0), zero).atom(), scales.atom()};
}

}  // namespace

double Calibrated::weight_noise() const {
  double total = 0;
  for (const RoundedWeights& weights : byte_weights) total += weights.noise;
  return std::sqrt(total / static_cast<double>(byte_weights.size()));
}

double Calibrated::spread() const {
  double squares = 0;
  for (int64_t c = 0; c < channels(); ++c)
    squares += (input.variance(c) + std::pow(input.mean(c), 2)) / std::pow(smoothing.scale[c], 2);
  return std::sqrt(squares / static_cast<double>(channels()));
}

std::vector<Candidate> candidates_for(const Calibrated& stage, const Target& target) {
  std::vector<Candidate> all;
  for (Format format : {Format(),
                        {F32, F16},
                        {F32, I8},
                        {BF16, BF16},
                        {I16, I16, true},
                        {I16, I16},
                        {I16, I8},
                        {I8, I8, true},
                        {I8, I8}}) {
    Candidate how{format, format.input == I8 ? stage.byte_grid() : Grid(), INT8_MAX};
    if (!fit_levels(stage, how, target)) continue;
    for (const Layer& layer : stage.layers) {
      how.time += stage.is_lookup ? 0 : time_of(layer, stage.rows_in_a_run, format, target);
      how.size += static_cast<double>(layer.weights.count() * byte_size(format.weights));
    }
    constexpr double to_rotate = 20, to_find_lengths = 6;
    if (format.by_rows)
      how.time += stage.rows_in_a_run * static_cast<double>(stage.channels()) *
                  (format.is_rotated() ? to_rotate : to_find_lengths);
    how.error = all.empty() ? 0 : std::max(error_of(stage, how), 1e-14);
    if (all.empty() || how.time <= 1.05 * all[0].time) all.push_back(how);
  }
  return all;
}

Plan choose_plan(const std::vector<std::vector<Candidate>>& candidates, double budget) {
  double time = 1, size = 1;
  for (const std::vector<Candidate>& own : candidates) {
    time += own[0].time;
    size += own[0].size;
  }
  auto cost = [&](const Candidate& how) { return how.time / time + how.size / size / 2; };
  // From f32, it takes the step that saves the most for its error, for as long as one fits.
  Plan plan(candidates.size());
  while (true) {
    double best = 0;
    std::pair<size_t, size_t> step;
    for (size_t s = 0; s < plan.size(); ++s) {
      const Candidate& now = candidates[s][plan[s]];
      for (size_t i = 0; i < candidates[s].size(); ++i) {
        double added = candidates[s][i].error - now.error;
        double worth = (cost(now) - cost(candidates[s][i])) / std::max(added, 1e-20);
        if (added <= budget && worth > best) std::tie(best, step) = std::pair(worth, std::pair(s, i));
      }
    }
    if (best == 0) return plan;
    auto [s, i] = step;
    budget -= candidates[s][i].error - candidates[s][plan[s]].error;
    plan[s] = i;
  }
}

void add_replacements(const Calibrated& stage, const Candidate& how,
                      std::unordered_map<ir::Expr, Replacement>& all) {
  auto shared = std::make_shared<Input>();
  for (size_t i = 0; i < stage.layers.size() && how.format != Format(); ++i) {
    all[stage.layers[i].binding.var()] = [&stage, &how, i, shared](const ops::Values& x) {
      const Layer& layer = stage.layers[i];
      ir::Builder& b = x[0].builder();
      if (how.format.weights == F16) {
        auto halved = [](const Value& weights) { return cast(F32, round_to(F16, weights)); };
        return stage.is_lookup ? layer.repeat(halved(x[0]), x[1])
                               : layer.repeat(cast(F32, x[0]), halved(x[1]));
      }
      if (how.format.weights == BF16)
        return layer.repeat(cast(F32, round_to(BF16, x[0])), cast(F32, round_to(BF16, x[1])));
      RoundedWeights w =
          how.format.is_rotated()    ? round_rotated_weights(layer, stage.rotated->smoothing, how.most_level)
          : how.format.weights == I8 ? stage.byte_weights[i]
                                     : round_weights(layer, stage.input, stage.smoothing, how.most_level);
      w.levels.shape = ir::to_ints(x[stage.is_lookup ? 0 : 1].shape()).value_or(Ints());
      Value levels(b, ir::make_constant(w.levels));
      if (stage.is_lookup)
        return layer.repeat(ops::Dequantize()(levels, constant(b, w.scales, {layer.depth(), 1}), {}), x[1]);
      if (!shared->rows) *shared = input_for(stage, how, cast(F32, x[0]));
      Value rows(b, shared->rows), scales = constant(b, w.scales);
      // Later passes could not prove that the sums of rows of a known length fit, so those stay integers.
      if (rows.dtype() == I32)
        return cast(F32, layer.repeat(rows, cast(I32, levels))) * scales * Value(b, shared->scales);
      Value y = layer.repeat(rows, ops::Dequantize()(levels, scales, {}));
      return (shared->scales ? y * Value(b, shared->scales) : y) + constant(b, w.bias);
    };
  }
}

}  // namespace ferrule::driver::int8
