#include "import/random.h"
#include "import/sizes.h"
#include "import/tensorflow/node.h"
#include "support/hash.h"

namespace ferrule::import::tensorflow {
namespace {

RandomSource source_of(Node& n) {
  int64_t first = n.int_attr("seed", 0), second = n.int_attr("seed2", 0);
  return {n.builder(), first == 0 && second == 0 ? std::nullopt : std::optional(hash_combine(first, second))};
}

Value uniform_integers(Node& n) {
  Value low = n.scalar_input(1), span = cast(DType::U64, n.scalar_input(2)) - cast(DType::U64, low);
  Value bits = source_of(n).bits(n.sizes(0));
  require_all((low < n.scalar_input(2)) | n.scalar(eq(bits.count(), 0)),
              "RandomUniformInt: minval must be below maxval");
  return low + cast(low.dtype(), call("rem", {bits, span}));
}

Value multinomial(Node& n) {
  n.require_rank(n.input(0), 2, 2);
  return cast(n.type_attr("output_dtype", DType::I64), source_of(n).classes(n.input(0), n.size(1)));
}

}  // namespace

Converters random_converters() {
  return {
      {"Multinomial", multinomial},
      {"RandomStandardNormal", [](Node& n) { return source_of(n).normal(n.type_attr("dtype"), n.sizes(0)); }},
      {"RandomUniform", [](Node& n) { return source_of(n).uniform(n.type_attr("dtype"), n.sizes(0)); }},
      {"RandomUniformInt", uniform_integers},
  };
}

}  // namespace ferrule::import::tensorflow
