#pragma once

// The ways to compute a stage, what each costs, and the cheapest mixture of them for a given error.

#include "driver/int8/rounding.h"
#include "target/target.h"

namespace ferrule::driver::int8 {

struct Format {
  DType input = DType::F32;    ///< Or bf16, i16 or i8.
  DType weights = DType::F32;  ///< Or f16, bf16, i16 or i8.
  /// Each row of the input gets its own scale as the model runs, so none is clipped or dwarfed by another.
  bool by_rows = false;

  /// By `kernels::RotateRows`. 16 bits have no need of it.
  bool is_rotated() const { return by_rows && input == DType::I8; }
  bool operator==(const Format&) const = default;
};

/// A stage, and all that calibration learns of it.
struct Calibrated : Stage {
  Moments input{channels()};
  double rows_in_a_run = 0;
  Smoothing smoothing;
  std::vector<RoundedWeights> byte_weights;  ///< For each layer.
  /// The squared relative error that the model's outputs gain from 8 bits for the input, and for the weights.
  double input_error = 0, weight_error = 0;

  /// The same for rotated rows, where those are possible.
  struct Rotated {
    Smoothing smoothing;
    double input_error = 0;
  };
  std::optional<Rotated> rotated;

  Grid byte_grid() const { return Grid::over(smoothing.range, 256); }
  bool was_measured() const { return input.rows() > 0 && input.is_finite(); }
  /// The relative error of the results, from 8-bit weights.
  double weight_noise() const;
  /// The root mean square of the input, with each channel divided by its smoothing's scale.
  double spread() const;
};

struct Candidate {
  Format format;
  Grid grid;               ///< For an input of integers.
  int64_t most_level = 0;  ///< For weights of integers.
  /// In the time of a multiply-add of f32, in bytes, and as a squared relative error of the model's outputs.
  double time = 0, size = 0, error = 0;
};

/// The first is f32.
std::vector<Candidate> candidates_for(const Calibrated& stage, const Target& target);

/// For each stage, the number of a candidate.
using Plan = std::vector<size_t>;

/// The one that is fastest and smallest among those whose errors add up to at most `budget`.
Plan choose_plan(const std::vector<std::vector<Candidate>>& candidates, double budget);

/// Adds what stands for each of the stage's layers.
void add_replacements(const Calibrated& stage, const Candidate& how,
                      std::unordered_map<ir::Expr, Replacement>& all);

}  // namespace ferrule::driver::int8
