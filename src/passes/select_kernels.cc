#include "arith/rewrite.h"
#include "kernels/attention_terms.h"
#include "kernels/cpu/attention.h"
#include "kernels/cpu/depthwise.h"
#include "kernels/cpu/packed_ops.h"
#include "kernels/cpu/winograd.h"
#include "ops/arrange.h"
#include "ops/core/layout.h"
#include "ops/core/matmul.h"
#include "ops/quant/quantize.h"
#include "passes/block_products.h"
#include "passes/passes.h"
#include "passes/quantized.h"
#include "passes/staged_order.h"
#include "passes/staged_reductions.h"
#include "passes/stored_weights.h"
#include "passes/thin_products.h"
#include "passes/tied_weights.h"

namespace ferrule::passes {
namespace {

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
    if (!conv_ && !ir::match<ops::Matmul>(&site_.call)) return {};
    if (kernels::is_depthwise(site_.call, target_)) return {};
    const Value &a = site_.operands[0], &b = site_.operands[1];
    if (Value exact =
            multiply_quantized(site_, target_, [&](const Value& left, const Value& right, const Value& zero) {
              ask({});
              interleave_ = 4 / byte_size(left.dtype());
              return conv_ ? convolve(*conv_, left, right, zero) : multiply(left, right);
            })) {
      return exact;
    }
    if (conv_) return convolve_floats(a, b);
    if (Value product = multiply_by_reduction(a, b)) return product;
    ask({});
    return multiply(a, b);
  }

 private:
  void ask(Ints winograd_sides) {
    if (!options_.choose) return;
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

  kernels::Packed packed() const { return {choices_, interleave_}; }

  int64_t panel_width(const Value& matrix) const {
    int64_t lanes = target_.lanes(matrix.dtype()),
            vectors = std::min(choices_.panel_vectors, kernels::Choices::most_vectors);
    return lanes * (vectors < 1 ? kernels::choose_panel_vectors(matrix.dim(-1), lanes, target_) : vectors);
  }

  Value pack(const Value& matrix) const {
    int64_t width = panel_width(matrix);
    return pack_as_stored(matrix, width, interleave_, target_, [&](const Value& numbers) {
      if (interleave_ == 1) tied_.add_packed(numbers, width);
    });
  }

  /// With zeros after `axis`, up to a whole number of steps.
  Value fill_steps(const Value& x, int64_t axis) const {
    return pad_axis(x, x.rank() + axis, 0, ceil_div(x.dim(axis), interleave_) * interleave_ - x.dim(axis));
  }

  Value multiply(const Value& a, const Value& b) const {
    return call(kernels::PackedMatmul{packed(), {b.dim(-1)}}, {fill_steps(a, -1), pack(fill_steps(b, -2))});
  }

  Value convolve_floats(const Value& x, const Value& w) {
    auto convolve_directly = [&](const ops::Conv& conv, const Value& image, const Value& window) {
      ask({});
      return convolve(conv, image, window, x.scalar(0.0));
    };
    if (Value y = convolve_by_taps(*conv_, x, w, target_, convolve_directly)) return y;
    // Winograd's algorithm is written for two axes.
    ops::Conv flat = *conv_;
    Value image = x, window = w;
    if (flat.axes() == 1) {
      flat = {{{1, flat.strides[0]}, {1, flat.dilations[0]}, {0, flat.before[0]}, {0, flat.after[0]}},
              flat.groups};
      image = reshape(x, {x.dim(0), 1, x.dim(1), x.dim(2)});
      window = with_rank(w, 4);
    }
    std::optional<kernels::WinogradTile> tile = choose_winograd(flat, image, window);
    if (!tile) return convolve(*conv_, x, w, x.scalar(0.0));
    if (std::optional<StoredWeights> stored = as_stored(window, target_); stored && options_.prepares_at_load)
      window = stored->decode(DType::F32, window.rank() - 1, /*at_load=*/true);
    Value panels = kernels::pack_panels(merge_axes(window, 0, 3), panel_width(window), 1);
    Value y =
        kernels::winograd_conv(flat, image, {panels, w.dim(-1), options_.prepares_at_load}, *tile, packed());
    return conv_->axes() == 1 ? drop_axes(y, {1}) : y;
  }

  std::optional<kernels::WinogradTile> choose_winograd(const ops::Conv& conv, const Value& x,
                                                       const Value& w) {
    std::map<int64_t, kernels::WinogradTile> by_side;
    for (const kernels::WinogradTile& tile : kernels::winograd_tiles(conv, x, w)) {
      if (options_.winograd) by_side[std::max(tile.side(0), tile.side(1))] = tile;
    }
    ask(map(by_side, [](const auto& entry) { return entry.first; }));
    if (by_side.empty() || choices_.winograd_side == kernels::Choices::direct) return std::nullopt;
    auto chosen = by_side.find(choices_.winograd_side);
    return chosen != by_side.end() ? chosen->second : kernels::choose_winograd_tile(conv, x, w, target_);
  }

  /// `zero` is what the padding holds.
  Value convolve(const ops::Conv& conv, Value x, Value w, const Value& zero) const {
    ir::Dim channels = w.dim(-2);
    w = fill_steps(w, -2);
    // One padded copy costs little beside the arithmetic, and frees the inner loops of all conditions.
    x = call(ops::Pad{concat(concat({0}, conv.before), {0}),
                      concat(concat({0}, conv.after), {w.dim(-2) - channels})},
             {x, zero});

    ir::Dim depth = product(sublist(w.shape(), 0, w.rank() - 1));
    if (conv.groups == 1 && product(sublist(w.shape(), 0, conv.axes())) == 1) {
      ops::Slice pixels = ops::Slice::whole(x.shape());
      for (int64_t axis = 0; axis < conv.axes(); ++axis) {
        pixels.steps[axis + 1] = conv.strides[axis];
        pixels.sizes[axis + 1] = ceil_div(x.dim(axis + 1), conv.strides[axis]);
      }
      Value rows = call(pixels, {x}), matrix = reshape(w, {depth, w.dim(-1)});
      Value thin = interleave_ == 1 ? multiply_by_reduction(rows, matrix) : Value();
      return thin ? thin : multiply(rows, matrix);
    }
    Value by_group = swap_axes(reshape(w, {depth, conv.groups, w.dim(-1) / conv.groups}), 0, 1);
    return call(kernels::PackedConv{packed(), conv.strides, conv.dilations, w.shape()}, {x, pack(by_group)});
  }

  const Site& site_;
  const Target& target_;
  const SelectOptions& options_;
  TiedWeights& tied_;
  std::optional<ops::Conv> conv_;
  kernels::Choices choices_;
  int64_t interleave_ = 1;
};

/// A GPU's generators take their operands as they are. They read weights best along the depth, except in a
/// depthwise convolution, whose threads each have some channels.
Value select_for_gpu(const Site& site, const Target& target) {
  if (Value staged = order_in_stages(site, target)) return staged;
  if (site.call.op->fusion != ir::Fusion::Contraction) return {};
  Values x = map(site.operands, [&](const Value& operand) {
    std::optional<StoredWeights> stored = as_stored(operand, target);
    return stored ? stored->decode(operand.dtype(), operand.rank() - 2) : operand;
  });
  if (auto attention = ir::match<ops::Attention>(&site.call))
    return (*attention)(kernels::without_repeated_mask(attention->operands_from(x)));
  std::optional<ops::Conv> conv = ir::match<ops::Conv>(&site.call);
  Value weights = site.operands[1];
  // An image's few channels are padded to one wide load.
  constexpr int64_t wide = 8;
  if (conv && conv->groups == 1 && is_half(weights.dtype()) && target.has_tensor_cores() &&
      is_true(0 < weights.dim(-2) && weights.dim(-2) < wide)) {
    x[0] = pad_axis(x[0], x[0].rank() - 1, 0, wide - weights.dim(-2));
    x[1] = weights = pad_axis(weights, weights.rank() - 2, 0, wide - weights.dim(-2));
  }
  if ((conv || ir::match<ops::Matmul>(&site.call)) && weights.dim(-2) != 1)
    x[1] = with_depth_last(weights, conv ? 0 : weights.rank() - 2, target);
  return site.repeat(x);
}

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
  ir::Function selected = rewrite_calls(function, [&](const Site& site) {
    if (Value staged = reduce_in_stages(site, target)) return staged;
    return target.is_gpu() ? select_for_gpu(site, target) : Selector(site, target, options, tied).select();
  });
  return rewrite_calls(selected, [&](const Site& site) {
    if (ir::match<ops::AllowRounding>(&site.call)) return site.operands[0];
    Value rows = tied.look_up(site);
    return rows ? rows : decode_in_place(site, target);
  });
}

}  // namespace ferrule::passes
