#include "kernels/custom_op.h"

#include "support/fork_safe_mutex.h"
#include "support/overloaded.h"

namespace ferrule::kernels {
namespace {

using arith::Exprs;

std::string key_of(const ir::Attr& attr) {
  return std::visit(Overloaded{[](std::monostate) { return std::string(); },
                               [](const std::string& text) { return quote(text); },
                               []<class T>(const std::vector<T>& list) { return bracketed(list); },
                               [](const auto& value) { return fmt::format("{}", value); }},
                    attr);
}

}  // namespace

ir::OpDef describe_custom_op(ir::OpDef signature, TraceOperator trace) {
  struct Instance {
    Exprs sizes;
    std::unique_ptr<ScheduledGraph> graph;
  };
  auto instances = std::make_shared<std::map<std::string, Instance>>();
  signature.is_custom = true;
  signature.expand = [instances, trace = std::move(trace)](const ir::Attrs& attrs, ir::Builder& b,
                                                           const ir::Exprs& operands) {
    // The function sees sizes of its own, so calls that differ only in the names of theirs share an instance.
    Exprs given;
    for (const ir::Expr& operand : operands) te::add_sizes(info_of(operand).shape, given);
    Exprs own =
        map(iota(0, std::ssize(given)), [](int64_t i) { return arith::size_var(fmt::format("n{}", i)); });
    te::Tensors inputs;
    std::string key = join(attrs, ",", key_of);
    for (const ir::Expr& operand : operands) {
      ir::TensorInfo info{info_of(operand).dtype, substitute(info_of(operand).shape, pair_up(given, own))};
      inputs.push_back(te::make_placeholder(fmt::format("operand{}", inputs.size()), info.dtype, info.shape));
      key += to_string(info);
    }

    std::unique_lock lock(fork_safe_mutex<ScheduledGraph>());
    auto found = instances->find(key);
    if (found == instances->end()) {
      lock.unlock();
      te::Schedule schedule = trace(inputs, attrs);
      auto graph = std::make_unique<ScheduledGraph>(schedule, inputs, schedule.outputs(), /*fuses=*/true);
      lock.lock();
      found = instances->try_emplace(key, Instance{own, std::move(graph)}).first;
    }
    lock.unlock();
    return found->second.graph->call(b, operands, pair_up(found->second.sizes, given),
                                     /*sets_origins=*/false);
  };
  return signature;
}

}  // namespace ferrule::kernels
