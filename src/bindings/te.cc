// Expressions cross as `Scalar`s, or as Python numbers where those may adapt. A stage is named by its tensor.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/fields.h"
#include "ir/scalar.h"
#include "kernels/custom_op.h"
#include "kernels/library_stages.h"
#include "support/stack.h"
#include "te/nest.h"
#include "te/scan.h"
#include "te/staging.h"

namespace ferrule::bindings {
namespace {

using arith::Expr;
using arith::Exprs;
using kernels::ScheduledGraph;
using te::Mark;
using te::Schedule;
using te::Stage;

ir::MixedOperand to_operand(nb::handle object) {
  return {to_dim(object), !nb::isinstance<Expr>(object) && !PyBool_Check(object.ptr())};
}

std::vector<ir::MixedOperand> to_operands(const nb::list& objects) {
  std::vector<ir::MixedOperand> operands;
  for (nb::handle object : objects) operands.push_back(to_operand(object));
  return operands;
}

DType known_dtype(nb::handle dtype) {
  if (dtype.is_none()) throw Error(ErrorKind::Type, "a dtype is needed, not None");
  return to_dtype(dtype);
}

/// From those of `_steps.py`.
te::Steps to_steps(nb::handle list) {
  require_stack();
  te::Steps steps;
  for (nb::handle step : list) {
    steps.push_back({static_cast<te::Step::Kind>(nb::cast<int>(step[0])), nb::cast<Expr>(step[1]),
                     step[2].is_none() ? Expr() : nb::cast<Expr>(step[2]), to_steps(step[3]),
                     to_steps(step[4]), te::mark_named(from_str(step[5])), from_str(step[6])});
  }
  return steps;
}

/// Each loop around a stage's elements, from the outermost in: whose it is, its leaf, its extent, and whether
/// it is implied. For an inlined stage there are none.
using LoopsAround = std::vector<std::tuple<te::Tensor, Expr, Expr, bool>>;

LoopsAround loops_around(Schedule& schedule, const te::Tensor& tensor) {
  const Stage *stage = &schedule[tensor], *root = stage;
  if (stage->place == Stage::Place::Inline) return {};
  stage->require_formula("get the loops of");
  while (root->place != Stage::Place::Root) root = schedule.host_of(*root).stage;
  std::deque<te::Nest> nests = infer_bounds(schedule, *root, {}, /*on_gpu=*/true);
  LoopsAround loops;
  size_t depth = stage->leaves.size();
  for (const te::Nest* nest = &*std::ranges::find(nests, stage, &te::Nest::stage); nest != nullptr;
       nest = nest->parent) {
    for (size_t i = std::exchange(depth, nest->depth); i-- > 0;) {
      const Expr& leaf = nest->stage->leaves[i];
      loops.emplace(loops.begin(), nest->stage->op->outputs()[0], leaf, nest->loops[i]->extent,
                    contains(nest->stage->implied, leaf));
    }
  }
  return loops;
}

void define_expressions(nb::module_& m) {
  m.def("apply", [](const std::string& name, const nb::list& operands) {
    Expr e = apply_mixed(name, to_operands(operands));
    if (e->op != arith::Op::If) return e;
    return if_then_else(e->args[0], te::assuming(e->args[0], e->args[1]),
                        te::assuming(!e->args[0], e->args[2]));
  });
  m.def("common_dtype",
        [](const nb::list& operands) { return from_dtype(common_dtype(to_operands(operands))); });
  m.def(
      "convert",
      [](nb::handle value, nb::handle dtype) { return convert(to_operand(value), known_dtype(dtype)); },
      nb::arg(), nb::arg().none());
  m.def(
      "identity",
      [](const std::string& name, nb::handle dtype) {
        return identity_of(arith::op_named(name).value().first, known_dtype(dtype));
      },
      nb::arg(), nb::arg().none());
  m.def("bitcast", [](const Expr& e, nb::handle dtype) { return bitcast(known_dtype(dtype), e); });
  m.def("constant", [](const Expr& e) -> nb::object {
    if (!is_const(e)) return nb::none();
    return wrap_dim(e->dtype == DType::Bool ? e : cast(is_float(e->dtype) ? DType::F64 : DType::I64, e));
  });
  m.def("is_index", arith::is_index);
  m.def("is_size", te::is_size);
  m.def("size", [](const std::string& name) { return arith::size_var(name); });
  m.def("axis", te::make_axis);
  m.def("loop_variable", [](const std::string& name, const Expr& extent) { return index_var(name, extent); });
  m.def("variable",
        [](const std::string& name, nb::handle dtype) { return arith::data_var(name, known_dtype(dtype)); });
  m.def("extent", [](const Expr& axis) { return axis->extent; });
  m.def("coordinate", [](const std::string& name) { return coordinate_of(mark_named(name, Mark::BlockX)); });
}

void define_tensors(nb::module_& m) {
  nb::class_<te::Tensor>(m, "Tensor")
      .def("identity", [](const te::Tensor& t) { return reinterpret_cast<uintptr_t>(&t.definition()); })
      .def("name", [](const te::Tensor& t) { return to_str(name_of(t)); })
      .def("dtype", [](const te::Tensor& t) { return from_dtype(t.dtype()); })
      .def("shape", &te::Tensor::shape)
      .def("read", te::checked_read)
      .def("is_placeholder", [](const te::Tensor& t) { return producer_of(t).is_placeholder(); })
      .def("is_script", [](const te::Tensor& t) { return Stage(producer_of(t)).script() != nullptr; })
      .def("operation_name", [](const te::Tensor& t) { return to_str(producer_of(t).name); })
      .def("siblings", [](const te::Tensor& t) { return producer_of(t).outputs(); })
      .def("inputs", [](const te::Tensor& t) { return Stage(producer_of(t)).inputs(); })
      .def("axes", [](const te::Tensor& t) {
        Stage stage(producer_of(t));
        return std::pair(stage.formula.axes, stage.formula.reduction_axes());
      });
  m.def(
      "placeholder",
      [](const std::string& name, nb::handle dtype, const Exprs& shape) {
        return te::make_placeholder(name, known_dtype(dtype), shape);
      },
      nb::arg(), nb::arg().none(), nb::arg());
  m.def("compute", [](const std::string& name, Exprs axes, Exprs terms) {
    return te::make_compute(name, {std::move(axes), std::move(terms)});
  });
  m.def("reduce", [](const std::string& name, Exprs axes, Exprs terms, const std::vector<Exprs>& reducer,
                     Exprs over, Expr condition) {
    te::Reduction reduction{
        {reducer.at(0), reducer.at(1), reducer.at(2), reducer.at(3)}, std::move(over), std::move(condition)};
    return te::make_compute(name, {std::move(axes), std::move(terms), std::move(reduction)});
  });
  m.def("script", [](const std::string& name, nb::handle steps, te::Tensors results) {
    return te::make_script(name, {.steps = to_steps(steps), .results = std::move(results)});
  });
  m.def("stage_loops",
        [](nb::handle steps, const te::Tensors& results) { return stage_loops(to_steps(steps), results); });
  m.def("call_function", kernels::function_stage);
  m.def("scan", te::make_scan);
  m.def("call", [](const std::string& name, nb::handle function, const te::Tensors& operands) {
    return kernels::library_stages(name, expect<ir::Function>(to_node(function), "the formula"), operands);
  });
}

void define_schedules(nb::module_& m) {
  using Tensor = const te::Tensor&;
  auto marking = [](Mark how) {
    return [how](Schedule& s, Tensor t, const Expr& leaf) { s[t].mark(leaf, how); };
  };
  nb::class_<Schedule>(m, "Schedule")
      .def(nb::init<te::Tensors>())
      .def("copy", [](const Schedule& s) { return s; })
      .def("outputs", &Schedule::outputs)
      .def("loops_around", loops_around)
      .def("restart", [](Schedule& s, Tensor t) { s[t].restart(); })
      .def("attachment",
           [](Schedule& s, Tensor t) -> std::optional<std::pair<te::Tensor, Expr>> {
             if (s[t].place != Stage::Place::Attached || s[t].has_lent) return std::nullopt;
             auto [host, depth] = s.host_of(s[t]);
             return std::pair(host->op->outputs()[0], host->leaves[depth - 1]);
           })
      .def("stages",
           [](const Schedule& s) {
             return map(s.stages(), [](const Stage& stage) { return stage.op->outputs()[0]; });
           })
      .def("axes",
           [](Schedule& s, Tensor t) { return std::pair(s[t].formula.axes, s[t].formula.reduction_axes()); })
      .def("inputs", [](Schedule& s, Tensor t) { return s[t].inputs(); })
      .def("leaves", [](Schedule& s, Tensor t) { return s[t].leaves; })
      .def("reduces", [](Schedule& s, Tensor t, const Expr& axis) { return s[t].reduces(axis); })
      .def("split",
           [](Schedule& s, Tensor t, const Expr& leaf, int64_t size, bool fixes_outer) {
             return s[t].split(leaf, size,
                               fixes_outer ? Stage::Relation::FixesOuter : Stage::Relation::FixesInner);
           })
      .def("fuse", [](Schedule& s, Tensor t, const Expr& outer,
                      const Expr& inner) { return s[t].fuse(outer, inner); })
      .def("reorder", [](Schedule& s, Tensor t, const Exprs& order) { s[t].reorder(order); })
      .def("vectorize", marking(Mark::Vectorized))
      .def("unroll", marking(Mark::Unrolled))
      .def("parallel", marking(Mark::Parallel))
      .def("bind", [](Schedule& s, Tensor t, const Expr& leaf,
                      const std::string& axis) { s[t].mark(leaf, mark_named(axis, Mark::BlockX)); })
      .def("set_store_predicate",
           [](Schedule& s, Tensor t, const Expr& predicate) { s[t].set_store_predicate(predicate); })
      .def("compute_root", &Schedule::compute_root)
      .def("compute_inline", &Schedule::compute_inline)
      .def("compute_at", &Schedule::compute_at)
      .def("reverse_compute_at", &Schedule::reverse_compute_at)
      .def("reverse_compute_inline", &Schedule::reverse_compute_inline)
      .def("decompose_reduction", &Schedule::decompose_reduction)
      .def("set_scope", &Schedule::set_scope)
      .def("cache_read", &Schedule::cache_read)
      .def("cache_write", &Schedule::cache_write)
      .def("rfactor", &Schedule::rfactor);
  nb::class_<ScheduledGraph>(m, "Graph")
      .def(nb::init<Schedule, te::Tensors, te::Tensors, bool>())
      .def("fingerprint", &ScheduledGraph::fingerprint)
      .def("print", [](const ScheduledGraph& graph, const std::string& target) {
        return to_str(graph.print(Target::named(target)));
      });
}

/// An attribute's type is that of its default.
ir::AttrSpec to_attr_spec(const ir::OpDef& op, nb::handle name, nb::handle fallback) {
  ir::AttrSpec spec{from_str(name), int64_t{0}, int64_t{0}};
  if (nb::isinstance<nb::bool_>(fallback)) spec.example = false;
  if (nb::isinstance<nb::float_>(fallback)) spec.example = 0.0;
  if (nb::isinstance<nb::str>(fallback)) spec.example = std::string();
  if (nb::isinstance<nb::tuple>(fallback)) {
    bool has_floats = nb::len(fallback) > 0 && nb::isinstance<nb::float_>(fallback[0]);
    spec.example = has_floats ? ir::Attr(ir::Dims()) : ir::Attr(Ints());
  }
  spec.fallback = spec.example;
  spec.fallback = to_attr(fallback, op, spec);
  return spec;
}

void register_operator(const std::string& name, size_t least, size_t most, const nb::dict& defaults,
                       std::vector<std::string> stands_for, nb::handle trace, bool replace) {
  ir::OpDef op{
      .name = name, .min_operands = least, .max_operands = most, .stands_for = std::move(stands_for)};
  for (auto [attribute, fallback] : defaults) op.attrs.push_back(to_attr_spec(op, attribute, fallback));
  auto call = [held = share_under_gil(new nb::object(nb::borrow(trace)))](const te::Tensors& operands,
                                                                          const ir::Attrs& attrs) {
    nb::gil_scoped_acquire gil;
    nb::list values;
    for (const ir::Attr& attr : attrs) values.append(from_attr(attr));
    return nb::cast<Schedule>(unless_failed((*held)(operands, values)));
  };
  register_op(kernels::describe_custom_op(std::move(op), call), replace);
}

void register_graph(const std::string& name, const Schedule& schedule, const te::Tensors& inputs,
                    const te::Tensors& outputs) {
  ir::OpDef op{.name = name, .min_operands = inputs.size(), .max_operands = inputs.size()};
  op.is_custom = true;
  op.expand = [graph = std::make_shared<ScheduledGraph>(schedule, inputs, outputs, /*fuses=*/true)](
                  const ir::Attrs&, ir::Builder& b, const ir::Exprs& operands) {
    return graph->call(b, operands);
  };
  register_op(std::move(op), /*replace=*/false);
}

}  // namespace

void define_te(nb::module_& m) {
  define_expressions(m);
  define_tensors(m);
  define_schedules(m);
  m.def("register_operator", register_operator);
  m.def("register_graph", register_graph);
  m.def("unregister_operator", [](const std::string& name) { ir::unregister_op(name); });
}

}  // namespace ferrule::bindings
