#include "import/tensorflow/weights.h"

namespace ferrule::import::tensorflow {
namespace {

/// A complex tensor as a real one, with a last axis for the two parts.
TensorProto as_pairs(TensorProto proto, int64_t part_type) {
  proto.type = part_type;
  proto.shape.push_back(2);
  std::vector<double>& parts = proto.floats;
  int64_t count = runtime::dense_bytes(DType::U8, proto.shape).value_or(0);
  if (count > std::ssize(parts) + (1 << 24) && !parts.empty())
    throw Error(ErrorKind::Unsupported, "a complex constant is too large");
  while (parts.size() >= 2 && std::ssize(parts) < count) parts.push_back(parts[parts.size() - 2]);
  return proto;
}

}  // namespace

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

Table Weights::read_table(const NodeDef& def, ir::Builder& builder) {
  auto tensor = [&](const Variables::Content& content, const char* attribute) {
    std::optional<AttrValue> type = def.attr(attribute, AttrValue::Type);
    DType dtype = dtype_of(type && !type->is_list ? type->integers[0] : 0);
    const auto* constant = std::get_if<const NodeDef*>(&content);
    return cast(dtype, constant != nullptr
                           ? read(**constant, builder).tensor()
                           : Value(builder, ir::make_constant(std::get<runtime::Tensor>(content))));
  };
  auto [keys, values] = variables_.read_table(def);
  return {tensor(keys, "key_dtype"), tensor(values, "value_dtype")};
}

Item Weights::read(const NodeDef& def, ir::Builder& builder) try {
  if (def.op.find("HashTable") != std::string_view::npos) return read_table(def, builder);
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
    std::optional<int64_t> part_type = type_of_parts(proto.type);
    stored_[&def] = decode(part_type ? as_pairs(proto, *part_type) : proto);
    stored_[&def].is_complex = part_type.has_value();
  }
  const auto& [constant, shape, is_complex] = stored_[&def];
  Value all = broadcast(Value(builder, constant), ir::to_dims(shape));
  if (!is_complex) return all;
  auto part = [&, last = all.rank() - 1](int64_t i) {
    return drop_axes(slice_axis(all, last, i, 1), {last});
  };
  return Complex{part(0), part(1)};
} catch (Error& error) {
  if (error.kind() != ErrorKind::Unsupported) throw;
  return Unusable{error.at(builder.origin())};
}

}  // namespace ferrule::import::tensorflow
