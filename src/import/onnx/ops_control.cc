#include "import/control.h"
#include "import/gather.h"
#include "import/onnx/converters.h"

namespace ferrule::import::onnx {
namespace {

constexpr int64_t most_unrolled_steps = 8;

Items branch(Node& n) {
  Value condition = n.scalar_input(0, "condition");
  Subgraph if_true = n.graph_attr("then_branch"), if_false = n.graph_attr("else_branch");
  if (if_true.output_count != if_false.output_count)
    throw n.error("its branches differ in their numbers of outputs");
  try {
    return write_choice(condition, [&] { return if_true.call({}); }, [&] { return if_false.call({}); });
  } catch (const Conflict& conflict) {
    throw Fork{condition, if_true, if_false, conflict.what()};
  }
}

/// The condition is the first item of the state.
class LoopNode {
 public:
  explicit LoopNode(Node& n)
      : n_(n),
        body_(n.graph_attr("body")),
        count_(n.has_input(0) ? n.scalar_input(0, "trip count") : n.scalar(INT64_MAX)),
        start_(concat({n.has_input(1) ? n.scalar_input(1, "condition") : n.scalar(arith::boolean(true))},
                      n.items(2))) {
    if (body_.inputs.size() != start_.size() + 1 || body_.output_count < std::ssize(start_))
      throw n.error("its body does not fit the {} values that it carries", start_.size() - 1);
  }

  Items write() const {
    Items last = write_collecting_loop(
        count_, 0, start_, [this](const Value& index, const Items& state) { return step(index, state); },
        [](const Items& state) { return state[0].tensor(); });
    for (size_t i = start_.size(); i < last.size(); ++i) last[i] = last[i].list().stack();
    return sublist(last, 1, std::ssize(last));
  }

  /// For a state whose type changes from step to step.
  Items unroll() const {
    constexpr int64_t most_steps = 256;
    Items state = start_;
    std::vector<Values> collected(body_.output_count - start_.size());
    int64_t count = n_.integers(count_, "trip count")[0];
    for (int64_t i = 0; i < count && n_.integers(state[0].tensor(), "condition")[0] != 0; ++i) {
      if (i == most_steps) throw n_.unsupported(fmt::format("unrolling more than {} steps", most_steps));
      Items all = step(n_.scalar(i), state);
      state = sublist(all, 0, std::ssize(start_));
      for (size_t k = 0; k < collected.size(); ++k) collected[k].push_back(all[start_.size() + k].tensor());
    }
    return concat(sublist(state, 1, std::ssize(state)), map(collected, [this](const Values& rows) {
                    if (rows.empty()) throw n_.unsupported("collecting the results of no steps");
                    return Item(stack(rows, 0));
                  }));
  }

 private:
  Items step(const Value& index, const Items& state) const {
    Items inputs = concat({index}, state);
    // Some exporters declare these two as vectors.
    for (size_t i : {0, 1}) {
      if (const auto& shape = body_.inputs[i].shape)
        inputs[i] = with_rank(inputs[i].tensor(), std::ssize(*shape));
    }
    Items results = body_.call(inputs);
    return with_entry(results, 0, reshape(results[0].tensor(), {}));
  }

  Node& n_;
  Subgraph body_;
  Value count_;
  Items start_;
};

Items repeat(Node& n) {
  LoopNode loop(n);
  try {
    return loop.write();
  } catch (const Conflict& conflict) {
    try {
      return loop.unroll();
    } catch (Error& error) {
      throw error.note(conflict.what());
    }
  }
}

/// Applies `step` to the state and to a row of each tensor. Gives the last state, and the other results
/// stacked.
Items scan_rows(const Items& state, const Values& tensors, const std::function<Items(const Items&)>& step) {
  ir::Builder& builder = tensors[0].builder();
  for (const Value& x : tensors)
    builder.require(eq(x.dim(0), tensors[0].dim(0)), "Scan: the inputs differ in length");
  Items last = write_collecting_loop(
      {builder, builder.scalar(tensors[0].dim(0))}, most_unrolled_steps, state,
      [&](const Value& index, const Items& now) {
        return step(concat(now, map(tensors, [&](const Value& x) { return Item(gather(x, index, 0)); })));
      });
  for (size_t i = state.size(); i < last.size(); ++i) last[i] = last[i].list().stack();
  return last;
}

Items scan(Node& n) {
  Subgraph body = n.graph_attr("body");
  bool has_batch = n.opset() < 9;
  Items all = n.items(has_batch ? 1 : 0);
  int64_t scanned = n.count_attr("num_scan_inputs"), carried = std::ssize(all) - scanned;
  if (carried < 0 || body.output_count < carried) throw n.error("its body does not fit its inputs");
  auto list = [&](const char* name, int64_t count) {
    Ints entries = n.ints_attr(name, Ints(count, 0));
    if (std::ssize(entries) != count)
      throw n.error("{} has {} entries, where {} are needed", name, entries.size(), count);
    return entries;
  };
  int64_t stacked = body.output_count - carried;
  Ints in_axes = list("scan_input_axes", scanned),
       in_reversed = list(has_batch ? "directions" : "scan_input_directions", scanned),
       out_axes = list("scan_output_axes", stacked), out_reversed = list("scan_output_directions", stacked);
  auto scan_once = [&](const Items& inputs) {
    Values rows = map(iota(0, scanned), [&](int64_t i) {
      Value x = inputs[carried + i].tensor();
      x = move_axis(x, resolve_axis(in_axes[i], x.rank()), 0);
      return in_reversed[i] != 0 ? reverse(x, 0) : x;
    });
    Items results = scan_rows(sublist(inputs, 0, carried), rows, body.call);
    for (int64_t i = 0; i < stacked; ++i) {
      Value y = results[carried + i].tensor();
      results[carried + i] =
          move_axis(out_reversed[i] != 0 ? reverse(y, 0) : y, 0, resolve_axis(out_axes[i], y.rank()));
    }
    return results;
  };
  if (!has_batch) return scan_once(all);
  n.refuse_input(0, "sequence_lens");
  return scan_rows({}, map(all, [](const Item& item) { return require_axes(item.tensor(), 1); }), scan_once);
}

Items map_sequence(Node& n) {
  Subgraph body = n.graph_attr("body");
  Value length = n.item(0).list().length();
  for (const Item& other : n.items(1)) {
    if (const auto* list = other.as<List>())
      require_all(equal(list->length(), length), "SequenceMap: the sequences differ in length");
  }
  return write_collecting_loop(length, most_unrolled_steps, {}, [&](const Value& index, const Items&) {
    return body.call(map(n.items(), [&](const Item& item) {
      return item.as<List>() != nullptr ? item.list().get(index) : item;
    }));
  });
}

}  // namespace

Converters control_converters() {
  return {{"If", 1, branch}, {"Loop", 1, repeat}, {"Scan", 8, scan}, {"SequenceMap", 17, map_sequence}};
}

}  // namespace ferrule::import::onnx
