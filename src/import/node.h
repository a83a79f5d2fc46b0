#pragma once

#include "ops/compose.h"

namespace ferrule::import {

using ir::Dim;
using ir::Dims;
using ops::call;
using ops::concatenate;
using ops::resolve_axes;
using ops::resolve_axis;
using ops::Value;
using ops::Values;

/// A node being converted, as far as all source formats agree.
class SourceNode {
 public:
  SourceNode(std::string_view op_type, ir::Builder& builder) : op_type_(op_type), builder_(builder) {}

  std::string_view op_type() const { return op_type_; }
  ir::Builder& builder() const { return builder_; }

  Value values(DType dtype, Ints shape, Dims elements) const;
  Value scalar(const Dim& value) const { return values(value->dtype, {}, {value}); }

  template <class... Args>
  Error error(fmt::format_string<Args...> format, Args&&... args) const {
    return Error(ErrorKind::Value, "{}: {}", op_type(), fmt::format(format, std::forward<Args>(args)...));
  }
  Error unsupported(std::string_view what) const {
    return {ErrorKind::Unsupported, "{}: {} is not supported", op_type(), what};
  }
  void require_rank(const Value& x, int64_t least, int64_t most = ir::max_rank) const;

 protected:
  /// `chosen`, the value of attribute `name`, if it is one of `choices`.
  std::string one_of(std::string_view name, std::string chosen,
                     const std::vector<std::string>& choices) const;
  /// The elements of an input that plays this role, if none is symbolic.
  Ints fixed(const Dims& elements, std::string_view role) const;

 private:
  std::string_view op_type_;
  ir::Builder& builder_;
};

/// The operators of a model that have no converter, gathered for one message.
class MissingOperators {
 public:
  void add(const std::string& op, const std::string& node);
  bool empty() const { return found_.empty(); }
  Error error() const;

 private:
  struct Sighting {
    int64_t count = 0;
    std::string first;
  };
  std::map<std::string, Sighting> found_;
};

}  // namespace ferrule::import
