#include "ir/types/kinds.h"

#include <unordered_set>

#include "arith/rewrite.h"
#include "ir/op.h"
#include "ir/text.h"
#include "support/stack.h"

namespace ferrule::ir {
namespace {

class KindChecker {
 public:
  explicit KindChecker(const Module* module) : module_(module) {}

  void require(const Type& type, Kind wanted, std::string_view role) {
    if (!type) return;
    if (Kind kind = check(type); kind != wanted) {
      throw Error(ErrorKind::Type, "{} must be of kind {}, but {} is of kind {}", role, wanted, type, kind)
          .at(type.origin());
    }
  }

  Kind check(const Type& type) {
    if (!type || (!is_type(type.kind()) && type.kind() != NodeKind::Number))
      refuse_node(type, "a type", "type");
    if (const auto* var = type.as<TypeVar>()) return var->stands_for;
    if (type.kind() != NodeKind::TensorType && !checked_.insert(type).second) return kind_of(type);
    require_stack();
    try {
      check_parts(type);
    } catch (Error& error) {
      throw error.at(type.origin());
    }
    return kind_of(type);
  }

 private:
  static Kind kind_of(const Type& type) {
    return type.kind() == NodeKind::TypeRelation ? Kind::Constraint : Kind::Type;
  }

  void require_all(const Types& types, Kind wanted, std::string_view role) {
    for (const Type& type : types) {
      if (!type) refuse_node(type, role, "type");
      require(type, wanted, role);
    }
  }

  static void check_shape(const std::optional<Dims>& dims, int64_t rank) {
    if (rank < -1 || rank > max_rank)
      throw Error(ErrorKind::Value, "a rank cannot be {}: the limit is {}", rank, max_rank);
    if (!dims) return;
    if (std::ssize(*dims) != rank)
      throw Error(ErrorKind::Value, "the shape {} does not have rank {}", bracketed(*dims), rank);
    for (const Dim& dim : *dims) {
      if (dim->dtype != DType::I64) throw Error(ErrorKind::Type, "a size must be an i64, and {} is not", dim);
      bool is_bad =
          is_const(dim) ? dim->value < 0 || !is_index(dim) : dim != any_size() && mentions(dim, any_size());
      if (is_bad) throw Error(ErrorKind::Value, "{} cannot be a dimension", dim);
    }
  }

  static void check_type_params(const Types& params) {
    for (const Type& param : params) expect<TypeVar>(param, "a type parameter");
  }

  void check_parts(const Type& type) {
    if (const auto* tensor = type.as<TensorType>()) {
      check_shape(tensor->dims, tensor->rank);
      require(tensor->dtype_var, Kind::BaseType, "a tensor's dtype");
      if (tensor->shape_var.as<Var>() == nullptr)
        require(Type(tensor->shape_var), Kind::Shape, "a tensor's shape");
    } else if (const auto* shape = type.as<ShapeType>()) {
      check_shape(shape->dims, shape->rank);
    } else if (const auto* tuple = type.as<TupleType>()) {
      require_all(tuple->items, Kind::Type, "a tuple's item");
    } else if (const auto* array = type.as<ArrayType>()) {
      require_all({array->element}, Kind::Type, "an array's element");
    } else if (const auto* ref = type.as<RefType>()) {
      require_all({ref->content}, Kind::Type, "a reference's content");
    } else if (const auto* function = type.as<FuncType>()) {
      check_type_params(function->type_params);
      for (const Dim& size : function->size_params) {
        if (size->op != arith::Op::Var || size == any_size())
          throw Error(ErrorKind::Type, "a size parameter must be a name, not {}", size);
      }
      require_all(function->params, Kind::Type, "a function's parameter");
      require(function->result, Kind::Type, "a function's result");
      require_all(function->constraints, Kind::Constraint, "a function's constraint");
    } else if (const auto* relation = type.as<TypeRelation>()) {
      if (relation->inputs < 0 || relation->inputs > std::ssize(relation->args)) {
        throw Error(ErrorKind::Value, "a relation of {} types cannot have {} inputs", relation->args.size(),
                    relation->inputs);
      }
      require_all(relation->args, Kind::Type, "a relation's argument");
    } else if (const auto* data = type.as<DataType>()) {
      check_data(*data);
    } else if (const auto* definition = type.as<TypeDef>()) {
      check_type_params(definition->type_params);
      for (const Constructor& constructor : definition->constructors)
        require_all(constructor.params, Kind::Type, "a constructor's field");
    }
  }

  void check_data(const DataType& data) {
    if (module_ == nullptr) {
      for (const Type& arg : data.args) check(arg);
      return;
    }
    auto found = module_->types.find(data.name);
    if (found == module_->types.end()) throw Error(ErrorKind::Value, "there is no type {}", quote(data.name));
    const Types& params = expect<TypeDef>(found->second, "a type's definition").type_params;
    check_type_params(params);
    if (params.size() != data.args.size()) {
      throw Error(ErrorKind::Type, "{} takes {} type arguments, but was given {}", printable(data.name),
                  params.size(), data.args.size());
    }
    for (size_t i = 0; i < params.size(); ++i)
      require_all({data.args[i]}, params[i].get<TypeVar>().stands_for,
                  "an argument of " + printable(data.name));
  }

  const Module* module_;
  std::unordered_set<Type> checked_;
};

}  // namespace

Kind check_kind(const Type& type, const Module* module) { return KindChecker(module).check(type); }

void require_kind(const Type& type, Kind wanted, std::string_view role, const Module* module) {
  KindChecker(module).require(type, wanted, role);
}

}  // namespace ferrule::ir
