#include <numeric>
#include <utility>

#include "arith/rewrite.h"
#include "kernels/attention_terms.h"
#include "kernels/cpu/attention.h"
#include "kernels/cpu/depthwise.h"
#include "kernels/cpu/matrix_tile.h"
#include "kernels/cpu/packed_ops.h"
#include "kernels/cpu/split_rows.h"
#include "kernels/cpu/winograd.h"
#include "ops/arrange.h"
#include "ops/core/elementwise.h"
#include "ops/core/layout.h"
#include "ops/core/matmul.h"
#include "ops/quant/quantize.h"
#include "passes/block_products.h"
#include "passes/passes.h"
#include "passes/planar_products.h"
#include "passes/quantized.h"
#include "passes/select_for_gpu.h"
#include "passes/staged_reductions.h"
#include "passes/stored_weights.h"
#include "passes/thin_products.h"
#include "passes/tied_weights.h"

namespace ferrule::passes {
namespace {

/// Whether rounding it to bf16 would change nothing.
bool holds_bf16(const Value& x) {
  ops::Definition made(x);
  if (made.as<ops::Cast>()) return made[0].dtype() == DType::BF16;
  return made.operands.size() == 1 && only_moves(*made.call) && holds_bf16(made[0]);
}

/// Rewrites one matmul or convolution for a CPU.
class Selector {
 public:
  Selector(const Site& site, const Target& target, const SelectOptions& options, TiedWeights& tied)
      : site_(site),
        target_(target),
        options_(options),
        tied_(tied),
        conv_(ir::match<ops::Conv>(&site.call)) {}

  Value select() {
    if (auto attention = ir::match<ops::Attention>(&site_.call))
      return kernels::with_mask_by_key(*attention, site_.operands);
    if (Value by_blocks = use_block_panels(site_, target_)) return by_blocks;
    if (!conv_ && !ir::match<ops::Matmul>(&site_.call)) return pool_levels(site_);
    if (kernels::is_depthwise(site_.call, target_)) return {};
    const Value &a = site_.operands[0], &b = site_.operands[1];
    IntegerKernels integers{std::bind_front(&Selector::multiply_directly, this),
                            std::bind_front(&Selector::use_winograd, this)};
    if (Value exact = multiply_quantized(site_, target_, integers)) return exact;
    if (Value thin = conv_ ? convolve_thinly(a, b) : multiply_by_reduction(a, b)) return thin;
    if (Value y = conv_ ? Value() : multiply_by_given(a, b)) return y;
    std::optional<Factors> halves = as_bf16(a, b);
    double direct_cost = !halves ? 1 : target_.has_matrix_unit ? 0.125 : 0.5;
    if (Value y = conv_ ? use_winograd(a, b, std::nullopt, direct_cost) : Value()) return y;
    return multiply_directly(halves.value_or(Factors{a, b, a.scalar(0.0)}));
  }

 private:
  void ask(Ints winograd_sides) {
    if (!options_.choose || std::exchange(has_asked_, true)) return;
    std::string key = site_.call.op->name + join(site_.operands, "", [](const Value& x) {
                        return " " + to_string(info_of(x.atom()));
                      });
    if (conv_) {
      for_each_field(*conv_, [&]<class T>(const char* name, const T& value) {
        if constexpr (std::is_scalar_v<T>) {
          key += fmt::format(" {}={}", name, value);
        } else {
          key += fmt::format(" {}={}", name, bracketed(value));
        }
      });
    }
    choices_ = options_.choose({key, site_.builder.origin(), std::move(winograd_sides)});
  }

  kernels::Packed packed() const { return {choices_, terms_}; }

  /// The operands of a packed product.
  Values with_panels(const Value& left, Value matrix, const Value& centre) const {
    if (centre) matrix = cast(DType::U8, matrix) + kernels::SplitRows::lift;
    if (terms_.by_matrices) {
      ir::Dim depth = kernels::steps_in_panel(matrix.dim(-2), terms_) * terms_.interleave;
      matrix = pad_axis(matrix, matrix.rank() - 2, 0, depth - matrix.dim(-2));
    }
    int64_t width = kernels::panel_width(matrix.dim(-1), matrix.dtype(), target_, terms_, choices_);
    Value panels = pack_as_stored(matrix, width, terms_.interleave, target_, [&](const Value& numbers) {
      tied_.add_packed(numbers, width, terms_.interleave);
    });
    return centre ? Values{left, panels, centre} : Values{left, panels};
  }

  /// With zeros after `axis`, up to a whole number of steps.
  Value fill_steps(const Value& x, int64_t axis) const {
    int64_t step = terms_.interleave;
    return pad_axis(x, x.rank() + axis, 0, ceil_div(x.dim(axis), step) * step - x.dim(axis));
  }

  Value multiply(const Value& a, const Value& b, const Value& centre) const {
    return call(kernels::PackedMatmul{packed(), {b.dim(-1)}},
                with_panels(fill_steps(a, -1), fill_steps(b, -2), centre));
  }

  /// If `b` is a parameter, no kernel before this one could store it in panels.
  Value multiply_by_given(const Value& a, const Value& b) {
    constexpr int64_t most_rows = 256;
    if (b.rank() != 2 || !is_float(b.dtype()) || is_half(b.dtype()) ||
        estimate(product(sublist(a.shape(), 0, a.rank() - 1))) > most_rows)
      return {};
    ops::Definition made(b);
    std::optional<ops::Transpose> transpose = made.as<ops::Transpose>();
    bool is_turned = transpose && transpose->order == Ints{1, 0};
    const Value& stored = is_turned ? made[0] : b;
    if (ops::Definition(stored).call != nullptr || site_.builder.is_constant(stored.atom())) return {};
    ask({});
    int64_t width = kernels::panel_width(b.dim(-1), b.dtype(), target_, {}, choices_);
    return call(kernels::PackingMatmul{choices_, width, is_turned}, {a, stored});
  }

  /// A short sum is over before the unit has paid for its loads and stores.
  bool suits_matrix_unit(const Factors& x) const {
    constexpr int64_t fewest_steps = 12;
    const Value& w = x.right;
    int64_t depth = estimate(conv_ ? w.count() / w.dim(-1) : w.dim(-2));
    return target_.has_matrix_unit && x.terms.interleave > 1 && w.dtype() != DType::I16 &&
           depth >= target_.large(fewest_steps) * x.terms.interleave;
  }

  /// A few channels would be mostly padding in the longer steps, and those of a group cannot be padded.
  bool suits_squares(const Factors& x) const {
    constexpr int64_t fewest_steps = 3;
    int64_t step = 2 * x.terms.interleave;
    ir::Dim run = x.right.dim(-2);
    return target_.dots_squares && x.terms.interleave > 1 &&
           (run % step == 0 || ((!conv_ || conv_->groups == 1) && estimate(run) >= fewest_steps * step));
  }

  kernels::Terms terms_for_floats(const Value& w) const {
    if (!site_.builder.is_constant(w.atom()) || as_stored(w, target_) || choices_.panel_vectors > 0)
      return {};
    int64_t groups = conv_ ? conv_->groups : 1, run = estimate(w.dim(-2)),
            taps = conv_ ? estimate(product(sublist(w.shape(), 0, conv_->axes()))) : 1;
    // Only a convolution that copies its image anyway can pad the channels for nothing.
    auto depth = [&](int64_t interleave) {
      bool fits = run % interleave == 0 || (taps > 1 && groups == 1);
      return fits ? std::optional(taps * round_up(run, interleave)) : std::nullopt;
    };
    return kernels::terms_for_floats(w.dim(-1) / groups, depth, target_);
  }

  Value multiply_directly(const Factors& x) {
    ask({});
    terms_ = x.terms;
    terms_.by_matrices = suits_matrix_unit(x);
    terms_.in_squares = suits_squares(x);
    terms_.interleave *= terms_.in_squares ? 2 : 1;
    if (x.right.dtype() == DType::F32) terms_ = terms_for_floats(x.right);
    return conv_ ? convolve(*conv_, x) : multiply(x.left, x.right, x.centre);
  }

  std::optional<Factors> as_bf16(const Value& a, const Value& b) const {
    bool may_round =
        target_.dots_bf16 && a.dtype() == DType::F32 && (options_.half == DType::BF16 || holds_bf16(a));
    std::optional<StoredWeights> stored = may_round ? as_stored(b, target_) : std::nullopt;
    if (!stored || stored->levels.dtype() != DType::BF16 ||
        (conv_ && conv_->groups > 1 && b.dim(-2) % 2 != 0))
      return std::nullopt;
    return Factors{round_to(DType::BF16, a), stored->levels, round_to(DType::BF16, a.scalar(0.0)), {2}};
  }

  Value convolve_thinly(const Value& x, const Value& w) {
    return convolve_by_taps(*conv_, x, w, target_,
                            [&](const ops::Conv& conv, const Value& image, const Value& window) {
                              ask({});
                              return convolve(conv, {image, window, x.scalar(0.0)});
                            });
  }

  Value use_winograd(Value x, Value w, const std::optional<kernels::IntegerBounds>& bounds,
                     double direct_cost) {
    // The algorithm is written for two axes.
    ops::Conv flat = *conv_;
    if (flat.axes() == 1) {
      flat = {{{1, flat.strides[0]}, {1, flat.dilations[0]}, {0, flat.before[0]}, {0, flat.after[0]}},
              flat.groups};
      x = reshape(x, {x.dim(0), 1, x.dim(1), x.dim(2)});
      w = with_rank(w, 4);
    }
    std::vector<kernels::WinogradTile> tiles;
    if (options_.winograd) tiles = kernels::winograd_tiles(flat, x, w, bounds);
    std::map<int64_t, kernels::WinogradTile> by_side;
    for (const kernels::WinogradTile& tile : tiles) by_side[std::max(tile.side(0), tile.side(1))] = tile;
    ask(map(by_side, [](const auto& entry) { return entry.first; }));
    if (choices_.winograd_side == kernels::Choices::direct) return {};
    std::optional<kernels::WinogradTile> tile =
        by_side.contains(choices_.winograd_side)
            ? by_side[choices_.winograd_side]
            : kernels::choose_winograd_tile(tiles, flat, x, w, direct_cost, target_);
    if (!tile) return {};

    auto pack = [&](const Value& matrix, int64_t width) {
      return pack_as_stored(matrix, width, tile->terms().interleave, target_);
    };
    Value y = kernels::winograd_conv(flat, x, w, *tile, {choices_, options_.prepares_at_load, pack}, target_);
    return conv_->axes() == 1 ? drop_axes(y, {1}) : y;
  }

  /// A row of the window must be a whole number of steps. With a few channels, as in a picture, more taps are
  /// the cheaper way to that. Floats cannot have them, as a weight of 0 would still let a NaN through.
  int64_t spare_taps(const ops::Conv& conv, const Value& w) const {
    std::optional<Ints> row = ir::to_ints({w.dim(-3), w.dim(-2)});
    if (!row || is_float(w.dtype()) || conv.groups > 1 || conv.dilations.back() > 1) return 0;
    int64_t taps = row->front(), channels = row->back();
    int64_t more = round_up(taps, terms_.interleave / std::gcd(terms_.interleave, channels));
    return more * channels < taps * round_up(channels, terms_.interleave) ? more - taps : 0;
  }

  Value convolve(ops::Conv conv, const Factors& factors) const {
    int64_t spare = spare_taps(conv, factors.right);
    Value w = spare > 0 ? pad_axis(factors.right, conv.axes() - 1, 0, spare) : fill_steps(factors.right, -2);
    conv.after.back() = conv.after.back() + spare;
    // One padded copy costs little beside the arithmetic, and frees the inner loops of all conditions.
    Value x = call(ops::Pad{concat(concat({0}, conv.before), {0}),
                            concat(concat({0}, conv.after), {w.dim(-2) - factors.right.dim(-2)})},
                   {factors.left, factors.padding});

    ir::Dim depth = product(sublist(w.shape(), 0, w.rank() - 1));
    if (conv.groups == 1 && product(sublist(w.shape(), 0, conv.axes())) == 1) {
      ops::Slice pixels = ops::Slice::whole(x.shape());
      for (int64_t axis = 0; axis < conv.axes(); ++axis) {
        pixels.steps[axis + 1] = conv.strides[axis];
        pixels.sizes[axis + 1] = ceil_div(x.dim(axis + 1), conv.strides[axis]);
      }
      Value rows = call(pixels, {x}), matrix = reshape(w, {depth, w.dim(-1)});
      Value thin =
          terms_.interleave == terms_.lanes_per_column() ? multiply_by_reduction(rows, matrix) : Value();
      return thin ? thin : multiply(rows, matrix, factors.centre);
    }
    Value by_group = swap_axes(reshape(w, {depth, conv.groups, w.dim(-1) / conv.groups}), 0, 1);
    return call(kernels::PackedConv{packed(), conv.strides, conv.dilations, w.shape()},
                with_panels(x, by_group, factors.centre));
  }

  const Site& site_;
  const Target& target_;
  const SelectOptions& options_;
  TiedWeights& tied_;
  std::optional<ops::Conv> conv_;
  kernels::Choices choices_;
  bool has_asked_ = false;
  kernels::Terms terms_;
};

/// Quantised weights that something other than a contraction reads, such as a lookup, keep their own layout.
Value decode_in_place(const Site& site, const Target& target) {
  if (!ir::match<ops::Dequantize>(&site.call)) return {};
  Value whole = site.repeat(site.operands);
  return as_stored(whole, target).value().decode(whole.dtype(), whole.rank() - 1);
}

}  // namespace

ir::Function select_kernels(const ir::Function& function, const Target& target,
                            const SelectOptions& options) {
  TiedWeights tied;
  ir::Function selected = rewrite_calls(convolve_into_planes(function, target), [&](const Site& site) {
    return target.is_gpu() ? select_for_gpu(site, target) : Selector(site, target, options, tied).select();
  });
  return rewrite_calls(selected, [&](const Site& site) {
    if (ir::match<ops::AllowRounding>(&site.call)) return site.operands[0];
    if (Value staged = reduce_in_stages(site, target)) return staged;
    Value rows = tied.look_up(site);
    return rows ? rows : decode_in_place(site, target);
  });
}

}  // namespace ferrule::passes
