#include "passes/known.h"

#include "ir/text.h"
#include "ops/core/layout.h"
#include "support/scope_exit.h"
#include "support/stack.h"

namespace ferrule::passes {
namespace {

using ir::any_size;

bool is_name(const ir::Dim& dim) { return dim->op == arith::Op::Var && dim != any_size(); }

/// The dimensions of a tensor's or a shape's type, if it gives them.
ir::Dims dims_in(const ir::Type& type) {
  if (const auto* tensor = type.as<ir::TensorType>()) return tensor->dims.value_or(ir::Dims());
  const auto* shape = type.as<ir::ShapeType>();
  return shape != nullptr ? shape->dims.value_or(ir::Dims()) : ir::Dims();
}

void bind_names(const ir::Dims& declared, const ir::Dims& actual, Environment& environment) {
  for (size_t axis = 0; axis < std::min(declared.size(), actual.size()); ++axis) {
    if (is_name(declared[axis])) environment.sizes.emplace(declared[axis], actual[axis]);
  }
}

Error too_vague(const char* what, const ir::Type& type) {
  // If nothing has decided a type, as with the items of an empty list, there may well be no such value.
  return Error(type.as<ir::TypeVar>() != nullptr ? ErrorKind::Value : ErrorKind::Type,
               "{} must be known here, but its type is only {}", what, type)
      .hint("annotate it, or narrow it");
}

}  // namespace

const Known& Environment::operator[](const ir::Expr& var) const {
  for (const Environment* level = this; level != nullptr; level = level->parent) {
    if (auto found = level->values.find(var); found != level->values.end()) return found->second;
  }
  throw Error(ErrorKind::Value, "variable {} is not in scope", quote(var.get<ir::Var>().name));
}

void Environment::add_types(ir::TypeSubstitution arguments) {
  types = std::make_shared<const TypeArguments>(TypeArguments{std::move(arguments), types});
}

ir::Dim Environment::resolve(const ir::Dim& dim) const {
  return ir::replace_sizes(dim, [this](const ir::Dim& size) {
    auto found = sizes.find(size);
    return found != sizes.end() ? found->second : any_size();
  });
}

ir::Type Environment::resolve(const ir::Type& type) const {
  auto variable = [this](const ir::Type& var) {
    for (const TypeArguments* level = types.get(); level != nullptr; level = level->outer.get()) {
      if (auto found = level->own.find(var); found != level->own.end()) return found->second;
    }
    return var;
  };
  return rewrite_type(type, {variable, [this](const ir::Dim& dim) { return resolve(dim); }});
}

ir::Dim Environment::evaluate(const ir::Dim& dim) const {
  if (ir::Dim resolved = resolve(dim); resolved != any_size()) return resolved;
  ir::Dims names = find_all(dim, arith::Op::Var);
  throw Error(
      ErrorKind::Type, "size {} is not bound here",
      quote((*std::ranges::find_if(names, [this](const ir::Dim& n) { return !sizes.contains(n); }))->name))
      .hint("a size must be a whole dimension of a parameter, an annotation or a narrow");
}

ir::Expr Residual::block(const std::function<ir::Expr()>& write) {
  size_t outer = remembered_.size();
  ScopeExit forget([&] {
    for (; remembered_.size() > outer; remembered_.pop_back()) forms_.erase(remembered_.back());
  });
  return builder.block(write);
}

Origin Residual::locate(const Origin& origin) {
  builder.set_origin(!call_site ? origin
                     : origin   ? Origin("", fmt::format("{}, called at {}", origin, call_site))
                                : call_site);
  return builder.origin();
}

ir::Expr Residual::branch(const std::function<ir::Expr()>& write) {
  return block([&] {
    try {
      return write();
    } catch (const Error& error) {
      return builder.fail_later(error);
    }
  });
}

Known Residual::latest(const Known& value) const {
  auto found = forms_.find(value);
  return found != forms_.end() ? found->second : value;
}

const Known& Residual::remember(const Known& value, Known form) {
  remembered_.push_back(value);
  return forms_[value] = std::move(form);
}

Residual::Expectation Residual::expectation(const ir::Type& inferred, const ir::Type& annotation,
                                            const std::string& name, Environment& environment) {
  const auto *vague = inferred.as<ir::TensorType>(), *declared = annotation.as<ir::TensorType>();
  Expectation expected{vague != nullptr ? *vague : ir::TensorType()};
  ir::TensorType& tensor = expected.tensor;
  if (declared != nullptr && declared->dtype != DType::Unknown) tensor.dtype = declared->dtype;
  if (declared != nullptr && declared->rank >= 0 && declared->rank != tensor.rank) {
    tensor.rank = declared->rank;
    tensor.dims.reset();
  }
  tensor = {tensor.dtype, tensor.dims, tensor.rank};
  if (!expected.is_complete()) return expected;

  ir::Dims dims = tensor.dims.value_or(ir::Dims(tensor.rank, any_size())), written = dims_in(annotation);
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    ir::Dim& dim = dims[axis];
    ir::Dim stated = written.empty() ? any_size() : written[axis];
    if (dim == any_size()) dim = environment.resolve(stated);
    if (is_const(dim) || is_name(dim)) {
      expected.plain.push_back(dim);
    } else {
      bool is_new = dim == any_size() && is_name(stated);
      expected.plain.push_back(arith::size_var(is_new ? stated->name : fmt::format("{}.{}", name, axis)));
      if (dim == any_size()) dim = expected.plain.back();
    }
    bind_names({stated}, {dim}, environment);
  }
  tensor.dims = std::move(dims);
  return expected;
}

/// A check at run time can only compare a size with a constant or a name. A formula becomes a requirement.
Known Residual::adopt(const ir::Expr& var, const Expectation& expected) {
  const ir::Dims& dims = *expected.tensor.dims;
  if (dims == expected.plain) return known(Checked{var});
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    builder.require(eq(expected.plain[axis], dims[axis]),
                    fmt::format("expected a tensor of shape {}", bracketed(dims)));
  }
  return known(Checked{builder.call(ops::Reshape{dims}, {var})});
}

Known Residual::open_tensor(const Known& given, const ir::Type& annotation, Environment& environment) {
  Known value = latest(given);
  const auto* opaque = value->as<Opaque>();
  if (opaque == nullptr) return value;
  Expectation expected = expectation(opaque->type, annotation, "dim", environment);
  ir::Type type = expected.is_complete() ? ir::TensorInfo{expected.tensor.dtype, expected.plain}.type()
                                         : ir::Type::make(expected.tensor);
  ir::Expr var = ir::Expr::make(ir::Var{"", expected.is_complete() ? type : ir::Type()}, builder.origin());
  builder.bind(var, ir::Expr::make(ir::Narrow{opaque->var, type}, builder.origin()));
  return expected.is_complete() ? remember(given, adopt(var, expected)) : known(Opaque{var, type});
}

ir::Expr Residual::tensor(const Known& value) {
  Environment none;
  Known opened = open_tensor(value, {}, none);
  if (const auto* checked = opened->as<Checked>()) return checked->atom;
  if (const auto* opaque = value->as<Opaque>())
    throw too_vague("the dtype and rank of a tensor", opaque->type);
  throw Error(ErrorKind::Type, "a tensor is needed here");
}

std::vector<Known> Residual::items(const Known& tuple, std::optional<size_t> count) {
  // A tuple that was made here may also have a run-time form by now.
  Known value = tuple->as<Items>() != nullptr ? tuple : latest(tuple);
  if (const auto* whole = value->as<Items>()) return whole->items;
  const auto* opaque = value->as<Opaque>();
  const auto* type = opaque != nullptr ? opaque->type.as<ir::TupleType>() : nullptr;
  if (opaque == nullptr) throw Error(ErrorKind::Type, "a tuple is needed here");
  if (type == nullptr && !count) throw too_vague("the length of a tuple", opaque->type);
  // All items at once. The tuple is then dead, and does not keep an array in it from being updated in place.
  ir::Exprs vars;
  Items parts{map(type != nullptr ? type->items : ir::Types(*count), [&](const ir::Type& item) {
    return known(Opaque{vars.emplace_back(ir::Expr::make(ir::Var{})), item});
  })};
  builder.bind(tuple_pattern(vars, builder.origin()), opaque->var);
  return remember(tuple, known(std::move(parts)))->as<Items>()->items;
}

ir::Dims Residual::sizes(const Known& shape, const ir::ShapeType& expected, Environment& environment) {
  Known value = latest(shape);
  const auto* opaque = value->as<Opaque>();
  const auto* inferred = opaque != nullptr ? opaque->type.as<ir::ShapeType>() : nullptr;
  if (const auto* checked = value->as<Checked>()) {
    if (checked->is_shape || builder.contents(checked->atom)) return builder.read_sizes(checked->atom);
  } else if (opaque == nullptr) {
    throw Error(ErrorKind::Type, "a shape is needed here");
  }
  int64_t rank = expected.rank >= 0 || inferred == nullptr ? expected.rank : inferred->rank;
  if (rank < 0) throw too_vague("the length of a shape", ir::Type::make(expected));
  ir::Type declared = ir::Type::make(ir::TensorType{DType::I64, expected.dims, rank});
  ir::Dims plain = expectation({}, declared, "size", environment).plain;
  builder.bind(ir::Narrow{opaque != nullptr ? opaque->var : value->as<Checked>()->atom,
                          ir::Type::make(ir::ShapeType{plain, rank})});
  if (inferred != nullptr) remember(shape, known(Checked{builder.values(DType::I64, {rank}, plain), true}));
  return plain;
}

std::pair<ir::Expr, Known> Residual::parameter(const ir::Expr& var, const ir::Type& type,
                                               Environment& environment) {
  const auto& [name, annotation] = var.get<ir::Var>();
  Expectation expected = expectation(type, annotation, name.empty() ? "dim" : name, environment);
  if (!expected.is_complete()) {
    ir::Type shown = type.as<ir::TensorType>() != nullptr ? ir::Type::make(expected.tensor) : type;
    ir::Expr param = ir::Expr::make(ir::Var{name, shown}, var.origin());
    return {param, known(Opaque{param, type})};
  }
  ir::Expr param = ir::make_var(name, {expected.tensor.dtype, expected.plain}, var.origin());
  return {param, adopt(param, expected)};
}

Known Residual::open(const Known& value, const ir::Type& annotation, Environment& environment) {
  require_stack();
  if (const auto* declared = annotation.as<ir::TensorType>()) {
    if (!declared->device.empty() && declared->device != "cpu")
      throw Error(ErrorKind::Unsupported, "a tensor is on device {}, but the target is a CPU",
                  quote(declared->device));
    Known opened = open_tensor(value, annotation, environment);
    if (const auto* checked = opened->as<Checked>())
      bind_names(dims_in(annotation), info_of(checked->atom).shape, environment);
    return opened;
  }
  if (const auto* shape = annotation.as<ir::ShapeType>()) {
    if (shape->rank < 0 && latest(value)->as<Opaque>() != nullptr) return value;
    ir::Dims actual = sizes(value, *shape, environment);
    bind_names(dims_in(annotation), actual, environment);
    return known(Checked{builder.values(DType::I64, {std::ssize(actual)}, actual), true});
  }
  const auto* tuple = annotation.as<ir::TupleType>();
  if (tuple == nullptr) return value;
  std::vector<Known> parts = items(value, tuple->items.size());
  for (size_t i = 0; i < parts.size(); ++i) parts[i] = open(parts[i], tuple->items[i], environment);
  return known(Items{std::move(parts)});
}

void Residual::compare(const Known& value, const ir::Type& annotation, const Environment& environment,
                       const std::string& what) {
  if (const auto* tuple = annotation.as<ir::TupleType>(); tuple != nullptr && value->as<Items>() != nullptr) {
    for (size_t i = 0; i < tuple->items.size(); ++i)
      compare(value->as<Items>()->items[i], tuple->items[i], environment,
              fmt::format("item {} of {}", i, what));
  }
  const auto* checked = value->as<Checked>();
  const auto* tensor = annotation.as<ir::TensorType>();
  const auto* shape = annotation.as<ir::ShapeType>();
  if (checked == nullptr || (tensor == nullptr && shape == nullptr)) return;

  ir::TensorInfo info = info_of(checked->atom);
  ir::Dims actual = checked->is_shape ? builder.read_sizes(checked->atom) : info.shape;
  ir::Dims declared = map(dims_in(annotation), [&](const ir::Dim& dim) {
    return dim == any_size() ? dim : environment.evaluate(dim);
  });
  int64_t rank = tensor != nullptr ? tensor->rank : shape->rank;
  if (tensor != nullptr && tensor->shape_var.as<ir::Var>() != nullptr) {
    if (const auto* held = latest(environment[ir::Expr(tensor->shape_var)])->as<Checked>()) {
      declared = builder.read_sizes(held->atom);
      rank = std::ssize(declared);
    }
  }
  auto mismatch = [&] {
    return fmt::format("{}: expected {}, but got {}", what, annotation,
                       checked->is_shape ? "shape" + bracketed(actual) : to_string(info));
  };
  if ((rank >= 0 && rank != std::ssize(actual)) ||
      (tensor != nullptr && tensor->dtype != DType::Unknown && tensor->dtype != info.dtype))
    throw Error(ErrorKind::Type, "{}", mismatch());
  for (size_t axis = 0; axis < declared.size(); ++axis) {
    if (declared[axis] != any_size() && declared[axis] != actual[axis])
      builder.require(eq(declared[axis], actual[axis]), mismatch());
  }
}

}  // namespace ferrule::passes
