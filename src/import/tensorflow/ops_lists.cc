// A TensorArray is a handle to a mutable object, and a "flow" that orders the operators which use it. So the
// flow is given the contents, which makes it a TensorList.

#include "import/control.h"
#include "import/sizes.h"
#include "import/tensorflow/indices.h"
#include "ops/arrange.h"

namespace ferrule::import::tensorflow {
namespace {

using ir::any_size;

constexpr int64_t most_unrolled_items = 64;

/// A scalar stands for an unknown rank.
LooseShape shape_from(const Value& sizes) {
  std::optional<Dims> known = sizes.rank() == 1 ? known_elements(sizes) : std::nullopt;
  if (!known) return std::nullopt;
  return map(*known,
             [](const Dim& size) { return size.defined() && is_true(size >= 0) ? size : any_size(); });
}

LooseShape shape_from(const PartialShape& sizes) {
  if (!sizes) return std::nullopt;
  return map(*sizes, [](int64_t size) { return size < 0 ? any_size() : Dim(size); });
}

/// Input `i`, whose dtype must be the one that `attribute` gives.
const List& list_input(Node& n, int64_t i, const char* attribute = "element_dtype") {
  const List& list = n.item(i).list();
  if (DType wanted = n.type_attr(attribute, list.type().dtype); wanted != list.type().dtype)
    throw Error(ErrorKind::Type, "{}: the list holds {}, not {}", n.op_type(), list.type().dtype, wanted);
  return list;
}

const List& flow_input(Node& n) { return list_input(n, n.input_count() - 1, "dtype"); }

List empty_list(Node& n, const Value& shape) {
  return {n.builder(), {n.type_attr("element_dtype"), shape_from(shape), {}, 0}};
}

List scatter_items(Node& n, const List& list, const Value& indices, const Value& rows, bool grows) {
  n.require_rank(indices, 1, 1);
  n.require_rank(rows, 1);
  n.builder().require(eq(indices.dim(0), rows.dim(0)), "there must be one index for each item");
  const ListType& type = list.type();
  bool covers = type.length == rows.dim(0) || type.length == indices.dim(0) || (grows && type.length == 0);
  if (covers && counts_up(indices) && rows.dtype() == type.dtype) return {rows, type.declared, type.grows};
  return write_counted_loop(
             n.scalar(rows.dim(0)), most_unrolled_items, {list},
             [&](const Value& i, const Items& now) {
               return Items{now[0].list().set(gather(indices, i, 0), gather(rows, i, 0), grows)};
             })[0]
      .list();
}

Value gather_items(Node& n, const List& list, const Value& indices) {
  n.require_rank(indices, 1, 1);
  if (counts_up(indices) && indices.dim(0) == list.type().length) return list.stack();
  // The items that are left out may differ in shape, or be many.
  List chosen(n.builder(), {list.type().dtype, list.item_shape(), {}, indices.dim(0)});
  return write_counted_loop(n.scalar(indices.dim(0)), most_unrolled_items, {chosen},
                            [&](const Value& i, const Items& now) {
                              return Items{now[0].list().set(i, list.get(gather(indices, i, 0)), false)};
                            })[0]
      .list()
      .stack();
}

/// Also gives each item's length.
Items concatenate_items(Node& n, const List& list) {
  Dims shape = list.item_shape();
  if (shape.empty()) throw n.error("scalars cannot be concatenated");
  if (shape[0] != any_size()) {
    Value all = list.stack();
    return {merge_axes(all, 0, 2), broadcast(n.scalar(shape[0]), {all.dim(0)})};
  }
  shape[0] = 0;
  Value none = contains(shape, any_size()) ? slice_axis(list.get(n.scalar(0)), 0, 0, 0)
                                           : broadcast(n.scalar(arith::integer(list.type().dtype, 0)), shape);
  return write_counted_loop(
      list.length(), most_unrolled_items, {none, n.values(DType::I64, {0}, {})},
      [&](const Value& i, const Items& now) {
        Value item = list.get(i);
        return Items{concatenate({now[0].tensor(), item}, 0),
                     concatenate({now[1].tensor(), n.values(DType::I64, {1}, {item.dim(0)})}, 0)};
      });
}

List split_into(Node& n, List list, const Value& x, int64_t lengths_input) {
  n.require_rank(x, 1);
  Values pieces = cut(x, 0, n.sizes(lengths_input));
  for (int64_t i = 0; i < std::ssize(pieces); ++i) list = list.set(n.scalar(i), pieces[i], true);
  return list;
}

/// A shape for all axes but the first.
LooseShape with_any_rows(const LooseShape& rest) {
  return rest ? LooseShape(concat({any_size()}, *rest)) : std::nullopt;
}

Items concatenate_list(Node& n) {
  LooseShape shape = n.input_count() > 1 ? shape_from(n.input(1)) : shape_from(n.shape_attr("element_shape"));
  if (shape && !shape->empty()) (*shape)[0] = any_size();
  return concatenate_items(n, list_input(n, 0).with_shape(shape));
}

Value stack_list(Node& n) {
  Value all = list_input(n, 0).with_shape(shape_from(n.input(1))).stack();
  int64_t count = n.int_attr("num_elements", -1);
  if (count < 0) return all;
  n.builder().require(eq(all.dim(0), count),
                      fmt::format("TensorListStack: the list should have {} items", count));
  return reshape(all, with_entry(all.shape(), 0, count));
}

List list_of_rows(Node& n) {
  n.require_rank(n.input(0), 1);
  n.ignore({"element_dtype"});
  return {n.input(0), shape_from(n.input(1))};
}

List scatter_list(Node& n) {
  List list = empty_list(n, n.input(2));
  return scatter_items(n, n.input_count() > 3 ? list.resize(maximum(n.scalar_input(3), 0)) : list, n.input(1),
                       n.input(0), true);
}

Items pop_back(Node& n) {
  List list = list_input(n, 0).with_shape(shape_from(n.input(1)));
  Value last = list.length() - 1, item = list.get(last);
  return {list.resize(last), item};
}

Value element_shape(Node& n) {
  DType dtype = n.type_attr("shape_type");
  const LooseShape& shape = n.item(0).list().type().declared;
  if (!shape) return n.scalar(arith::integer(dtype, -1));
  return cast(dtype, n.values(DType::I64, {std::ssize(*shape)},
                              map(*shape, [](const Dim& size) { return size == any_size() ? -1 : size; })));
}

Items new_array(Node& n) {
  // The first two only let TensorFlow free memory and check shapes.
  n.ignore({"clear_after_read", "identical_element_shapes", "tensor_array_name"});
  List list(n.builder(),
            {n.type_attr("dtype"), shape_from(n.shape_attr("element_shape")), {}, 0, n.flag("dynamic_size")});
  return {Item(), list.resize(n.scalar_input(0))};
}

}  // namespace

Converters list_converters() {
  return {
      {"EmptyTensorList", [](Node& n) { return empty_list(n, n.input(0)); }},
      {"TensorArrayCloseV3", [](Node&) { return Items(); }},
      {"TensorArrayConcatV3",
       [](Node& n) {
         return concatenate_items(
             n, flow_input(n).with_shape(with_any_rows(shape_from(n.shape_attr("element_shape_except0")))));
       },
       {"value", "lengths"}},
      {"TensorArrayGatherV3",
       [](Node& n) {
         return gather_items(n, flow_input(n).with_shape(shape_from(n.shape_attr("element_shape"))),
                             n.input(1));
       }},
      {"TensorArrayReadV3", [](Node& n) { return flow_input(n).get(n.scalar_input(1)); }},
      {"TensorArrayScatterV3",
       [](Node& n) {
         return scatter_items(n, flow_input(n), n.input(1), n.input(2), flow_input(n).type().grows);
       }},
      {"TensorArraySizeV3", [](Node& n) { return cast(DType::I32, flow_input(n).length()); }},
      {"TensorArraySplitV3", [](Node& n) { return split_into(n, flow_input(n), n.input(1), 2); }},
      {"TensorArrayV3", new_array, {"handle", "flow"}},
      {"TensorArrayWriteV3",
       [](Node& n) { return flow_input(n).set(n.scalar_input(1), n.input(2), flow_input(n).type().grows); }},
      {"TensorListConcat", concatenate_list, {"tensor", "lengths"}},
      {"TensorListConcatV2", concatenate_list, {"tensor", "lengths"}},
      {"TensorListElementShape", element_shape},
      {"TensorListFromTensor", list_of_rows},
      {"TensorListGather",
       [](Node& n) {
         return gather_items(n, list_input(n, 0).with_shape(shape_from(n.input(2))), n.input(1));
       }},
      {"TensorListGetItem",
       [](Node& n) { return list_input(n, 0).with_shape(shape_from(n.input(2))).get(n.scalar_input(1)); }},
      {"TensorListLength", [](Node& n) { return cast(DType::I32, n.item(0).list().length()); }},
      {"TensorListPopBack", pop_back, {"output_handle", "tensor"}},
      {"TensorListPushBack",
       [](Node& n) { return list_input(n, 0).set(n.item(0).list().length(), n.input(1), true); }},
      {"TensorListReserve", [](Node& n) { return empty_list(n, n.input(0)).resize(n.scalar_input(1)); }},
      {"TensorListResize", [](Node& n) { return n.item(0).list().resize(n.scalar_input(1)); }},
      {"TensorListScatter", scatter_list},
      {"TensorListScatterIntoExistingList",
       [](Node& n) { return scatter_items(n, list_input(n, 0), n.input(2), n.input(1), true); }},
      {"TensorListScatterV2", scatter_list},
      {"TensorListSetItem",
       [](Node& n) {
         return list_input(n, 0).set(n.scalar_input(1), n.input(2), n.flag("resize_if_index_out_of_bounds"));
       }},
      {"TensorListSplit", [](Node& n) { return split_into(n, empty_list(n, n.input(1)), n.input(0), 2); }},
      {"TensorListStack", stack_list},
  };
}

}  // namespace ferrule::import::tensorflow
