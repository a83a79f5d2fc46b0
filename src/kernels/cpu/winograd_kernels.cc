// The kernels of the two transforms.

#include <cmath>

#include "arith/rewrite.h"
#include "kernels/cpu/packed_ops.h"
#include "kernels/cpu/tile.h"
#include "kernels/cpu/winograd.h"
#include "te/lower.h"

namespace ferrule::kernels {
namespace {

/// The f32 channels that are transformed at a time: whole cache lines, as the components lie far apart.
constexpr int channels_at_once = 16;

/// Tells whether the rounding errors of a tile could be large beside one of its pixels. Each is rounded in
/// proportion to the products of the whole patch, and is true to its own window only if those are not far
/// larger. So an outlier anywhere in the patch spoils the tile, as does a NaN, an infinity or an overflow.
class TileGauge {
 public:
  TileGauge(loop::Builder& b, const WinogradTile& shape)
      : b_(b),
        pixels_(shape.tile[0] * shape.tile[1]),
        gain_(shape.along(0).gain() * shape.along(1).gain()),
        energies_(b.scratch("energies", DType::F32, (pixels_ + 1) * channels_at_once)) {}

  void reset() const {
    for (int64_t i = 0; i <= pixels_; ++i) b_.store(energies_, slot(i, channels_at_once), like(energies_, 0));
  }
  void add_products(const Exprs& products) const { add(pixels_, products); }
  void add_pixel(const Expr& pixel, const Expr& results) const { add(pixel, {results}); }

  /// Only the pixels that `is_kept` count.
  Expr is_spoilt(const std::function<Expr(int64_t pixel)>& is_kept) const {
    // In energy, so errors may grow 16 times. Ordinary images and their features stay well within that.
    constexpr double most_excess = 256;
    auto energy = [&](int64_t i) {
      return reduce_lanes(arith::Op::Add, load(energies_, slot(i, channels_at_once)));
    };
    Expr least = energy(0);
    for (int64_t pixel = 1; pixel < pixels_; ++pixel)
      least = select(is_kept(pixel) && energy(pixel) < least, energy(pixel), least);
    // This is NaN if either energy is, or if both are infinite.
    Expr excess = energy(pixels_) - least * like(least, most_excess * gain_);
    return !(excess <= like(excess, 0));
  }

 private:
  static Expr slot(const Expr& i, int lanes) { return i * channels_at_once + arith::lane_index(lanes); }

  void add(const Expr& i, const Exprs& values) const {
    Expr at = slot(i, values[0]->lanes), energy = values[0] * values[0];
    for (const Expr& value : std::span(values).subspan(1)) energy = fma(value, value, energy);
    b_.store(energies_, at, load(energies_, at) + energy);
  }

  loop::Builder& b_;
  int64_t pixels_;
  double gain_;
  Expr energies_;  ///< Sums of squares over the filters, still in lanes: for each pixel, and then the
                   ///< products.
};

/// Transforms patches, for each vector of channels.
struct PatchKernel {
  PatchTransform m;
  DType dtype;
  Exprs patches;
  Expr channels;
  std::function<Expr(const Index& patch, const Expr& row, const Expr& column, const Expr& channel)> read;
  std::function<void(const Index& patch, const Expr& row, int64_t column, const Expr& channel,
                     const Expr& value, const Expr& mask)>
      write;
  /// If set, it sees what is read and written, and `conclude` follows each patch.
  std::optional<TileGauge> gauge;
  std::function<void(const Index& patch)> conclude;

  int64_t height() const { return std::ssize(m.down[0]); }
  int64_t side() const { return std::ssize(m.across[0]); }

  void transform_all(loop::Builder& b, const Target& target) const {
    b.parallel(patches, product(patches) * channels * height() * side() * 4 / target.lanes(DType::F32),
               [&](const Index& patch) { transform(b, patch, target); });
  }

  void transform(loop::Builder& b, const Index& patch, const Target& target) const {
    int lanes = target.vector_bytes / byte_size(dtype), at_once = channels_at_once * 4 / byte_size(dtype);
    Expr halfway = b.scratch("halfway", dtype, std::ssize(m.down) * side() * at_once);
    if (gauge) gauge->reset();
    te::strip_mine(b, channels, lanes, at_once / lanes, [&](const Expr& channel, const Expr& mask) {
      auto slot = [&](const Expr& row, const Expr& column) {
        return (row * side() + column) * at_once + arith::lane_index(channel->lanes);
      };
      b.loop("column", side(), [&](const Expr& column) {
        Exprs terms = map(iota(0, height()), [&](int64_t row) {
          Expr element = te::inline_reads(read(patch, row, column, channel));
          return b.local("term", if_then_else(mask, element, like(element, 0)), channel->lanes);
        });
        if (gauge) gauge->add_products(terms);
        Exprs results = times(m.down, terms);
        for (int64_t row = 0; row < std::ssize(results); ++row)
          b.store(halfway, slot(row, column), results[row]);
      });
      b.loop("row", std::ssize(m.down), [&](const Expr& row) {
        Exprs terms = map(iota(0, side()),
                          [&](int64_t column) { return b.let("term", load(halfway, slot(row, column))); });
        Exprs results =
            map(times(m.across, terms), [&](const Expr& result) { return b.let("value", result); });
        for (int64_t column = 0; column < std::ssize(results); ++column) {
          if (gauge) gauge->add_pixel(row * std::ssize(results) + column, results[column]);
          write(patch, row, column, channel, results[column], mask);
        }
      });
    });
    if (gauge) conclude(patch);
  }
};

/// All of it but `write`.
PatchKernel input_kernel(const WinogradInput& op, const te::Tensor& x) {
  PatchKernel kernel{
      op.transform(&ToomCook::input), x.dtype(), {x.dim(0), op.tiles[0], op.tiles[1]}, x.dim(3)};
  kernel.read = [=](const auto&... place) { return op.patch_element(x, op.before, place...); };
  return kernel;
}

/// Has the products of `count` patches fetch as large a share of the image and of the result. A patch touches
/// several lines, so those of a whole row of patches are fetched during the row before.
void expect_pixels(loop::Builder& b, Lookahead& lookahead, const Group& group, const Expr& first,
                   const Expr& count) {
  const auto& call = group.leading()[0]->value.get<ir::OpCall>();
  auto op = ir::decode_attrs<WinogradInput>(call.attrs);
  te::Tensor image = group.operands_of(call)[0];
  Exprs patches = concat({image.dim(0)}, op.tiles), result = group.anchor_shape();
  Expr ahead = first + (op.tile[0] > 1 ? op.tiles[1] : 0);
  int64_t products = estimate(op.components() * image.dim(3) * result[3] / (op.tile[0] * op.tile[1]));

  auto expect = [&](const Exprs& shape, const Expr& patch, const Expr& lines_below, const auto& loads_at) {
    auto pixel = [&](const Expr& number) {
      Index at =
          unflatten(b.let_index("patch", min(number, product(patches) - 1), product(patches)), patches);
      return (at[0] * shape[1] + at[1] * op.tile[0] + lines_below) * shape[2] +
             at[2] * op.tile[0] * op.tile[1];
    };
    lookahead.expect([&](const Expr& i) { return loads_at(concat(unflatten(i, sublist(shape, 0, 3)), {0})); },
                     pixel(patch), pixel(patch + count), products);
  };
  expect(image.shape(), ahead + count, op.taps[0] - 1 - op.before[0],
         [&](const Index& i) { return Exprs{te::inline_reads(image(i))}; });
  expect(result, ahead, 0, [&](const Index& i) { return group.touched(i); });
}

/// The transformed patches and their products are several times the size of the image. Here they exist for
/// one block at a time, in scratch memory, as [patch, component, channel].
void convolve_by_blocks(loop::Builder& b, const Group& group, PatchKernel& output, const Target& target) {
  const auto &first = group.leading()[0]->value.get<ir::OpCall>(),
             &second = group.leading()[1]->value.get<ir::OpCall>();
  PatchKernel input = input_kernel(ir::decode_attrs<WinogradInput>(first.attrs), group.operands_of(first)[0]);
  Contraction matmul = ir::decode_attrs<PackedMatmul>(second.attrs)
                           .contraction(group.operands_of(second), info_of(group.leading()[1]->var()).shape);
  int64_t lanes = target.lanes(DType::F32), components = input.height() * input.side();
  int64_t height = most_tile_rows(ceil_div(matmul.panel_width() * matmul.terms.lanes_per_column(), lanes),
                                  target, matmul.terms);
  // Weights that do not stay in the cache are fetched again for each block, so those get larger ones.
  bool weights_stay =
      estimate(product(matmul.panels.shape())) * byte_size(input.dtype) <= target.l2_bytes / 2;
  int64_t most = height * (matmul.tiling.block_tiles > 0 ? matmul.tiling.block_tiles : weights_stay ? 2 : 6);
  Expr total = std::exchange(matmul.rows, most), threads = b.cpu_threads();
  Expr blocks = min(ceil_div(ceil_div(total, most), threads) * threads, total);
  EvenSplit patches_of_block(b, total, blocks);
  Expr patches = b.scratch("patches", input.dtype, most * components * input.channels),
       products = b.scratch("products", output.dtype, most * components * output.channels);

  b.parallel(blocks, total * components * input.channels * output.channels / lanes, [&](const Expr& block) {
    Expr start = b.let_index("start", patches_of_block.start(block), total),
         count = b.let_index("count", patches_of_block.length(block), most + 1);
    auto place = [&](const PatchKernel& kernel, const Expr& patch, const Expr& component,
                     const Expr& channel) {
      return (patch * components + component) * kernel.channels + channel;
    };
    auto patch_at = [&](const Expr& number) {
      return unflatten(b.let_index("patch", start + number, total), input.patches);
    };

    b.loop("p", count, [&](const Expr& p) {
      input.write = [&](const Index&, const Expr& row, int64_t column, const Expr& channel, const Expr& value,
                        const Expr& mask) {
        b.store(patches, place(input, p, row * input.side() + column, channel), value, mask);
      };
      input.transform(b, patch_at(p), target);
    });
    matmul.left = [&](const Index& component, const Expr& p, const Index& k) {
      return load(patches, place(input, p, component[0], k[0]));
    };
    matmul.finish = [&](const Index& component, const Expr& p, const Expr& column, const Expr& sums,
                        const Expr& mask) {
      b.store(products, place(output, p, component[0], column), sums, mask);
    };
    Lookahead lookahead(b);
    if (!is_true(total * (input.channels + output.channels) * components <= target.l2_bytes / 2))
      expect_pixels(b, lookahead, group, start, count);
    matmul.lookahead = &lookahead;
    b.loop("component", components,
           [&](const Expr& component) { generate_rows(b, matmul, {{component}, 0, count, most}, target); });
    b.loop("p", count, [&](const Expr& p) {
      output.read = [&](const Index&, const Expr& row, const Expr& column, const Expr& channel) {
        return load(products, place(output, p, row * output.side() + column, channel));
      };
      output.transform(b, patch_at(p), target);
    });
  });
}

/// Computes one tile the direct way, and gives it to `finish`.
void convolve_tile(loop::Builder& b, const WinogradOutput& op, const te::Tensors& x, const Index& patch,
                   const std::function<void(const Index& place, const Expr& filter, const Expr& sums,
                                            const Expr& mask)>& finish,
                   const Target& target) {
  Exprs pixels = ir::to_dims(op.tile);
  te::Tensor by_tap = te::compute(x[2].shape(), [&](const Index& i) {
    return x[2]({i[0], i[1] % x[1].dim(3) * op.window() + i[1] / x[1].dim(3), i[2]});
  });
  // One tile of registers for each row of pixels, so that there is little code.
  Contraction direct{{},
                     product(pixels),
                     x[0].dim(4),
                     {op.window(), x[1].dim(3)},
                     by_tap,
                     {},
                     {.tile_rows = op.tile[1] > 1 ? op.tile[1] : op.tile[0], .depth_parts = 1}};
  direct.panel_batch = [](const Index&) { return Index(); };
  direct.left = [&](const Index&, const Expr& pixel, const Index& k) {
    return op.patch_element(x[1], op.before, patch, pixel / op.tile[1] + k[0] / op.taps[1],
                            pixel % op.tile[1] + k[0] % op.taps[1], k[1]);
  };
  direct.finish = [&](const Index&, const Expr& pixel, const Expr& filter, const Expr& sums,
                      const Expr& mask) { finish(unflatten(pixel, pixels), filter, sums, mask); };
  generate_rows(b, direct, {{}, 0, direct.rows, direct.rows}, target);
}

}  // namespace

void WinogradInput::generate(loop::Builder& b, const Group& group, const Target& target) const {
  PatchKernel kernel = input_kernel(*this, group.anchor_operands()[0]);
  kernel.write = [&](const Index& patch, const Expr& row, int64_t column, const Expr& channel,
                     const Expr& value, const Expr& mask) {
    group.finish(b, concat(patch, {row * side(1) + column, channel}), value, mask);
  };
  kernel.transform_all(b, target);
}

void WinogradOutput::generate(loop::Builder& b, const Group& group, const Target& target) const {
  te::Tensors x = group.anchor_operands();
  auto is_inside = [&](const Index& patch, const Index& place) {
    return patch[1] * tile[0] + place[0] < size[0] && patch[2] * tile[1] + place[1] < size[1];
  };
  auto finish = [&](const Index& patch, const Index& place, const Expr& filter, const Expr& value,
                    const Expr& mask) {
    Index pixel = {patch[0], patch[1] * tile[0] + place[0], patch[2] * tile[1] + place[1], filter};
    b.when(is_inside(patch, place), [&] { group.finish(b, pixel, value, mask); });
  };

  PatchKernel kernel{transform(&ToomCook::output), x[0].dtype(), sublist(x[0].shape(), 0, 3), x[0].dim(4)};
  kernel.read = [&](const Index& patch, const Expr& row, const Expr& column, const Expr& filter) {
    return x[0](concat(patch, {row * side(1) + column, filter}));
  };
  kernel.write = [&](const Index& patch, const Expr& row, int64_t column, const auto&... rest) {
    finish(patch, {row, column}, rest...);
  };
  if (x.size() > 1) kernel.gauge.emplace(b, *this);
  kernel.conclude = [&](const Index& patch) {
    auto is_kept = [&](int64_t pixel) { return is_inside(patch, {pixel / tile[1], pixel % tile[1]}); };
    b.when(kernel.gauge->is_spoilt(is_kept),
           [&] { convolve_tile(b, *this, x, patch, std::bind_front(finish, patch), target); });
  };
  group.leading().empty() ? kernel.transform_all(b, target) : convolve_by_blocks(b, group, kernel, target);
}

}  // namespace ferrule::kernels
