#include "import/node.h"

namespace ferrule::import {

Value SourceNode::values(DType dtype, Ints shape, Dims elements) const {
  return {builder(), builder().values(dtype, std::move(shape), std::move(elements))};
}

void SourceNode::require_rank(const Value& x, int64_t least, int64_t most) const {
  if (x.rank() >= least && x.rank() <= most) return;
  throw error("an input of shape {} should have {} {} axes", bracketed(x.shape()),
              least == most      ? "exactly"
              : x.rank() < least ? "at least"
                                 : "at most",
              x.rank() < least ? least : most);
}

std::string SourceNode::one_of(std::string_view name, std::string chosen,
                               const std::vector<std::string>& choices) const {
  if (!contains(choices, chosen))
    throw unsupported(fmt::format("{} {}", name, quote(chosen))).hint("it may be " + join(choices));
  return chosen;
}

Ints SourceNode::fixed(const Dims& elements, std::string_view role) const {
  if (std::optional<Ints> integers = ir::to_ints(elements)) return *integers;
  throw Error(ErrorKind::Unsupported, "{}: its {} must be fixed, but is {}", op_type(), role,
              bracketed(elements))
      .hint("fix the input shapes, with shapes= or --shape");
}

void MissingOperators::add(const std::string& op, const std::string& node) {
  if (Sighting& sighting = found_[op]; sighting.count++ == 0) sighting.first = node;
}

Error MissingOperators::error() const {
  Error error(ErrorKind::Unsupported, "the model uses {} unsupported operator{}: {}", found_.size(),
              found_.size() == 1 ? "" : "s",
              join(found_, ", ", [](const auto& entry) { return entry.first; }));
  for (const auto& [name, seen] : found_)
    error.note(fmt::format("{}: {}{}", name, seen.first,
                           seen.count > 1 ? fmt::format(" and {} more", seen.count - 1) : ""));
  return error.hint("outputs= or --output-name compiles the part of a model that comes before them")
      .hint("ferrule.te.register_operator lets a kernel of your own stand for one");
}

}  // namespace ferrule::import
