#include "driver/int8/rounding.h"

#include <cmath>

#include "kernels/cpu/rotate_rows.h"

namespace ferrule::driver::int8 {
namespace {

using Floats = std::vector<float>;

/// Calls `visit` with each weight, the channel that it multiplies, and its column.
template <class Visit>
void for_each_weight(const Layer& layer, Visit visit) {
  int64_t filters = layer.columns() / layer.groups();
  for (int64_t k = 0; k < layer.depth(); ++k) {
    std::span<const float> row = layer.row(k);
    for (int64_t group = 0; group < layer.groups(); ++group) {
      int64_t channel = group * layer.channels + k % layer.channels;
      for (int64_t column = group * filters; column < (group + 1) * filters; ++column)
        visit(row[column], channel, column);
    }
  }
}

/// The variance of each channel once it is divided by its scale. None is quite 0: other inputs may stir it.
Floats smoothed_variances(const Moments& input, const Floats& scale) {
  Floats variances = map(iota(0, std::ssize(scale)), [&](int64_t c) { return input.variance(c); });
  float least = std::max(std::ranges::max(variances) * 1e-6F, 1e-20F);
  for (size_t c = 0; c < scale.size(); ++c)
    variances[c] = std::max(variances[c], least) / (scale[c] * scale[c]);
  return variances;
}

/// Of smoothed weights. The variances are those of the results, if the channels were independent.
struct Columns {
  Floats largest, squares, variances, input_variances;

  Columns(const Layer& layer, const Floats& scale, const Floats& of_channels)
      : largest(layer.columns()), squares(largest), variances(largest), input_variances(largest) {
    for_each_weight(layer, [&](float weight, int64_t c, int64_t n) {
      weight *= scale[c];
      largest[n] = std::max(largest[n], std::abs(weight));
      squares[n] += weight * weight;
      variances[n] += weight * weight * of_channels[c];
      input_variances[n] += of_channels[c];
    });
  }

  /// Each column counts alike, since a norm often follows.
  double mean_relative(const std::function<double(size_t column)>& error) const {
    double total = 0;
    for (size_t n = 0; n < variances.size(); ++n) total += variances[n] > 0 ? error(n) / variances[n] : 0;
    return total / static_cast<double>(variances.size());
  }
};

double noise_in_bytes(const Stage& stage, const Moments& input, const Smoothing& smoothing) {
  Floats variances = smoothed_variances(input, smoothing.scale);
  double step = Grid::over(smoothing.range, 256).step, total = 0;
  for (const Layer& layer : stage.layers) {
    Columns columns(layer, smoothing.scale, variances);
    total += columns.mean_relative([&](size_t n) {
      return (step * step * columns.squares[n] +
              std::pow(columns.largest[n] / INT8_MAX, 2) * columns.input_variances[n]) /
             12;
    });
  }
  return total;
}

/// As shares of the largest, but none far below it: a few samples may not have shown all that a channel does.
Floats as_shares(Floats sizes) {
  float largest = std::ranges::max(sizes);
  for (float& size : sizes) size = largest > 0 ? std::max(size / largest, 1.F / 64) : 1;
  return sizes;
}

/// How large each channel's weights are, beside the others in their columns.
Floats weight_of_channels(const Stage& stage) {
  Floats ones(stage.channels(), 1), squares(stage.channels());
  for (const Layer& layer : stage.layers) {
    Floats unit =
        map(Columns(layer, ones, ones).squares, [](float total) { return total > 0 ? 1 / total : 0; });
    for_each_weight(layer,
                    [&](float weight, int64_t c, int64_t n) { squares[c] += weight * weight * unit[n]; });
  }
  return map(squares, [](float total) { return std::sqrt(total); });
}

void store_level(const runtime::Tensor& levels, int64_t i, float level) {
  if (levels.dtype == DType::I8) {
    static_cast<int8_t*>(levels.data)[i] = static_cast<int8_t>(level);
  } else {
    static_cast<int16_t*>(levels.data)[i] = static_cast<int16_t>(level);
  }
}

Grid symmetric(float largest, int64_t most) {
  auto highest = static_cast<float>(most);
  return {std::isnormal(largest / highest) ? largest / highest : 1, -highest, highest};
}

Range smoothed_range(const Smoothing& smoothing, const Ranges& ranges) {
  Range all{0, 0};
  for (size_t c = 0; c < ranges.size(); ++c)
    all = all | Range{smoothing(ranges[c].low, c), smoothing(ranges[c].high, c)};
  return all;
}

/// A `strength` of 0 leaves the channels as they are, and 1 makes them all alike.
Smoothing fit(const Ranges& ranges, const Floats& shift, const Floats& weight, float strength) {
  Ints channels = iota(0, std::ssize(ranges));
  Floats reach = as_shares(map(channels, [&](int64_t c) {
    return std::max({ranges[c].high - shift[c], shift[c] - ranges[c].low, 0.F});
  }));
  Smoothing smoothing{shift,
                      map(channels, [&](int64_t c) { return std::pow(reach[c] / weight[c], strength); })};
  smoothing.range = smoothed_range(smoothing, ranges);
  return smoothing;
}

/// It is fitted to each half of the samples and tried on the other. So a smoothing that has merely learnt
/// which channels were quiet in them pays for that in room.
Smoothing fit_with_room(const Moments& input, const Floats& shift, const Floats& weight, float strength) {
  constexpr float least_room = 1.1, most_room = 4;
  float excess = 1;
  for (size_t half : {0, 1}) {
    Smoothing fitted = fit(input.ranges_in_half(half), shift, weight, strength);
    Range both = fitted.range | smoothed_range(fitted, input.ranges_in_half(1 - half));
    excess =
        std::max(excess, (both.high - both.low) / std::max(fitted.range.high - fitted.range.low, 1e-30F));
  }
  Smoothing smoothing = fit(input.ranges(), shift, weight, strength);
  smoothing.range = smoothing.range * std::min(least_room * std::pow(excess, 0.75F), most_room);
  return smoothing;
}

/// The levels of each column of smoothed weights, and the variance that rounding to them adds to its results.
struct ColumnGrids {
  std::vector<Grid> grids;
  Floats errors;

  ColumnGrids(const Layer& layer, const Floats& scale, const Floats& variances, const Floats& largest,
              int64_t most)
      : grids(layer.columns()), errors(layer.columns(), HUGE_VALF) {
    for (float share : most > INT8_MAX ? Floats{1} : Floats{1, 0.93, 0.85}) {
      std::vector<Grid> tried = map(largest, [&](float size) { return symmetric(size * share, most); });
      Floats own(tried.size());
      for_each_weight(layer, [&](float weight, int64_t c, int64_t n) {
        weight *= scale[c];
        float error = tried[n].level_of(weight) * tried[n].step - weight;
        own[n] += error * error * variances[c];
      });
      for (size_t n = 0; n < tried.size(); ++n) {
        if (own[n] <= errors[n]) std::tie(errors[n], grids[n]) = std::pair(own[n], tried[n]);
      }
    }
  }

  Floats steps() const {
    return map(grids, [](const Grid& grid) { return grid.step; });
  }
};

}  // namespace

Smoothing Smoothing::choose(const Stage& stage, const Moments& input) {
  // Padding must stay 0, and the many zeros of a ReLU should stay exact.
  bool shifts = std::ranges::any_of(input.ranges(), [](const Range& range) { return range.low < 0; }) &&
                std::ranges::none_of(
                    stage.layers, [](const Layer& layer) { return layer.conv && layer.conv->is_padded(); });
  Floats shift = map(iota(0, stage.channels()), [&](int64_t c) { return shifts ? input.mean(c) : 0; }),
         weight = as_shares(weight_of_channels(stage));
  std::vector<Smoothing> tried = map(
      Floats{0, 0.25, 0.5}, [&](float strength) { return fit_with_room(input, shift, weight, strength); });
  std::vector<double> noise =
      map(tried, [&](const Smoothing& each) { return noise_in_bytes(stage, input, each); });
  noise[0] *= 0.7;  // A small gain is not worth the risk.
  return tried[std::ranges::min_element(noise) - noise.begin()];
}

Smoothing Smoothing::before_rotating(const Stage& stage, const Moments& input) {
  Ints channels = iota(0, stage.channels());
  Floats spread = as_shares(map(channels, [&](int64_t c) { return std::sqrt(input.variance(c)); })),
         weight = as_shares(weight_of_channels(stage));
  return {map(channels, [&](int64_t c) { return input.mean(c); }),
          map(channels, [&](int64_t c) { return std::sqrt(spread[c] / weight[c]); })};
}

RoundedWeights round_weights(const Layer& layer, const Moments& input, const Smoothing& smoothing,
                             int64_t most) {
  Floats variances = smoothed_variances(input, smoothing.scale);
  Columns columns(layer, smoothing.scale, variances);
  ColumnGrids chosen(layer, smoothing.scale, variances, columns.largest, most);
  const std::vector<Grid>& best = chosen.grids;
  runtime::Tensor levels =
      runtime::Tensor::empty(most > INT8_MAX ? DType::I16 : DType::I8, layer.weights.shape);
  Floats means = map(iota(0, std::ssize(variances)), [&](int64_t c) { return input.mean(c); });
  Floats smoothed = map(iota(0, std::ssize(means)), [&](int64_t c) { return smoothing(means[c], c); });
  std::vector<double> bias(layer.columns());
  int64_t next = 0;
  double error = 0, size = 0;
  for_each_weight(layer, [&](float weight, int64_t c, int64_t n) {
    float own = weight * smoothing.scale[c], level = best[n].level_of(own);
    store_level(levels, next++, level);
    bias[n] +=
        static_cast<double>(means[c]) * weight - static_cast<double>(smoothed[c]) * level * best[n].step;
    error += std::pow(level * best[n].step - own, 2);
    size += own * own;
  });
  return {levels, chosen.steps(), Floats(bias.begin(), bias.end()),
          columns.mean_relative([&](size_t n) { return chosen.errors[n]; }), size > 0 ? error / size : 0};
}

RoundedWeights round_rotated_weights(const Layer& layer, const Smoothing& smoothing, int64_t most) {
  int64_t block = kernels::RotateRows::block_for(layer.channels), next = 0;
  Layer rotated = layer;
  rotated.weights = runtime::Tensor::empty(DType::F32, layer.weights.shape);
  std::span weights(static_cast<float*>(rotated.weights.data), rotated.weights.count());
  std::vector<double> bias(layer.columns());
  for_each_weight(layer, [&](float weight, int64_t c, int64_t n) {
    weights[next++] = weight * smoothing.scale[c] / static_cast<float>(block);
    bias[n] += static_cast<double>(smoothing.shift[c]) * weight;
  });
  rotate(weights, block, layer.columns());

  Floats ones(layer.channels, 1);
  ColumnGrids chosen(rotated, ones, ones, Columns(rotated, ones, ones).largest, most);
  runtime::Tensor levels = runtime::Tensor::empty(DType::I8, layer.weights.shape);
  next = 0;
  for_each_weight(rotated, [&](float weight, int64_t, int64_t n) {
    store_level(levels, next++, chosen.grids[n].level_of(weight));
  });
  return {levels, chosen.steps(), Floats(bias.begin(), bias.end())};
}

void rotate(std::span<float> matrix, int64_t block, int64_t columns) {
  for (int64_t distance = columns; distance < block * columns; distance *= 2) {
    for (auto low = matrix.begin(); low != matrix.end(); low += 2 * distance) {
      for (int64_t i = 0; i < distance; ++i)
        std::tie(low[i], low[i + distance]) =
            std::pair(low[i] + low[i + distance], low[i] - low[i + distance]);
    }
  }
}

RoundedWeights round_table(const Layer& lookup) {
  RoundedWeights rounded{runtime::Tensor::empty(DType::I8, lookup.weights.shape)};
  double error = 0, size = 0;
  for (int64_t k = 0, next = 0; k < lookup.depth(); ++k) {
    auto [low, high] = std::ranges::minmax(lookup.row(k));
    Grid grid = symmetric(std::max(-low, high), INT8_MAX);
    rounded.scales.push_back(grid.step);
    for (float weight : lookup.row(k)) {
      store_level(rounded.levels, next++, grid.level_of(weight));
      error += std::pow(grid.level_of(weight) * grid.step - weight, 2);
      size += weight * weight;
    }
  }
  rounded.noise = rounded.own_noise = size > 0 ? error / size : 0;
  return rounded;
}

double largest_sum(const Layer& layer, const Smoothing& smoothing) {
  Floats largest(layer.columns()), positive(largest), negative(largest);
  for_each_weight(layer, [&](float weight, int64_t c, int64_t n) {
    weight *= smoothing.scale[c];
    largest[n] = std::max(largest[n], std::abs(weight));
    positive[n] += std::max(weight, 0.F);
    negative[n] -= std::min(weight, 0.F);
  });
  auto [low, high] = smoothing.range;
  // How far the input reaches on its shorter side, with some room for rounding.
  double shorter = low == high ? 1 : std::min(-low, high) / std::max(-low, high) + 0.01, most = 0;
  for (size_t n = 0; n < largest.size(); ++n) {
    auto [less, more] = std::minmax(positive[n], negative[n]);
    if (largest[n] > 0) most = std::max(most, (more + less * shorter) / largest[n]);
  }
  return most;
}

double longest_column(const Layer& layer, const Smoothing& smoothing) {
  Floats largest = Columns(layer, smoothing.scale, smoothing.scale).largest;
  std::vector<double> squares(largest.size());
  for_each_weight(layer, [&](float weight, int64_t c, int64_t n) {
    double share = largest[n] > 0 ? weight * smoothing.scale[c] / largest[n] : 0;
    squares[n] += share * share;
  });
  return std::sqrt(std::ranges::max(squares));
}

}  // namespace ferrule::driver::int8
