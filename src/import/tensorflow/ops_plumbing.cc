// Constants, variables, checks, and the operators that only pass a value on.

#include "import/sizes.h"
#include "import/tensorflow/node.h"
#include "ops/formulas.h"

namespace ferrule::import::tensorflow {
namespace {

auto passing(const Names& ignored = {}) {
  return [ignored](Node& n) {
    n.ignore(ignored);
    return n.item(0);
  };
}

Item stored_value(Node& n) {
  n.ignore({"value", "dtype", "shape", "container", "shared_name", "debug_name", "allowed_devices"});
  return n.weight();
}

/// One that is converted could not be made an input.
Item unfed(Node& n) {
  n.ignore({"shape"});
  try {
    n.type_attr("dtype");
    throw n.unsupported("a placeholder inside a function, a branch or a loop");
  } catch (Error& error) {
    return Unusable{error.at(n.builder().origin())};
  }
}

Items assertion(Node& n) {
  n.ignore({"summarize"});
  std::string message = "assertion failed";
  for (int64_t i = 1; i < n.input_count(); ++i) {
    const auto* string = n.item(i).as<Unusable>();
    if (string != nullptr && !string->text.empty())
      message += (i == 1 ? ": " : " ") + printable(string->text.substr(0, 500));
  }
  require_all(n.input(0), message);
  return {};
}

Value check_numerics(Node& n) {
  require_all(is_finite(n.input(0)),
              printable(n.string_attr("message")) + ": the tensor has a NaN or an infinity");
  return n.input(0);
}

Value ensure_shape(Node& n) {
  const Value& x = n.input(0);
  PartialShape stated = n.shape_attr("shape");
  if (!stated) return x;
  n.require_rank(x, std::ssize(*stated), std::ssize(*stated));
  Dims shape = x.shape();
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if ((*stated)[axis] < 0) continue;
    shape[axis] = (*stated)[axis];
    n.builder().require(eq(x.dim(axis), shape[axis]), fmt::format("EnsureShape: {} does not fit {}",
                                                                  bracketed(x.shape()), bracketed(*stated)));
  }
  return reshape(x, shape);
}

}  // namespace

Converters plumbing_converters() {
  return {
      {"Assert", assertion},
      {"CheckNumerics", check_numerics},
      {"CheckNumericsV2", check_numerics},
      {"Const", stored_value},
      {"DeepCopy", passing()},
      {"EnsureShape", ensure_shape},
      {"GuaranteeConst", passing()},
      {"Identity", passing()},
      {"NoOp", [](Node&) { return Items(); }},
      {"Placeholder", unfed},
      {"PlaceholderWithDefault", passing({"dtype", "shape"})},
      {"PreventGradient", passing({"message"})},
      {"Print", passing({"message", "first_n", "summarize"})},
      {"ReadVariableOp", passing({"dtype"})},
      {"Snapshot", passing()},
      {"StopGradient", passing()},
      {"VarHandleOp", stored_value},
      {"VariableV2", stored_value},
  };
}

}  // namespace ferrule::import::tensorflow
