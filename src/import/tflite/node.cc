#include "import/tflite/node.h"

#include <protozero/pbf_writer.hpp>

#include "import/tensorflow/node.h"
#include "ops/quant/quantize.h"

namespace ferrule::import::tflite {
namespace {

/// An i32 with a scale is a bias, and only a constant can be that.
bool holds_levels(const Tensor& tensor) {
  if (tensor.scales.empty()) return false;
  DType dtype = tensor.dtype();
  return is_integer(dtype) && (byte_size(dtype) <= 2 || !tensor.data.empty());
}

/// Both broadcast against the tensor. The zero point is null if it is 0.
struct Scaling {
  Value scale, zero;

  Scaling(const SourceNode& n, const Tensor& tensor, int64_t rank) {
    int64_t count = std::ssize(tensor.scales);
    auto laid_out = [&](const Value& all) {
      return count == 1 ? reshape(all, {})
                        : along_axis(all, rank == 1 ? 0 : resolve_axis(tensor.axis, rank), rank);
    };
    scale = laid_out(n.table(DType::F32, {count}, tensor.scales));
    if (tensor.zeros != Ints(count, 0)) zero = laid_out(cast(tensor.dtype(), n.vector(tensor.zeros)));
  }
};

/// As an AttrValue of TensorFlow's.
std::string encode(const Attribute& attribute) {
  std::string bytes;
  protozero::pbf_writer message(bytes);
  std::visit(Overloaded{
                 [&](const std::string& text) { message.add_string(2, text); },
                 [&](int64_t number) { message.add_int64(3, number); },
                 [&](float number) { message.add_float(4, number); },
                 [&](bool flag) { message.add_bool(5, flag); },
                 [&](const Ints& list) {
                   protozero::pbf_writer(message, 1).add_packed_int64(3, list.begin(), list.end());
                 },
             },
             attribute.value);
  return bytes;
}

}  // namespace

const Tensor& Node::described(int64_t i) const {
  if (!has_input(i)) throw error("input {} is missing", i);
  return graph_.tensors[op_.inputs[i]];
}

const Value& Node::stored(int64_t i) const {
  described(i);
  return inputs_[i].tensor();
}

bool Node::is_quantized(int64_t i) const { return holds_levels(described(i)); }

Item Node::item(int64_t i) const {
  return is_quantized(i) && !moves_levels_ ? weights(i, iota(0, stored(i).rank())) : inputs_[i];
}

Items Node::items() const {
  return map(iota(0, input_count()), [this](int64_t i) { return item(i); });
}

Value Node::weights(int64_t i, const Ints& order) const {
  require_rank(stored(i), std::ssize(order), std::ssize(order));
  if (!is_quantized(i)) return transpose(stored(i), order);
  auto moved = [&](const Value& x) { return x && x.rank() > 0 ? transpose(x, order) : x; };
  auto [scale, zero] = Scaling(*this, described(i), stored(i).rank());
  Value levels = moved(stored(i));
  return ops::Dequantize()(byte_size(levels.dtype()) > 4 ? cast(DType::F32, levels) : levels, moved(scale),
                           moved(zero));
}

Value Node::zero_of(int64_t i) const {
  return stored(i).scalar(Dim(is_quantized(i) ? described(i).zeros[0] : 0));
}

Value Node::activated(const Value& x, int field) const {
  switch (options().number<uint8_t>(field)) {
    case 0: return x;
    case 1: return maximum(x, 0);
    case 2: return minimum(maximum(x, -1), 1);
    case 3: return minimum(maximum(x, 0), 6);
    case 4: return call("tanh", {x});
    default: throw unsupported(fmt::format("activation number {}", options().number<uint8_t>(field)));
  }
}

Items Node::as_tensorflow(std::string_view op, Items inputs, const std::vector<Attribute>& attributes) const {
  std::vector<std::string> values = map(attributes, encode);
  tensorflow::NodeDef def{"", op};
  for (size_t i = 0; i < values.size(); ++i) def.attributes.emplace_back(attributes[i].name, values[i]);
  Ints wanted = iota(0, output_count());
  return tensorflow::Node(def, std::move(inputs), {wanted.begin(), wanted.end()}, builder(), nullptr)
      .convert();
}

bool Node::share_quantization() const {
  const Tensor& first = graph_.tensors[op_.outputs[0]];
  return first.scales.size() == 1 &&
         std::ranges::all_of(concat(op_.inputs, op_.outputs), [&](int64_t number) {
           if (number < 0) return true;
           const Tensor& other = graph_.tensors[number];
           return other.type != first.type ? !holds_levels(other)
                                           : other.scales == first.scales && other.zeros == first.zeros;
         });
}

Item Node::store(const Item& result, const Tensor& output) const {
  if (result.as<Complex>() != nullptr) return result;
  const Value& x = result.tensor();
  if (!holds_levels(output) || !is_float(x.dtype())) return round_to(output.dtype(), x);
  auto [scale, zero] = Scaling(*this, output, x.rank());
  return ops::Quantize{.to = output.dtype()}(cast(DType::F32, x), scale, zero);
}

Items Node::convert() {
  const Converter& converter = converters().at(op_.name);
  if (op_.outputs.empty()) throw error("it has no outputs");
  moves_levels_ =
      converter.kind == Converter::Raw || (converter.kind == Converter::Moving && share_quantization());
  Items results = converter.convert(*this);
  if (std::ssize(results) < output_count())
    throw error("it has {} outputs, and not {}", results.size(), output_count());
  return map(iota(0, output_count()),
             [&](int64_t i) { return store(results[i], graph_.tensors[op_.outputs[i]]); });
}

const std::map<std::string_view, Converter>& converters() {
  static const auto table = [] {
    std::map<std::string_view, Converter> all;
    for (const Converter& converter : concat(layer_converters(), plain_converters()))
      FERRULE_ASSERT(all.emplace(converter.name, converter).second);
    return all;
  }();
  return table;
}

}  // namespace ferrule::import::tflite
