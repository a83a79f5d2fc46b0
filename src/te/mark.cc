#include "te/mark.h"

#include <array>
#include <span>

#include "support/error.h"
#include "support/lists.h"

namespace ferrule::te {
namespace {

constexpr std::array<std::string_view, 10> mark_names = {
    "serial",     "vectorized", "unrolled",    "parallel",    "blockIdx.x",
    "blockIdx.y", "blockIdx.z", "threadIdx.x", "threadIdx.y", "threadIdx.z"};

}  // namespace

std::string to_string(Mark mark) { return std::string(mark_names[static_cast<size_t>(mark)]); }

Mark mark_named(std::string_view name, Mark first) {
  auto names = std::span(mark_names);
  if (contains(names.subspan(static_cast<size_t>(first)), name))
    return static_cast<Mark>(std::ranges::find(names, name) - names.begin());
  throw Error(ErrorKind::Value, "there is no thread axis {}", quote(name))
      .hint("the thread axes are " + join(names.subspan(static_cast<size_t>(Mark::BlockX))));
}

const arith::Expr& coordinate_of(Mark mark) {
  static const arith::Exprs coordinates =
      map(mark_names, [](std::string_view name) { return arith::index_var(std::string(name), INT32_MAX); });
  return coordinates[static_cast<size_t>(mark)];
}

}  // namespace ferrule::te
