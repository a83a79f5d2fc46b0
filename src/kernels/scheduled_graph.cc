#include "kernels/scheduled_graph.h"

#include <set>

#include "arith/print.h"
#include "ir/walk.h"
#include "kernels/library_stages.h"
#include "loop/passes.h"
#include "loop/team.h"
#include "ops/compose.h"
#include "ops/core/elementwise.h"
#include "ops/einsum.h"
#include "te/emit.h"
#include "te/nest.h"

namespace ferrule::kernels {
namespace {

using arith::Expr;
using arith::Exprs;
using arith::Op;

/// A kernel has one result. Several outputs follow each other in it, as unsigned integers wide enough for
/// all.
struct Packing {
  ir::TensorInfo whole;
  std::vector<te::Storage> parts;

  Packing(const te::Operation& op, const arith::Substitution& sizes, const Expr& buffer = {})
      : whole{DType::U8, {0}} {
    for (const te::Tensor& output : op.outputs()) {
      Exprs shape = substitute(output.shape(), sizes);
      parts.push_back({output.dtype(), buffer, Exprs(shape.size(), 0), shape, whole.shape[0]});
      whole = {std::max(whole.dtype, loop::unsigned_like(output.dtype())), {whole.shape[0] + product(shape)}};
    }
    if (parts.size() == 1) whole = {parts[0].dtype, parts[0].extents};
  }

  ir::Expr unpack(const ops::Value& packed, size_t i) const {
    if (parts.size() == 1) return packed.atom();
    const te::Storage& part = parts[i];
    ops::Value bits =
        cast(loop::unsigned_like(part.dtype), slice_axis(packed, 0, part.base, product(part.extents)));
    return reshape(part.dtype == DType::Bool ? cast(part.dtype, bits)
                                             : ops::call(ops::Bitcast{part.dtype}, {bits}),
                   part.extents)
        .atom();
  }
};

/// Whether each read is of the same position, as broadcasting would pair them, and nothing else varies.
bool is_elementwise(const te::Formula& formula) {
  Exprs shape = map(formula.axes, [](const Expr& axis) { return axis->extent; });
  bool is_plain = !formula.reduction, has_full_operand = false;
  visit(formula.terms[0], [&](const Expr& e) {
    if (e->op != Op::Read) return is_plain = is_plain && e->op != Op::Var;
    int64_t skipped = std::ssize(shape) - std::ssize(e->args);
    is_plain = is_plain && skipped >= 0 && e->args == sublist(formula.axes, skipped, std::ssize(shape)) &&
               te::Tensor::read_by(e).shape() == sublist(shape, skipped, std::ssize(shape));
    has_full_operand = has_full_operand || skipped == 0;
    return false;
  });
  return is_plain && has_full_operand;
}

/// With each read of one of `inputs` made by `read`, which is given its number.
Expr redirect(const Expr& e, const te::Tensors& inputs,
              const std::function<Expr(size_t, const Exprs&)>& read) {
  return rewrite(e, [&](const Expr& part) {
    return part->op == Op::Read
               ? read(std::ranges::find(inputs, te::Tensor::read_by(part)) - inputs.begin(), part->args)
               : part;
  });
}

/// Sets the variables `results` to what a registered function returns: one tensor, or a tuple.
void bind_call(ir::Builder& b, const std::string& function, const ir::Exprs& args, const ir::Exprs& results) {
  auto types_of = [](const ir::Exprs& atoms) {
    return map(atoms,
               [](const ir::Expr& atom) { return ir::make_var("", info_of(atom)).as<ir::Var>()->type; });
  };
  bool is_single = results.size() == 1;
  ir::Type result = is_single ? types_of(results)[0] : ir::Type::make(ir::TupleType{types_of(results)});
  ir::Expr callee =
      ir::Expr::make(ir::Extern{function, ir::Type::make(ir::FuncType{{}, types_of(args), result})});
  b.bind(is_single ? ir::Pattern(results[0]) : tuple_pattern(results),
         ir::Expr::make(ir::Call{callee, args}, b.origin()));
}

}  // namespace

ScheduledGraph::ScheduledGraph(te::Schedule schedule, te::Tensors inputs, te::Tensors outputs, bool fuses)
    : schedule_(std::move(schedule)), inputs_(std::move(inputs)), outputs_(std::move(outputs)) {
  for (const te::Tensor& output : outputs_) {
    if (contains(inputs_, output)) continue;
    if (const te::Stage& stage = schedule_[output]; stage.place != te::Stage::Place::Root)
      throw stage.error("it is an argument, so it cannot be inlined or attached")
          .hint("use compute_root, or leave it out of the arguments");
  }
  for (const te::Tensor& input : inputs_) te::add_sizes(input.shape(), sizes_);
  for (const te::Stage& stage : schedule_.stages()) {
    for (const te::Tensor& input : schedule_.inputs_of(stage)) {
      if (producer_of(input).is_placeholder() && !contains(inputs_, input))
        throw stage.error("it reads the placeholder {}, which is not among the arguments",
                          quote(name_of(input)));
    }
    const te::Formula& formula = stage.formula;
    te::add_sizes(formula.expressions(), sizes_);
    te::add_sizes(
        map(concat(formula.axes, formula.reduction_axes()), [](const Expr& axis) { return axis->extent; }),
        sizes_);
    if (formula.reduction) te::add_sizes(formula.reduction->reducer.combined, sizes_);
    if (const te::Script* script = stage.script()) {
      te::add_sizes(script->expressions(), sizes_);
      for (const te::Tensor& array : script->arrays()) te::add_sizes(array.shape(), sizes_);
    }
    if (const auto& library = stage.op->library) {
      for (const ir::Require& check : library->conditions) te::add_sizes({check.condition}, sizes_);
      for (const ir::Attr& attr : library->call.attrs) {
        if (const auto* dims = std::get_if<ir::Dims>(&attr)) te::add_sizes(*dims, sizes_);
      }
    }
    if (stage.place != te::Stage::Place::Root) continue;

    Root& root = roots_.emplace_back();
    root.stage = &stage;
    root.inputs = te::kernel_inputs(schedule_, stage);
    root.op.min_operands = root.op.max_operands = root.inputs.size();
    root.op.attrs = {{"sizes", ir::Dims(), ir::Dims()}};
    if (!fuses || !define_by_formula(root)) define_opaque(root);
  }
}

arith::Substitution ScheduledGraph::sizes_in(const ir::Attrs& attrs) const {
  return pair_up(sizes_, std::get<ir::Dims>(attrs[0]));
}

bool ScheduledGraph::is_left_to_library(const te::Stage& stage) const {
  const te::LibraryCall* library = stage.op->library.get();
  auto is_stored = [&](const te::Tensor& operand) {
    const te::Stage* source = schedule_.find(producer_of(operand));
    return contains(inputs_, operand) || (source != nullptr && source->place == te::Stage::Place::Root);
  };
  return library != nullptr && library->call.op != nullptr && stage.has_plain_loops() &&
         stage.formula.terms == te::Stage(*stage.op).formula.terms &&
         te::stages_within(schedule_, stage).size() == 1 && std::ranges::all_of(library->operands, is_stored);
}

void ScheduledGraph::define_opaque(Root& root) const {
  root.op.infer = [this, &root](const ir::Attrs& attrs, ir::TypeContext& ctx) {
    Packing packing(*root.stage->op, sizes_in(attrs));
    for (const te::Storage& part : packing.parts) {
      for (const Expr& size : part.extents)
        ctx.require(size >= 0, "the shape {} has a negative size", bracketed(part.extents));
    }
    return packing.whole;
  };
  root.op.emit = [this, &root](const ir::Attrs& attrs, loop::Builder& b, const te::Tensors& operands,
                               const Expr& out) {
    te::Bindings bindings{.sizes = sizes_in(attrs)};
    for (size_t i = 0; i < operands.size(); ++i) bindings[root.inputs[i]] = te::Storage::of(operands[i]);
    Packing packing(*root.stage->op, bindings.sizes, out);
    for (const te::Tensor& output : root.stage->op->outputs())
      bindings[output] = packing.parts[position_of(output)];
    te::emit_kernel(b, schedule_, *root.stage, std::move(bindings));
  };
}

bool ScheduledGraph::define_by_formula(Root& root) const {
  const te::Stage& stage = *root.stage;
  if (stage.script() != nullptr || !stage.has_plain_loops() || te::stages_within(schedule_, stage).size() > 1)
    return false;
  te::Formula formula = schedule_.resolved(stage);
  if (formula.terms.size() > 1 || (formula.reduction && !formula.reduction->reducer.plain())) return false;
  root.contraction = as_contraction(formula);

  if (is_elementwise(formula)) {
    // It keeps no sizes, so it can work in any layout.
    root.op.fusion = ir::Fusion::Elementwise;
    root.op.attrs.clear();
    root.op.infer = [dtype = formula.terms[0]->dtype](const ir::Attrs&, ir::TypeContext& ctx) {
      ir::TensorInfo result{dtype};
      for (const ir::TensorInfo& operand : ctx.operands())
        result.shape = ctx.broadcast(result.shape, operand.shape);
      return result;
    };
    root.op.compute = [formula, &root](const ir::Attrs&, const te::Tensors& x, const Exprs& result) {
      return te::compute(result, [&](const te::Index& i) {
        return redirect(formula.terms[0], root.inputs,
                        [&](size_t n, const Exprs&) { return x[n].broadcast(i, result); });
      });
    };
    return true;
  }

  bool reads_each_once = find_all(formula.terms[0], Op::Read).size() == root.inputs.size();
  root.op.fusion = !formula.reduction && reads_each_once ? ir::Fusion::Injective : ir::Fusion::Reduction;
  root.op.infer = [this, &root](const ir::Attrs& attrs, ir::TypeContext&) {
    return Packing(*root.stage->op, sizes_in(attrs)).whole;
  };
  root.op.compute = [this, formula, &root](const ir::Attrs& attrs, const te::Tensors& x,
                                           const Exprs& result) {
    arith::Substitution sizes = sizes_in(attrs);
    return te::compute(result, [&](const te::Index& i) {
      auto at = [&](const Expr& e, const te::Index& k) {
        arith::Substitution values = pair_up(concat(formula.axes, formula.reduction_axes()), concat(i, k));
        values.insert(sizes.begin(), sizes.end());
        return redirect(substitute(e, values), root.inputs,
                        [&](size_t n, const Exprs& index) { return x[n](index); });
      };
      if (!formula.reduction) return at(formula.terms[0], {});
      const te::Reduction& reduction = *formula.reduction;
      Exprs extents =
          map(reduction.axes, [&](const Expr& axis) { return max(substitute(axis->extent, sizes), 0); });
      return te::reduce(*reduction.reducer.plain(), extents, [&](const te::Index& k) {
        return if_then_else(at(reduction.condition, k), at(formula.terms[0], k),
                            reduction.reducer.identities[0]);
      });
    });
  };
  return true;
}

ir::Exprs ScheduledGraph::call(ir::Builder& b, const ir::Exprs& operands, const arith::Substitution& sizes,
                               bool sets_origins) const {
  for (const Expr& size : sizes_) {
    if (sizes.contains(size)) continue;
    throw Error(ErrorKind::Value, "nothing gives the size {} a value", size)
        .hint("make it a whole dimension of an argument, or an argument itself");
  }
  std::unordered_map<const te::Tensor::Definition*, ir::Expr> atoms;
  auto atom_of = [&](const te::Tensor& tensor) -> ir::Expr& { return atoms[&tensor.definition()]; };
  for (size_t i = 0; i < inputs_.size(); ++i) atom_of(inputs_[i]) = operands[i];
  auto resolved = [&](const Expr& size) { return substitute(size, sizes); };
  for (const te::Stage& stage : schedule_.stages()) {
    if (!stage.op->library) continue;
    for (const auto& [condition, message] : stage.op->library->conditions)
      b.require(resolved(condition), message);
  }
  for (const Root& root : roots_) {
    if (sets_origins) b.set_origin({"", "stage " + quote(root.stage->op->name)});
    te::Tensors outputs = root.stage->op->outputs();
    if (const auto& library = root.stage->op->library; library && !library->function.empty()) {
      for (const te::Tensor& output : outputs)
        atom_of(output) = ir::make_var("", {output.dtype(), substitute(output.shape(), sizes)});
      bind_call(b, library->function, map(library->operands, atom_of), map(outputs, atom_of));
      continue;
    }
    if (is_left_to_library(*root.stage)) {
      const auto& [call, tensors, conditions, function] = *root.stage->op->library;
      auto next = tensors.begin();
      ir::Exprs args = map(call.args, [&](const ir::Expr& arg) {
        return arg.as<ir::Var>() != nullptr ? atom_of(*next++) : arg;
      });
      atom_of(outputs[0]) =
          b.call(*call.op,
                 map(call.attrs, [&](const ir::Attr& attr) { return ir::map_dims(attr, resolved); }), args);
      continue;
    }
    if (root.contraction) {
      ops::Values factors =
          map(root.contraction->factors, [&](const te::Tensor& x) { return ops::Value(b, atom_of(x)); });
      atom_of(outputs[0]) = ops::einsum(root.contraction->equation, factors).atom();
      continue;
    }
    ir::Attrs attrs(root.op.attrs.size(), substitute(sizes_, sizes));
    ops::Value packed(b, b.call(root.op, attrs, map(root.inputs, atom_of)));
    Packing packing(*root.stage->op, sizes);
    for (const te::Tensor& output : outputs) atom_of(output) = packing.unpack(packed, position_of(output));
  }
  return map(outputs_, atom_of);
}

ir::Exprs ScheduledGraph::call(ir::Builder& b, const ir::Exprs& operands) const {
  arith::Substitution sizes;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const auto& [dtype, shape] = info_of(operands[i]);
    if (dtype != inputs_[i].dtype() || std::ssize(shape) != inputs_[i].rank())
      throw Error(ErrorKind::Type, "{} must be {}, not {}", quote(name_of(inputs_[i])),
                  ir::TensorInfo{inputs_[i].dtype(), inputs_[i].shape()}, info_of(operands[i]));
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (te::is_size(inputs_[i].shape()[axis])) sizes.emplace(inputs_[i].shape()[axis], shape[axis]);
    }
  }
  ir::Exprs checked;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    Exprs given = info_of(operands[i]).shape, needed = substitute(inputs_[i].shape(), sizes);
    for (size_t axis = 0; axis < given.size(); ++axis)
      b.require(eq(given[axis], needed[axis]), fmt::format("axis {} of {} must have size {}", axis,
                                                           quote(name_of(inputs_[i])), needed[axis]));
    checked.push_back(reshape(ops::Value(b, operands[i]), needed).atom());
  }
  return call(b, checked, sizes, /*sets_origins=*/false);
}

ir::Function ScheduledGraph::function() const {
  ir::Builder b;
  ir::Exprs params, operands;
  arith::Substitution sizes;
  std::set<std::string> names;
  for (const te::Tensor& input : inputs_) {
    std::string name = name_of(input);
    while (!names.insert(name).second) name += "_";
    // A dimension that is a formula is taken as it comes, and then checked.
    Exprs shape = input.shape();
    for (int64_t axis = 0; axis < input.rank(); ++axis) {
      if (te::is_size(shape[axis])) sizes[shape[axis]] = shape[axis];
      if (shape[axis]->args.empty()) continue;
      shape[axis] = arith::size_var(fmt::format("{}.{}", name, axis));
      b.require(eq(shape[axis], input.dim(axis)),
                fmt::format("axis {} of input {} must have size {}", axis, quote(name), input.dim(axis)));
    }
    operands.push_back(
        reshape(ops::Value(b, params.emplace_back(ir::make_var(name, {input.dtype(), shape}))), input.shape())
            .atom());
  }
  ir::Exprs results = call(b, operands, sizes, /*sets_origins=*/true);
  return b.finish(params, results, map(outputs_, [](const te::Tensor& output) { return name_of(output); }));
}

std::string ScheduledGraph::fingerprint() const {
  std::unordered_map<Expr, size_t> numbers;
  loop::Namer namer = [&](const Expr& var) {
    return fmt::format("v{}", numbers.emplace(var, numbers.size()).first->second);
  };
  std::string text;
  for (const te::Tensor& port : concat(inputs_, outputs_))
    text += join(concat({port.definition().buffer}, port.shape()), " ",
                 [&](const Expr& e) { return to_string(e, namer); }) +
            "\n";
  return text + print(Target::named("cpu"), namer);
}

std::string ScheduledGraph::print(const Target& target, const loop::Namer& namer) const {
  return join(roots_, "\n", [&](const Root& root) {
    if (const te::Script* script = root.stage->script(); script != nullptr && root.stage->op->library) {
      const te::LibraryCall& library = *root.stage->op->library;
      return fmt::format("{} = {}({})\n", printable(root.stage->op->name),
                         library.function.empty() ? library.call.op->name : quote(library.function),
                         join(script->operands, ", ", te::name_of));
    }
    loop::Kernel kernel{
        .name = namer ? "" : printable(root.stage->op->name), .sizes = sizes_, .on_gpu = target.is_gpu()};
    te::Bindings bindings;
    for (const te::Tensor& tensor : concat(root.inputs, root.stage->op->outputs()))
      kernel.buffers.push_back((bindings[tensor] = te::Storage::of(tensor)).buffer);
    loop::Builder b(kernel);
    te::emit_kernel(b, schedule_, *root.stage, std::move(bindings));
    require_fits(kernel, target);
    return to_string(kernel, namer);
  });
}

}  // namespace ferrule::kernels
