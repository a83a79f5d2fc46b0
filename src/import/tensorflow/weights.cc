#include "import/tensorflow/weights.h"

namespace ferrule::import::tensorflow {

Weights::Stored Weights::decode(const TensorProto& proto) const {
  DType dtype = dtype_of(proto.type);
  std::optional<int64_t> bytes = runtime::dense_bytes(dtype, proto.shape);
  if (!bytes) throw Error(ErrorKind::Format, "its shape {} is impossible", bracketed(proto.shape));
  bool as_floats = is_float(dtype) && !is_half(dtype);
  int64_t count = *bytes / byte_size(dtype),
          given = as_floats ? std::ssize(proto.floats) : std::ssize(proto.integers);
  if (proto.content.empty() ? given > count : std::ssize(proto.content) != *bytes)
    throw Error(ErrorKind::Format, "its data does not fit its type {}{}", dtype, bracketed(proto.shape));
  if (!proto.content.empty())
    return {ir::make_constant(runtime::Tensor::view(dtype, proto.shape, proto.content, file_)), proto.shape};

  runtime::Tensor value =
      runtime::Tensor::empty(dtype, given <= 1 && count > ir::Builder::small_count ? Ints() : proto.shape);
  for (int64_t i = 0, end = value.count(); i < end; ++i) {
    int64_t from = std::min(i, given - 1);
    as_floats ? write_float(dtype, given == 0 ? 0 : proto.floats[from], value.element(i))
              : write_integer(dtype, given == 0 ? 0 : proto.integers[from], value.element(i));
  }
  return {ir::make_constant(value), proto.shape};
}

Item Weights::read(const NodeDef& def, ir::Builder& builder) try {
  if (!stored_.contains(&def) && def.op != "Const") {
    runtime::Tensor value = variables_.read(def);
    stored_[&def] = {ir::make_constant(value), value.shape};
  } else if (!stored_.contains(&def)) {
    std::optional<AttrValue> value = def.attr("value", AttrValue::Tensor);
    if (!value || value->is_list) throw Error(ErrorKind::Format, "Const: attribute value is missing");
    TensorProto proto = decode_tensor(value->bytes[0]);
    if (proto.type == string_type)
      return Unusable{strings_error().at(builder.origin()),
                      proto.strings.size() == 1 ? std::string(proto.strings[0]) : ""};
    stored_[&def] = decode(proto);
  }
  const auto& [constant, shape] = stored_[&def];
  return broadcast(Value(builder, constant), ir::to_dims(shape));
} catch (Error& error) {
  if (error.kind() != ErrorKind::Unsupported) throw;
  return Unusable{error.at(builder.origin())};
}

}  // namespace ferrule::import::tensorflow
