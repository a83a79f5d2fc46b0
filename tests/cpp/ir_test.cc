#include "ir/op.h"
#include "programs.h"

namespace ferrule::testing {
namespace {

TEST(Text, PrintsWhatItParses) {
  std::string text = R"(ferrule 1

fn @main(%"a/b:0": f32[batch, $"past + 1"], %i: i32[2]) as "two\x0alines" {
  %0: f32[batch, 2] = take(%"a/b:0", %i, axis=1)
  %1: f32[batch, 2] = maximum(%0, f32[2]{-inf, 0.1})
  require(batch <= 9, "say \"when\"")
  %2: f32[batch * 2] = reshape(%1, shape=[batch * 2])
  %3: f32[batch * 2 + i64(sqrt(f32(batch)))] = pad(%2, f32[]{-0.0}, before=[0], after=[i64(sqrt(f32(batch)))])
  return (%3, u8[17]{"000102030405060708090a0b0c0d0e0fff"})
}
)";
  EXPECT_EQ(to_text(ir::parse_text(text)), text);
}

TEST(Text, ErrorsGiveLineAndColumn) {
  auto error = [](const std::string& text) { return error_of([&] { flat(text); }); };
  EXPECT_EQ(error("(%x: f32[2]) {\n  return neg(%y)\n}"),
            "variable \"y\" is not defined\n  at line 3, column 14");
  EXPECT_EQ(error("() { return u8[1]{256} }"), "\"256\" is not a value of u8\n  at line 2, column 27");
  EXPECT_EQ(error("(%a: f32[n, 3], %b: f32[4, 5]) {\n  return matmul(%a, %b)\n}"),
            "matmul: the inner dimensions differ: 3 vs 4\n  at line 3, column 10\n"
            "  operand 0: f32[n, 3]\n  operand 1: f32[4, 5]");
  EXPECT_TRUE(error("() { return " + std::string(100000, '(')).starts_with("this is nested too deep"));
  EXPECT_EQ(error("(%x: f32[true]) { return %x }"),
            "a size must be an i64, not bool\n  at line 2, column 18");
  EXPECT_TRUE(error_of([] { ir::parse_text("ferrule 2"); }).starts_with("this text has format version 2"));
}

TEST(Structural, IgnoresNamesAndNothingElse) {
  auto same = [](const std::string& a, const std::string& b) {
    return structural_equal(ir::Expr::make(flat(a)), ir::Expr::make(flat(b)));
  };
  std::string base = "(%a: f32[n], %b: f32[n]) { return sub(%a, mul(%b, f32[]{2})) }";
  EXPECT_TRUE(same(base, "(%x: f32[m], %y: f32[m]) { %t = mul(%y, f32[]{2}) return sub(%x, %t) }"));
  EXPECT_FALSE(same(base, "(%a: f32[n], %b: f32[n]) { return sub(%b, mul(%a, f32[]{2})) }"));
  EXPECT_FALSE(same(base, "(%a: f32[n], %b: f32[n]) { return sub(%a, mul(%b, f32[]{3})) }"));
  EXPECT_FALSE(same(base, "(%a: f32[n], %b: f32[m]) { return sub(%a, mul(%b, f32[]{2})) }"));
}

TEST(Structural, CoversControlFlowAndDataTypes) {
  auto length = [](const char* name, const char* constructor) {
    ir::Type item = ir::Type::make(ir::TypeVar{name});
    ir::Expr list = ir::Expr::make(ir::Var{name, ir::Type::make(ir::DataType{"List", {item}})}),
             tail = ir::Expr::make(ir::Var{name});
    ir::Pattern pattern = ir::Pattern::make(
        ir::ConstructorPattern{constructor, {ir::Pattern::make(ir::WildcardPattern{}), tail}});
    ir::Expr body = ir::Expr::make(ir::Match{list, {{pattern, ir::Expr::make(ir::RefNew{tail})}}});
    return ir::Expr::make(ir::Function{.params = {list}, .body = body, .type_params = {item}});
  };
  EXPECT_TRUE(structural_equal(length("a", "Cons"), length("b", "Cons")));
  EXPECT_FALSE(structural_equal(length("a", "Cons"), length("a", "Snoc")));
}

TEST(Ir, DeeplyNestedCallsNeedNoStack) {
  ir::Expr x = ir::make_var("x", {DType::F32, {4}}), y = x;
  for (int i = 0; i < 100000; ++i) y = ir::Expr::make(ir::OpCall{&ir::op_named("sub"), {}, {y, x}});
  EXPECT_FALSE(structural_equal(y, y.get<ir::OpCall>().args[0]));
  EXPECT_EQ(passes::normalize(ir::as_module({{x}, y})).main().bindings().size(), 100000U);
}

}  // namespace
}  // namespace ferrule::testing
