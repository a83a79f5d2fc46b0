#include "passes/rewrite.h"
#include "programs.h"

namespace ferrule::testing {
namespace {

ir::Function unchanged(const ir::Function& function) { return function; }

TEST(Normalize, InlinesCallsAndDropsWhatChangesNothing) {
  expect_pass(unchanged, R"((%x: f32[n, 4]) {
      %unused = exp(%x)
      %pair = @both(slice(%x, starts=[0, 0], sizes=[n, 4], steps=[1, 1]))
      return add(%pair[0], %pair[1])
    }
    fn @both(%v: f32[a, b]) { return reshape(%v, shape=[a * b]), reshape(mul(%v, f32[]{1}), shape=[b * a]) })",
              "(%x: f32[n, 4]) { %flat = reshape(%x, shape=[4 * n]) return add(%flat, %flat) }");
}

TEST(Normalize, EvaluatesArithmeticOnShapes) {
  expect_pass(unchanged, R"((%x: f32[n, m]) {
      %sizes = concat(values(shape=[2], elements=[n, m]), i64[1]{3})
      return reduce(take(%sizes, i64[2]{-1, 1}), combine="mul", axes=[0])
    })",
              "(%x: f32[n, m]) { return values(shape=[1], elements=[3 * m]) }");
}

TEST(SinkTransposes, CancelsThroughANetwork) {
  expect_pass(passes::sink_transposes, R"((%x: f32[n, 5, 7, 8], %bias: f32[8, 1, 1]) {
      %first = transpose(%x, order=[0, 3, 1, 2])
      %joined = concat(add(%first, %bias), %first, axis=1)
      return transpose(reshape(softmax(%joined, axis=1), shape=[n, 16, 35]), order=[0, 2, 1])
    })",
              R"((%x: f32[n, 5, 7, 8], %bias: f32[8, 1, 1]) {
      %shift = reshape(%bias, shape=[1, 1, 1, 8])
      return reshape(softmax(concat(add(%x, %shift), %x, axis=3), axis=3), shape=[n, 35, 16])
    })");
}

TEST(SinkTransposes, LeavesTheLargerOperandInPlace) {
  std::string program = "(%x: f32[4, 5, 6], %y: f32[6, 5]) { return add(%x, transpose(%y, order=[1, 0])) }";
  expect_pass(passes::sink_transposes, program, program);
}

/// The module after `outline_regions`, against one that has only been parsed.
void expect_regions(const std::string& before, const std::string& after) {
  ir::Module got = passes::outline_regions(passes::normalize(ir::parse_text("ferrule 1 fn @main" + before)));
  EXPECT_TRUE(structural_equal(got.main().body, ir::parse_text("ferrule 1 fn @main" + after).main().body))
      << to_text(got);
}

TEST(OutlineRegions, OperatorsWaitUntilTheyAreNeededButNotPastAWrite) {
  expect_regions(R"((%x: f32[2], %r: ref[f32[2]]) {
      %a = neg(%x)
      %b = add(%a, read(%r))
      write(%r, %x)
      return exp(%b)
    })",
                 R"((%x: f32[2], %r: ref[f32[2]]) {
      %held = read(%r)
      %y: f32[2] = narrow(%held, f32[2])
      %b: f32[2] = fn(%p: f32[2], %q: f32[2]) { %a: f32[2] = neg(%p)  %c: f32[2] = add(%a, %q)  return %c }(%x, %y)
      %done = write(%r, %x)
      %e: f32[2] = fn(%p: f32[2]) { %c: f32[2] = exp(%p)  return %c }(%b)
      return %e
    })");
}

/// The operands of the matmuls of a loop that does `step`, after `batch_recurrences`.
std::vector<std::string> matmuls_of_loop(const std::string& step) {
  ir::Module module = passes::batch_recurrences(passes::normalize(ir::parse_text(fmt::format(R"(ferrule 1
    fn @main(%x: f32[n, 1, 64], %w: f32[128, 64], %first: f32[1, 64], %count: i64[]) {{
      %loop = fn(%t: i64[], %h: f32[1, 64]) {{
        %last = if ge(%t, %count) {{ %h }} else {{ %loop(add(%t, 1), {}) }}
        return %last
      }}
      return %loop(i64[]{{0}}, %first)
    }})",
                                                                                             step))));
  std::vector<std::string> found;
  std::function<ir::Expr(const ir::Expr&)> search = [&](const ir::Expr& e) {
    return passes::map_blocks(e, [&](ir::Let let) {
      for (const ir::Binding& binding : let.bindings) {
        const auto* call = binding.value.as<ir::OpCall>();
        if (call == nullptr) search(binding.value);
        if (call != nullptr && call->op->name == std::string("matmul"))
          found.push_back(to_string(info_of(call->args[0])));
      }
      return let;
    });
  };
  search(module.functions.at("main"));
  return found;
}

TEST(BatchRecurrences, MultipliesTheInputsOfAllStepsAtOnce) {
  EXPECT_EQ(matmuls_of_loop("tanh(matmul(concat(take(%x, %t), %h, axis=1), %w))"),
            (std::vector<std::string>{"f32[steps, 1, 64]", "f32[1, 64]"}));
}

TEST(BatchRecurrences, LeavesAProductThatWaitsForItself) {
  EXPECT_EQ(matmuls_of_loop("matmul(concat(mul(take(%x, %t), %h), %h, axis=1), %w)"),
            std::vector<std::string>{"f32[1, 128]"});
}

constexpr const char* window = "strides=[1], dilations=[1]";

TEST(Simplify, FoldsPaddingIntoAConvolution) {
  expect_pass(passes::simplify,
              fmt::format(R"((%x: f32[n, 9, 1]) {{
      %padded = pad(%x, f32[]{{0}}, before=[0, 1, 0], after=[0, 2, 0])
      return conv(%padded, f32[2, 1, 2]{{1, 2, 3, 4}}, {}, before=[1], after=[0])
    }})",
                          window),
              fmt::format(R"((%x: f32[n, 9, 1]) {{
      return conv(%x, f32[2, 1, 2]{{1, 2, 3, 4}}, {}, before=[2], after=[2])
    }})",
                          window));
}

TEST(Simplify, LeavesAScaleOutOfTheWeights) {
  std::string program = "(%x: f32[n, 1]) { return mul(matmul(%x, f32[1, 2]{1, 2}), f32[]{3}) }";
  expect_pass(passes::simplify, program, program);
}

auto widening_for(const char* target) {
  return [target](const ir::Function& function) {
    return passes::normalize(passes::assign_precision(as_module(function), Target::named(target))).main();
  };
}

TEST(AssignPrecision, RoundsOnlyAtCastsAndResults) {
  expect_pass(widening_for("cpu"), R"((%x: f16[n], %y: f32[n]) {
      %declared = float.declare(%y, to=f16)
      %rounded = cast(%y, to=f16)
      return div(mul(%x, %declared), %rounded)
    })",
              R"((%x: f16[n], %y: f32[n]) {
      %rounded = cast(%y, to=f16)
      return cast(div(mul(cast(%x, to=f32), %y), cast(%rounded, to=f32)), to=f16)
    })");
}

TEST(AssignPrecision, LeavesALookupAndAMatmulOfAGpu) {
  std::string program =
      "(%table: f16[9, 4], %i: i64[n], %w: f16[4, 4]) { return matmul(take(%table, %i), %w) }";
  expect_pass(widening_for("cuda"), program, program);
}

TEST(Recognise, RaisesANormThatIsWrittenOut) {
  auto written_out = [](const char* count) {
    return fmt::format(R"((%x: f32[n, 8]) {{
        %squares = div(reduce(mul(%x, %x), combine="add", axes=[1]), f32[]{{{}}})
        return div(%x, sqrt(add(%squares, f32[]{{0.25}})))
      }})",
                       count);
  };
  expect_pass(passes::recognise, written_out("8"),
              "(%x: f32[n, 8]) { return standardize(%x, axis=[1], epsilon=0.25, centres=false) }");
  expect_pass(passes::recognise, written_out("7"), written_out("7"));
}

TEST(Recognise, RaisesAttentionOverTheKeysAlone) {
  auto written_out = [](int axis) {
    return fmt::format(R"((%q: f32[2, n, 8], %k: f32[2, n, 8], %v: f32[2, n, 4]) {{
        %scores = mul(matmul(%q, transpose(%k, order=[0, 2, 1])), f32[]{{0.5}})
        return matmul(softmax(%scores, axis={}), %v)
      }})",
                       axis);
  };
  auto recognised = [](const ir::Function& function) {
    return passes::sink_transposes(passes::recognise(function));
  };
  expect_pass(recognised, written_out(2),
              "(%q: f32[2, n, 8], %k: f32[2, n, 8], %v: f32[2, n, 4]) { return nn.attention(%q, %k, %v, "
              "scale=0.5) }");
  expect_pass(passes::recognise, written_out(1), written_out(1));
}

TEST(ExpandLayers, LeavesOnlyWhatAGeneratorOfTheTargetTakes) {
  ir::Function layer = flat("(%x: f32[2, n, 8]) { return nn.attention(%x, %x, %x) }");
  auto stays_whole = [&](const char* target) {
    return show(passes::expand_layers(layer, Target::named(target))).find("nn.attention") !=
           std::string::npos;
  };
  EXPECT_TRUE(stays_whole("x86-64-v3"));
  EXPECT_TRUE(stays_whole("vulkan"));
  // A GPU keeps the features in registers, so it must know their number.
  layer = flat("(%x: f32[2, 8, n]) { return nn.attention(%x, %x, %x) }");
  EXPECT_TRUE(stays_whole("x86-64-v3"));
  EXPECT_FALSE(stays_whole("vulkan"));
}

TEST(Verify, NamesThePassThatDroppedADefinition) {
  ir::Function sound = flat("(%x: f32[n]) { return exp(neg(%x)) }"), broken = sound;
  broken.body = ir::Expr::make(ir::Let{{sound.bindings()[1]}, sound.results()[0]});
  passes::verify(sound, "careful");
  EXPECT_NE(error_of([&] { passes::verify(broken, "careless"); }).find("careless"), std::string::npos);
}

/// The operators of each kernel, after the whole pipeline.
std::vector<std::string> kernels_of(const std::string& text) {
  std::vector<std::string> kernels;
  ir::Function optimized =
      driver::optimize(as_module(flat(text)), driver::Form::Graph, {Target::named("x86-64-v3")}).main();
  for (const ir::Binding& binding : optimized.bindings()) {
    if (const auto* call = binding.value.as<ir::Call>()) {
      kernels.push_back(join(call->callee.get<ir::Function>().bindings(), " ", [](const ir::Binding& inner) {
        return inner.value.get<ir::OpCall>().op->name;
      }));
    }
  }
  return kernels;
}

using Kernels = std::vector<std::string>;

TEST(Pipeline, WeightsArePackedOnceAndDiamondsJoinTheEpilogue) {
  EXPECT_EQ(kernels_of(R"((%x: f32[n, 64]) {
      %y = matmul(%x, cast(iota(shape=[64, 40], axis=1), to=f32))
      return reshape(mul(%y, tanh(%y)), shape=[n, 5, 8])
    })"),
            Kernels{"packed_matmul tanh mul reshape"});
}

TEST(Pipeline, ANormWrittenOutIsOneKernel) {
  EXPECT_EQ(kernels_of(R"((%x: f32[n, 64], %skip: f32[n, 64]) {
      %y = add(%x, %skip)
      %centred = sub(%y, reduce(%y, axes=[1]))
      return div(%centred, sqrt(reduce(mul(%centred, %centred), axes=[1])))
    })"),
            Kernels{"add reduce sub mul reduce sqrt div"});
}

TEST(Pipeline, WorkIsNotRepeated) {
  EXPECT_EQ(kernels_of(
                "(%x: f32[9]) { %y = exp(%x) return add(%y, slice(%y, starts=[8], sizes=[9], steps=[-1])) }"),
            (Kernels{"exp", "slice add"}));
  EXPECT_EQ(kernels_of("(%x: f32[9, 9], %row: f32[9]) { return add(%x, exp(%row)) }"),
            (Kernels{"exp", "add"}));
}

TEST(Pipeline, AHugeBroadcastIsNotStored) {
  EXPECT_EQ(kernels_of("(%x: f32[1]) { return add(%x, broadcast(f32[2]{1, 2}, shape=[99999999, 2])) }"),
            Kernels{"broadcast add"});
}

}  // namespace
}  // namespace ferrule::testing
