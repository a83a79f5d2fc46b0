// Moves between space and the batch or the channels.

#include "import/tensorflow/blocks.h"
#include "import/tensorflow/node.h"
#include "ops/arrange.h"
#include "ops/core/layout.h"

namespace ferrule::import::tensorflow {
namespace {

/// From [batch, (block number, place in it)..., rest...] to [places..., batch, block numbers..., rest...].
Ints places_first(int64_t axes, int64_t rank) {
  Ints places = map(iota(0, axes), [](int64_t axis) { return 2 * axis + 2; });
  return concat(concat(concat(places, {0}), map(places, [](int64_t place) { return place - 1; })),
                iota(2 * axes + 1, rank));
}

Value space_to_batch(const Value& x, const Ints& block) {
  int64_t axes = std::ssize(block);
  Dims split = {x.dim(0)};
  for (int64_t axis = 0; axis < axes; ++axis)
    split = concat(split, {x.dim(axis + 1) / block[axis], block[axis]});
  Value blocks = reshape(x, concat(split, sublist(x.shape(), axes + 1, x.rank())));
  return merge_axes(transpose(blocks, places_first(axes, blocks.rank())), 0, axes + 1);
}

/// The block, and the padding or cropping at both ends of each of its axes.
struct BlockMove {
  Ints block;
  Dims before, after;

  BlockMove(Node& n, bool has_block_input)
      : block(has_block_input ? n.integers(1, "block shape") : Ints(2, n.int_attr("block_size"))),
        before(n.input(0).rank(), 0),
        after(before) {
    n.require_rank(n.input(0), std::ssize(block) + 1);
    Dims amounts = n.sizes(has_block_input ? 2 : 1);
    if (amounts.size() != 2 * block.size() ||
        std::ranges::any_of(block, [](int64_t size) { return size < 1; }))
      throw n.error("a block of {} does not go with the amounts {}", bracketed(block), bracketed(amounts));
    for (size_t i = 0; i < amounts.size(); ++i) (i % 2 == 0 ? before : after)[i / 2 + 1] = amounts[i];
  }
};

auto to_batch(bool has_block_input) {
  return [=](Node& n) {
    BlockMove move(n, has_block_input);
    return space_to_batch(pad_with_zeros(n.input(0), move.before, move.after), move.block);
  };
}

auto from_batch(bool has_block_input) {
  return [=](Node& n) {
    auto [block, before, after] = BlockMove(n, has_block_input);
    const Value& x = n.input(0);
    Dims places = ir::to_dims(block), shape = with_entry(x.shape(), 0, x.dim(0) / product(places));
    Value blocks = reshape(x, concat(places, shape));
    blocks = transpose(blocks, inverse_permutation(places_first(std::ssize(block), blocks.rank())));
    for (size_t axis = 0; axis < block.size(); ++axis) shape[axis + 1] = shape[axis + 1] * block[axis];
    ops::Slice crop{before, shape, Ints(shape.size(), 1)};
    for (size_t axis = 0; axis < shape.size(); ++axis)
      crop.sizes[axis] = shape[axis] - before[axis] - after[axis];
    return call(crop, {reshape(blocks, shape)});
  };
}

auto depth_move(bool to_depth) {
  return [to_depth](Node& n) {
    n.require_rank(n.input(0), 4, 4);
    bool is_last = n.choice("data_format", {"NHWC", "NCHW"}) == "NHWC";
    Dim block = n.int_attr("block_size");
    n.builder().require(block > 0, "block_size must be positive");
    Value x = is_last ? n.input(0) : channels_last(n.input(0));
    const Dim &batch = x.dim(0), &height = x.dim(1), &width = x.dim(2), &depth = x.dim(3);
    Value y =
        to_depth
            ? merge_axes(
                  swap_axes(reshape(x, {batch, height / block, block, width / block, block * depth}), 2, 3),
                  3, 5)
            : reshape(swap_axes(reshape(x, {batch, height, width, block, depth / block}), 2, 3),
                      {batch, height * block, width * block, depth / (block * block)});
    return is_last ? y : channels_first(y);
  };
}

}  // namespace

Value slide_through_blocks(const Value& x, const std::function<Value(const Value&, const Ints&)>& slide) {
  ir::Builder& builder = x.builder();
  const ir::OpCall* merge = builder.definition(x.atom());
  const ir::OpCall* move = ir::match<ops::Reshape>(merge) ? builder.definition(merge->args[0]) : nullptr;
  std::optional<ops::Transpose> transposed = ir::match<ops::Transpose>(move);
  Ints ones(x.rank(), 1);
  if (!transposed) return slide(x, ones);

  Value blocks(builder, move->args[0]), moved(builder, merge->args[0]);
  int64_t axes = std::ranges::find(transposed->order, 0) - transposed->order.begin();
  std::optional<Ints> block = ir::to_ints(sublist(moved.shape(), 0, axes));
  Dims plain = merge_axes(moved, 0, axes + 1).shape();
  // A convolution along one axis adds another of size 1 before it.
  bool has_unit = x.rank() == std::ssize(plain) + 1 && x.dim(1) == 1;
  auto without_unit = [&](const Value& v) { return has_unit ? drop_axes(v, {1}) : v; };
  if (!block || transposed->order != places_first(axes, blocks.rank()) || without_unit(x).shape() != plain)
    return slide(x, ones);

  Value dense = blocks;
  for (int64_t axis = 1; axis <= axes; ++axis) dense = merge_axes(dense, axis, axis + 2);
  Ints dilations = ones;
  std::ranges::copy(*block, dilations.begin() + (has_unit ? 2 : 1));
  Value result = slide(has_unit ? insert_axis(dense, 1) : dense, dilations);
  if (!result) return slide(x, ones);
  Value y = space_to_batch(without_unit(result), *block);
  return has_unit ? insert_axis(y, 1) : y;
}

Converters block_converters() {
  return {
      {"BatchToSpace", from_batch(false)}, {"BatchToSpaceND", from_batch(true)},
      {"DepthToSpace", depth_move(false)}, {"SpaceToBatch", to_batch(false)},
      {"SpaceToBatchND", to_batch(true)},  {"SpaceToDepth", depth_move(true)},
  };
}

}  // namespace ferrule::import::tensorflow
