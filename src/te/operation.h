#pragma once

// What users write with `ferrule.te`: named tensors that a schedule can refer to. Each output is a
// placeholder for a buffer of its own, so reading it inlines nothing.

#include <variant>

#include "te/mark.h"
#include "te/tensor.h"

namespace ferrule::te {

/// An associative and commutative way to merge two tuples of values.
struct Reducer {
  Exprs left, right;  ///< The variables of `combined`.
  Exprs combined, identities;

  Exprs operator()(const Exprs& a, const Exprs& b) const;
  /// Add, Mul, Min or Max, if that is all that it does.
  std::optional<arith::Op> plain() const;
};

struct Reduction {
  Reducer reducer;
  Exprs axes;
  Expr condition = arith::boolean(true);  ///< Terms for which it fails are left out.
};

/// Output i at `axes` is `terms[i]`, or with a reduction, entry i of all the tuples `terms` merged.
struct Formula {
  Exprs axes, terms;
  std::optional<Reduction> reduction;

  Exprs reduction_axes() const { return reduction ? reduction->axes : Exprs(); }
  /// With `change` applied to the terms and the condition.
  Formula transformed(const std::function<Expr(const Expr&)>& change) const;
  /// The terms and the condition.
  Exprs expressions() const { return reduction ? concat(terms, {reduction->condition}) : terms; }
};

/// A statement of an imperative kernel.
struct Step {
  enum Kind : uint8_t {
    Loop,   ///< Runs `body` with `target` over its extent. Its `mark` counts only where it changes no result.
    While,  ///< Runs `body` for as long as `target` holds.
    Branch,   ///< On `target`.
    Declare,  ///< `target` is a variable, or any element of an array. Nothing earlier has set it.
    Assign,   ///< `target` is a variable or an element.
  };
  Kind kind = Assign;
  Expr target, value;
  std::vector<Step> body, otherwise;
  Mark mark = Mark::Serial;
  std::string name;  ///< Of the stage that an assignment becomes, if it is not its array's. See te/staging.h.
};

using Steps = std::vector<Step>;

struct Script {
  Steps steps;
  Tensors operands;  ///< What a library call reads, which has no steps.
  Tensors results;   ///< The arrays that stand for the outputs. Like all its arrays, they are placeholders.

  /// Calls `enter` on each step, outer ones first.
  static void visit(const Steps& steps, const std::function<void(const Step&)>& enter);
  Exprs expressions() const;
  Tensors arrays() const;
};

/// What only the layers above understand: see kernels/library_stages.h.
struct LibraryCall;

struct Operation : std::enable_shared_from_this<Operation> {
  std::string name;
  std::variant<std::monostate, Formula, Script> work;  ///< A placeholder has none.
  std::vector<Tensor::Definition> definitions;
  std::shared_ptr<const LibraryCall> library;  ///< Set if it is a call of one of the library's operators.

  bool is_placeholder() const { return work.index() == 0; }
  Tensors outputs() const;
};

// These check all that a user may get wrong.
Tensor make_placeholder(const std::string& name, DType dtype, const Exprs& shape);
/// The shape is the extents of the formula's axes.
Tensors make_compute(const std::string& name, Formula formula,
                     std::shared_ptr<const LibraryCall> library = {});
Tensors make_script(const std::string& name, Script script, std::shared_ptr<const LibraryCall> library = {});
/// An axis whose extent depends on sizes alone.
Expr make_axis(const std::string& name, const Expr& extent);
/// New axes with the same extents.
Exprs copies_of(const Exprs& axes, std::string_view suffix = "");
Exprs axes_over(const Exprs& shape);
/// An element. An index that is not provably in range is checked when the kernel runs.
Expr checked_read(const Tensor& tensor, const Exprs& index);

/// `e` without the index checks that `condition` makes needless.
Expr assuming(const Expr& condition, const Expr& e);

const Operation& producer_of(const Tensor& tensor);
/// Which of its producer's outputs it is.
size_t position_of(const Tensor& tensor);
const std::string& name_of(const Tensor& tensor);
/// The distinct tensors that the expressions read.
Tensors tensors_read(const Exprs& expressions);
/// The elements of one tensor that they read.
Exprs reads_of(const Tensor& tensor, const Exprs& expressions);

bool is_size(const Expr& var);
/// The variables of `e` that are neither sizes nor in `known`.
Exprs strangers(const Expr& e, const Exprs& known);
/// Appends the sizes that the expressions mention, and that the list lacks.
void add_sizes(const Exprs& expressions, Exprs& sizes);
/// Whether `e` is arithmetic on sizes, and so is the same all through a kernel.
bool is_invariant(const Expr& e);

}  // namespace ferrule::te
