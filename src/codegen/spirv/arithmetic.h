#pragma once

#include <string>
#include <vector>

#include "arith/expr.h"

namespace ferrule::codegen {

const char* glsl_type(DType dtype);
std::string glsl_constant(const arith::Expr& constant, DType dtype);
std::string glsl_cast(DType from, DType to, const std::string& value);
std::string glsl_bitcast(DType from, DType to, const std::string& value);

/// An element-wise operation on variables of `dtype`. `e` says what is known about them.
std::string glsl_arithmetic(const arith::Expr& e, DType dtype, const std::vector<std::string>& x);

}  // namespace ferrule::codegen
