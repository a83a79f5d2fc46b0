// Several results, sequences and optionals.

#include "import/onnx/converters.h"

namespace ferrule::import::onnx {
namespace {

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
  return items_of(cut(x, axis, sizes));
}

List sequence_of(ir::Builder& builder, DType dtype, const Values& tensors) {
  List list(builder, {.dtype = dtype, .length = 0});
  for (const Value& tensor : tensors) list = list.append(tensor);
  return list;
}

Item split_to_sequence(Node& n) {
  constexpr int64_t most_pieces = 1 << 12;
  Value x = n.input(0);
  int64_t axis = resolve_axis(n.int_attr("axis", 0), x.rank());
  bool keeps_axis = n.flag("keepdims", true);
  if (!n.has_input(1))
    return List(move_axis(keeps_axis ? insert_axis(x, axis + 1) : x, axis, 0), std::nullopt);
  if (n.input(1).rank() > 0) return sequence_of(n.builder(), x.dtype(), cut(x, axis, n.sizes(1, "split")));
  int64_t size = n.integer(1, "split");
  if (size < 1) throw n.error("the size of a piece must be positive");
  if (size == 1) return List(move_axis(insert_axis(x, axis + 1), axis, 0), std::nullopt);
  int64_t count =
      n.settle(ceil_div(x.dim(axis), Dim(std::min<int64_t>(size, INT32_MAX))), "number of pieces");
  if (count > most_pieces) throw n.unsupported(fmt::format("cutting more than {} pieces", most_pieces));
  return sequence_of(n.builder(), x.dtype(), cut(x, axis, pieces_of(x.dim(axis), size, count)));
}

/// Input `i` as a position counted from the start. It may be one past the end if `slack` is 1.
Value sequence_position(Node& n, size_t i, int64_t slack) {
  const List& list = n.item(0).list();
  Value length = list.length(),
        position = n.has_input(i) ? cast(DType::I64, n.scalar_input(i, "position")) : n.scalar(-1);
  // Then the position decides a rank.
  if (list.type().is_ragged && slack == 0) position = n.scalar(n.integers(position, "position")[0]);
  if (std::optional<Dims> known = all_elements(stack({position, length}, 0))) {
    const Dim &at = (*known)[0], &count = (*known)[1];
    n.builder().require(
        -count <= at && at < count + slack,
        fmt::format("{}: position {} is out of range for {} tensors", n.op_type(), at, count));
  }
  return where(position < 0, position + length, position);
}

Item sequence_insert(Node& n) {
  const List& list = n.item(0).list();
  return n.has_input(2) ? list.insert(sequence_position(n, 2, 1), n.input(1)) : list.append(n.input(1));
}

Value concat_from_sequence(Node& n) {
  const List& list = n.item(0).list();
  if (list.type().length == 0) throw n.error("the sequence is empty");
  int64_t rank = std::ssize(list.item_shape());
  if (n.flag("new_axis")) return move_axis(list.stack(), 0, resolve_axis(n.int_attr("axis"), rank + 1));
  return list.join(resolve_axis(n.int_attr("axis"), rank));
}

bool holds_something(Node& n) { return n.has_input(0) && n.item(0).as<Absent>() == nullptr; }

}  // namespace

Converters sequence_converters() {
  return {
      {"ConcatFromSequence", 11, concat_from_sequence},
      {"Optional", 15,
       [](Node& n) {
         n.ignore("type");
         return n.has_input(0) ? n.item(0) : Absent{};
       }},
      {"OptionalGetElement", 15,
       [](Node& n) {
         if (!holds_something(n)) throw n.error("the optional is empty");
         return n.item(0);
       }},
      {"OptionalHasElement", 15, [](Node& n) { return n.scalar(arith::boolean(holds_something(n))); }},
      {"SequenceAt", 11, [](Node& n) { return n.item(0).list().get(sequence_position(n, 1, 0)); }},
      {"SequenceConstruct", 11,
       [](Node& n) { return sequence_of(n.builder(), n.input(0).dtype(), n.inputs()); }},
      {"SequenceEmpty", 11,
       [](Node& n) { return sequence_of(n.builder(), dtype_of(n.int_attr("dtype", 1)), {}); }},
      {"SequenceErase", 11, [](Node& n) { return n.item(0).list().erase(sequence_position(n, 1, 0)); }},
      {"SequenceInsert", 11, sequence_insert},
      {"SequenceLength", 11, [](Node& n) { return n.item(0).list().length(); }},
      {"Split", 2, moving(split)},
      {"SplitToSequence", 11, split_to_sequence},
  };
}

}  // namespace ferrule::import::onnx
