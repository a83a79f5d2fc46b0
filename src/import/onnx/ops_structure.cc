// Several results, sequences and branches. All of these are resolved while importing.

#include "import/onnx/node.h"
#include "ops/arrange.h"

namespace ferrule::import::onnx {
namespace {

constexpr int64_t most_pieces = 1 << 16;

/// `count` pieces of `size`, or less where the axis runs out.
Dims pieces_of(const Dim& total, const Dim& size, int64_t count) {
  return map(iota(0, count), [&](int64_t i) { return clamp(total - size * i, 0, size); });
}

Items split(Node& n) {
  Value x = n.input(0);
  int64_t axis = resolve_axis(n.int_attr("axis", 0), x.rank()),
          count = static_cast<int64_t>(n.output_count());
  Dims sizes = n.has_input(1) ? n.sizes(1, "split") : ir::to_dims(n.ints_attr("split", Ints()));
  if (sizes.empty())
    sizes = n.has_attr("num_outputs") ? pieces_of(x.dim(axis), ceil_div(x.dim(axis), count), count)
                                      : Dims(count, x.dim(axis) / count);
  if (std::ssize(sizes) != count || n.int_attr("num_outputs", count) != count)
    throw n.error("the number of pieces is not its {} outputs", count);
  Values pieces = cut(x, axis, sizes);
  return {pieces.begin(), pieces.end()};
}

Item split_to_sequence(Node& n) {
  Value x = n.input(0);
  int64_t axis = resolve_axis(n.int_attr("axis", 0), x.rank());
  bool keeps_axis = n.flag("keepdims", true) || n.has_input(1);
  Dims sizes = n.has_input(1) ? n.sizes(1, "split") : Dims{1};
  if (!n.has_input(1) || n.input(1).rank() == 0) {
    n.builder().require(sizes[0] > 0, "SplitToSequence: the size of a piece must be positive");
    int64_t count = as_int(ceil_div(x.dim(axis), sizes[0])).value_or(INT64_MAX);
    if (count > most_pieces)
      throw n.unsupported("a sequence that is very long, or whose length is not fixed,");
    sizes = pieces_of(x.dim(axis), sizes[0], count);
  }
  return Item(map(cut(x, axis, sizes),
                  [&](const Value& piece) { return keeps_axis ? piece : drop_axes(piece, {axis}); }));
}

/// Input `i` as a position in a sequence. It may be one past the end if `slack` is 1.
int64_t sequence_position(Node& n, size_t i, int64_t length, int64_t slack) {
  n.known_scalar(i, "position");
  int64_t position = n.integers(i, "position")[0];
  if (position < -length || position >= length + slack)
    throw n.error("position {} is out of range for {} tensors", position, length);
  return position < 0 ? position + length : position;
}

Item sequence_insert(Node& n) {
  Values items = n.sequence(0);
  items.insert(
      items.begin() + (n.has_input(2) ? sequence_position(n, 2, std::ssize(items), 1) : std::ssize(items)),
      n.input(1));
  return Item(items);
}

Value concat_from_sequence(Node& n) {
  Values items = n.sequence(0);
  if (items.empty()) throw n.error("the sequence is empty");
  bool stacks = n.flag("new_axis");
  int64_t rank = items[0].rank(), axis = resolve_axis(n.int_attr("axis"), rank + (stacks ? 1 : 0));
  return stacks ? stack(items, axis) : concatenate(items, axis);
}

Items branch(Node& n) {
  std::optional<Dims> condition = n.builder().contents(n.input(0).atom());
  if (!condition || condition->size() != 1 || !is_const((*condition)[0])) {
    throw n.unsupported("a condition that is known only at run time")
        .hint("if it depends on input shapes, fix them with shapes= or --shape");
  }
  bool holds = is_true((*condition)[0]);
  n.ignore(holds ? "else_branch" : "then_branch");
  return n.inline_graph(holds ? "then_branch" : "else_branch");
}

}  // namespace

Converters structure_converters() {
  return {
      {"ConcatFromSequence", 11, concat_from_sequence},
      {"Identity", 1, [](Node& n) { return n.item(0); }},
      {"If", 1, branch},
      {"SequenceAt", 11,
       [](Node& n) { return n.sequence(0)[sequence_position(n, 1, std::ssize(n.sequence(0)), 0)]; }},
      {"SequenceConstruct", 11, [](Node& n) { return Item(n.inputs()); }},
      {"SequenceEmpty", 11,
       [](Node& n) {
         n.ignore("dtype");
         return Item(Values());
       }},
      {"SequenceInsert", 11, sequence_insert},
      {"SequenceLength", 11, [](Node& n) { return n.scalar(std::ssize(n.sequence(0))); }},
      {"Split", 2, split},
      {"SplitToSequence", 11, split_to_sequence},
  };
}

}  // namespace ferrule::import::onnx
