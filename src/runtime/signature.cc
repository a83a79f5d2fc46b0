#include "runtime/signature.h"

#include "support/error.h"

namespace ferrule::runtime {
namespace {

/// The first input with a dimension named by `symbol`, and that dimension.
std::pair<const Port*, const Dim*> first_use(const Signature& signature, int32_t symbol) {
  for (const Port& port : signature.inputs) {
    for (const Dim& dim : port.shape) {
      if (dim.symbol == symbol) return {&port, &dim};
    }
  }
  FERRULE_UNREACHABLE();
}

}  // namespace

std::string to_string(const Dim& dim) { return dim.size >= 0 ? std::to_string(dim.size) : dim.text; }

void Signature::bind(std::span<const Tensor> arguments, Ints& values) const {
  if (arguments.size() != inputs.size()) {
    throw Error(ErrorKind::Type, "the model takes {} inputs ({}) but was given {}", inputs.size(),
                join(inputs, ", ", [](const Port& port) { return quote(port.name); }), arguments.size());
  }
  values.assign(symbols, -1);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = inputs[i];
    const Tensor& given = arguments[i];
    if (given.dtype != port.dtype) {
      throw Error(ErrorKind::Type, "input {} has dtype {}, but the model takes {}", quote(port.name),
                  numpy_name(given.dtype), numpy_name(port.dtype));
    }
    auto wrong_shape = [&] {
      return Error(ErrorKind::Value, "input {} has shape {}, but the model takes {}", quote(port.name),
                   bracketed(given.shape), bracketed(port.shape));
    };
    if (given.shape.size() != port.shape.size()) throw wrong_shape();
    for (size_t axis = 0; axis < port.shape.size(); ++axis) {
      const Dim& dim = port.shape[axis];
      int64_t size = given.shape[axis];
      if (dim.symbol < 0) {
        if (size != dim.size) throw wrong_shape();
      } else if (values[dim.symbol] < 0) {
        values[dim.symbol] = size;
      } else if (values[dim.symbol] != size) {
        throw wrong_shape().note(fmt::format("input {} has {} = {}",
                                             quote(first_use(*this, dim.symbol).first->name), dim.text,
                                             values[dim.symbol]));
      }
    }
  }
}

void Signature::check_destination(size_t index, const Tensor& given, const Ints& shape) const {
  const Port& port = outputs[index];
  if (given.dtype == port.dtype && given.shape == shape) return;
  throw Error(given.dtype == port.dtype ? ErrorKind::Value : ErrorKind::Type,
              "output {} is {}{}, but the array given for it is {}{}", quote(port.name),
              numpy_name(port.dtype), bracketed(shape), numpy_name(given.dtype), bracketed(given.shape));
}

Error Signature::unmet(const std::string& message, const Ints& values) const {
  return Error(ErrorKind::Value, "{}", message)
      .note("with " + join(iota(0, symbols), ", ", [&](int64_t symbol) {
              auto [port, dim] = first_use(*this, static_cast<int32_t>(symbol));
              return fmt::format("{} = {} (from input {})", dim->text, values[symbol], quote(port->name));
            }));
}

}  // namespace ferrule::runtime
