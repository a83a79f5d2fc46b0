#include "runtime/signature.h"

namespace ferrule::runtime {
namespace {

/// The first axis that does not fit, or -1.
template <class Sizes>
int64_t find_misfit(const std::vector<Dim>& dims, const Sizes& size_of, std::span<int64_t> symbols) {
  for (int64_t axis = 0; axis < std::ssize(dims); ++axis) {
    const Dim& dim = dims[axis];
    int64_t size = size_of(axis);
    if (dim.symbol >= 0 && symbols[dim.symbol] < 0) symbols[dim.symbol] = size;
    if (int64_t wanted = dim.symbol >= 0 ? symbols[dim.symbol] : dim.size; wanted >= 0 && size != wanted)
      return axis;
  }
  return -1;
}

void admit_sizes(const Port& port, const Value& value, std::span<int64_t> symbols) {
  constexpr int64_t largest = int64_t{1} << 50;
  int64_t width = byte_size(value.dtype());
  if (!is_integer(value.dtype()) || byte_count(value) != std::ssize(port.shape) * width)
    value.refuse(fmt::format("{} sizes for {}", port.shape.size(), port.type));
  auto size_of = [&](int64_t i) {
    int64_t size = read_integer(value.dtype(), static_cast<const char*>(value.data()) + i * width);
    if (size < 0 || size > largest) throw Error(ErrorKind::Value, "{} cannot be a size", size);
    return size;
  };
  if (find_misfit(port.shape, size_of, symbols) >= 0) {
    throw Error(ErrorKind::Value, "expected {}, but got the sizes {}", port.type,
                bracketed(map(iota(0, std::ssize(port.shape)), size_of)));
  }
}

/// Why a tensor does not fit a port, if it does not.
struct Misfit {
  bool dtype = false, shape = false;
  const Dim* symbolic = nullptr;

  Misfit(const Port& port, const Value& value, std::span<int64_t> symbols)
      : dtype(port.dtype != DType::Unknown && value.dtype() != port.dtype) {
    if (port.kind == PortKind::UnrankedTensor) return;
    std::span<const int64_t> sizes = value.shape();
    shape = sizes.size() != port.shape.size();
    int64_t axis = shape ? -1 : find_misfit(port.shape, [&](int64_t i) { return sizes[i]; }, symbols);
    shape = shape || axis >= 0;
    if (axis >= 0 && port.shape[axis].symbol >= 0) symbolic = &port.shape[axis];
  }
};

void admit_items(const Port& port, const Value& array) {
  for (const Value& item : array.items()) {
    if (!item.is_tensor() || port.dtype == DType::Unknown || item.dtype() == port.dtype) continue;
    throw Error(ErrorKind::Type, "input {} holds {}, but the model takes {}", quote(port.name),
                describe(item), port.type);
  }
}

Value with_presence(const Port& port, Value given, std::span<int64_t> symbols) {
  Ints shape = {symbols[port.presence] = given.kind() == ValueKind::None ? 0 : 1};
  for (const Dim& dim : port.shape)
    shape.push_back(dim.symbol < 0 ? dim.size
                                   : symbols[dim.symbol] = std::max<int64_t>(symbols[dim.symbol], 0));
  if (shape[0] == 0) return Value::tensor(port.dtype, shape);
  Tensor view = to_tensor(std::move(given));
  view.shape = std::move(shape);
  view.borrowed = true;
  return to_value(std::move(view));
}

}  // namespace

std::string to_string(const Dim& dim) { return dim.size >= 0 ? std::to_string(dim.size) : dim.text; }

void Port::admit(Value& value, std::span<int64_t> symbols) const {
  if (kind >= PortKind::Other) return;
  if (value.kind() == ValueKind::Number) value = convert_number(value, dtype);
  if (!value.is_tensor()) value.refuse(type);
  if (kind == PortKind::Shape) return admit_sizes(*this, value, symbols);
  Misfit misfit(*this, value, symbols);
  if (misfit.dtype) value.refuse(type);
  if (!misfit.shape) return;
  Error error(ErrorKind::Value, "expected {}, but got {}", type, describe(value));
  if (misfit.symbolic != nullptr)
    error.note(fmt::format("with {} = {}", misfit.symbolic->text, symbols[misfit.symbolic->symbol]));
  throw Error(error);
}

Error unmet(const std::string& message, std::span<const SizeName> names, std::span<const int64_t> sizes) {
  Error error(ErrorKind::Value, "{}", message);
  if (names.empty()) return error;
  return error.note("with " + join(iota(0, std::ssize(names)), ", ", [&](int64_t i) {
                      return fmt::format("{} = {}", names[i].name, sizes[i]) +
                             (names[i].input.empty() ? "" : " (from input " + quote(names[i].input) + ")");
                    }));
}

void Signature::bind(std::span<Value> arguments, Ints& values) const {
  if (arguments.size() != inputs.size()) {
    throw Error(ErrorKind::Type, "the model takes {} inputs ({}) but was given {}", inputs.size(),
                join(inputs, ", ", [](const Port& port) { return quote(port.name); }), arguments.size());
  }
  values.assign(symbols.size(), -1);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = inputs[i];
    Value& given = arguments[i];
    if (port.takes_nothing() && given.kind() == ValueKind::None) continue;
    if (port.kind == PortKind::ArrayOfTensors && given.kind() == ValueKind::Array) admit_items(port, given);
    if (!port.is_tensor()) continue;
    if (!given.is_tensor()) {
      try {
        port.admit(given, values);
      } catch (Error& error) {
        throw error.at({"", "input " + quote(port.name)});
      }
    }
    Misfit misfit(port, given, values);
    if (misfit.dtype) {
      throw Error(ErrorKind::Type, "input {} has dtype {}, but the model takes {}", quote(port.name),
                  numpy_name(given.dtype()), numpy_name(port.dtype));
    }
    if (!misfit.shape) continue;
    Error error(ErrorKind::Value, "input {} has shape {}, but the model takes {}", quote(port.name),
                bracketed(given.shape()), bracketed(port.shape));
    if (const Dim* dim = misfit.symbolic) {
      error.note(fmt::format("input {} has {} = {}", quote(symbols[dim->symbol].input), dim->text,
                             values[dim->symbol]));
    }
    throw Error(error);
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].is_optional()) arguments[i] = with_presence(inputs[i], std::move(arguments[i]), values);
  }
}

std::span<const Value> Signature::outputs_of(const Value& result) const {
  return returns_tuple ? expect_tuple(result, outputs.size()) : std::span(&result, 1);
}

void Signature::check_destination(size_t index, const Tensor& given, DType dtype,
                                  std::span<const int64_t> shape) const {
  if (given.dtype == dtype && std::ranges::equal(given.shape, shape)) return;
  throw Error(given.dtype == dtype ? ErrorKind::Value : ErrorKind::Type,
              "output {} is {}{}, but the array given for it is {}{}", quote(outputs[index].name),
              numpy_name(dtype), bracketed(shape), numpy_name(given.dtype), bracketed(given.shape));
}

}  // namespace ferrule::runtime
