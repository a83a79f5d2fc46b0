#pragma once

#include <gtest/gtest.h>

#include "driver/pipeline.h"
#include "ir/op.h"
#include "ir/structural.h"
#include "ir/text.h"
#include "passes/passes.h"

namespace ferrule::testing {

/// The flat function for `fn @main` followed by `text`.
inline ir::Function flat(const std::string& text) {
  return passes::normalize(ir::parse_text("ferrule 1\nfn @main" + text)).main();
}

inline std::string show(const ir::Function& function) { return to_text(ir::as_module(function)); }

/// Compares structurally, and shows both sides on failure.
template <class Pass>
void expect_pass(Pass pass, const std::string& before, const std::string& after) {
  ir::Function got = pass(flat(before)), want = flat(after);
  EXPECT_TRUE(structural_equal(ir::Expr::make(got), ir::Expr::make(want))) << show(got) << "is not\n"
                                                                           << show(want);
}

/// The message of the `Error` that `action` must throw.
template <class Action>
std::string error_of(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace ferrule::testing
