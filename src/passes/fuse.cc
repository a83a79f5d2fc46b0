// Fusion works in two sweeps. Going forward, each contraction and reduction takes the longest run of
// operators after it that has a single result: its epilogue. Going backward, each operator still alone
// joins the group that holds all its users, if that repeats no work. On the way forward, a contraction may
// also join the next, where some generator takes small pieces through both. Decoders of weights stand apart:
// each kernel that reads one gets its own copy.

#include <ranges>
#include <set>
#include <unordered_set>

#include "arith/rewrite.h"
#include "kernels/generators.h"
#include "ops/core/layout.h"
#include "ops/core/reduce.h"
#include "ops/core/window.h"
#include "passes/passes.h"
#include "passes/stored_weights.h"

namespace ferrule::passes {
namespace {

using ir::Fusion;
using ir::match;
using kernels::Inlining;
using kernels::Link;

constexpr size_t most_nodes = 48, most_operands = 48;

class Fuser {
 public:
  Fuser(const ir::Function& function, const Target& target) : function_(function), target_(target) {
    for (const ir::Binding& binding : function.bindings()) {
      const auto* call = binding.value.as<ir::OpCall>();
      if (call == nullptr) continue;
      for (const ir::Expr& arg : call->args) {
        if (auto producer = numbers_.find(arg); producer != numbers_.end())
          nodes_[producer->second].users.insert(nodes_.size());
      }
      numbers_[binding.var()] = nodes_.size();
      nodes_.push_back({&binding, call, info_of(binding.var())});
      if (call->op->updates_first_operand) updated_.insert(owner_of(call->args[0]));
    }
    for (const ir::Expr& result : function.results()) {
      if (numbers_.contains(result)) nodes_[numbers_[result]].escapes = true;
    }
  }

  ir::Function fuse() {
    for (size_t n = 0; n < nodes_.size(); ++n) {
      if (nodes_[n].group != none || nodes_[n].fusion() < Fusion::Reduction) continue;
      auto follow = std::bind_front(&Fuser::follow_chain, this);
      kernels::Chain chain = kernels::find_chain(link(n), follow, target_);
      chain.links.empty() ? start_at_anchor(n) : start_chain(chain);
    }
    for (size_t n = nodes_.size(); n-- > 0;) {
      if (nodes_[n].group != none) continue;
      bool is_placed = is_decoder_of_memory(n)
                           ? copy_into_users(n)
                           : join_users(n) || (is_worth_repeating(n) && copy_into_users(n));
      if (!is_placed) start_alone(n);
    }
    return assemble();
  }

 private:
  static constexpr size_t none = SIZE_MAX;

  struct Node {
    const ir::Binding* binding;
    const ir::OpCall* call;
    ir::TensorInfo info;
    std::set<size_t> users;
    bool escapes = false;
    size_t group = none;
    /// Nodes with the same view are evaluated at the same index. It is named by the node that set it.
    size_t view = none;
    std::optional<Inlining> prologue;  ///< If it feeds its group's contraction, what that takes in.
    bool in_norm = false;              ///< Is evaluated in each of several passes over a row.
    bool is_repeated = false;  ///< Each element is evaluated more than once, for a broadcast or a window.

    Fusion fusion() const { return call->op->fusion; }
  };

  struct Cluster {
    std::set<size_t> members;
    size_t operands = 0;      ///< An upper bound.
    std::set<size_t> copies;  ///< Nodes that other groups may hold too.
  };

  void add(size_t n, size_t group, size_t view) {
    nodes_[n].group = group;
    nodes_[n].view = view;
    groups_[group].members.insert(n);
    groups_[group].operands += buffer_operands(n);
    if (groups_[group].members.size() > 1) --groups_[group].operands;
  }

  size_t buffer_operands(size_t n) const {
    return std::ranges::count_if(nodes_[n].call->args,
                                 [](const ir::Expr& arg) { return !scalar_value(arg); });
  }

  void start_alone(size_t n) {
    groups_.emplace_back();
    add(n, groups_.size() - 1, n);
  }

  // ---- Epilogues ----

  void start_at_anchor(size_t anchor) {
    std::vector<size_t> run = {anchor};
    std::set<size_t> frontier = nodes_[anchor].users;
    size_t length = 1, operands = 0;
    bool open = nodes_[anchor].fusion() != Fusion::Opaque && !nodes_[anchor].escapes;
    while (open && !frontier.empty() && run.size() < most_nodes && operands < most_operands) {
      size_t next = frontier.extract(frontier.begin()).value();
      // With the frontier empty, everything that the run computes flows into `next`.
      bool turns = frontier.empty() && can_turn(run, nodes_[next]);
      if (nodes_[next].group != none || !(turns || extends(run, next, frontier.empty()))) break;
      run.push_back(next);
      operands += buffer_operands(next) - 1;
      if (frontier.empty()) length = run.size();
      open = !nodes_[next].escapes && !turns;
      frontier.insert(nodes_[next].users.begin(), nodes_[next].users.end());
    }
    start_alone(anchor);
    size_t view = anchor;
    for (size_t i = 1; i < length; ++i) {
      if (nodes_[run[i]].fusion() == Fusion::Injective) view = run[i];
      add(run[i], nodes_[anchor].group, view);
    }
  }

  bool is_given_by(const std::vector<size_t>& run, const ir::Expr& arg) const {
    return std::ranges::any_of(run, [&](size_t m) { return nodes_[m].binding->var() == arg; });
  }

  /// Whether `node` puts channels first, and the run's kernel could store its result that way. The epilogue
  /// then has pixels along its lanes, so it must read nothing that differs between them.
  bool can_turn(const std::vector<size_t>& run, const Node& node) const {
    const Node& anchor = nodes_[run[0]];
    std::optional<ops::Transpose> transpose = match<ops::Transpose>(node.call);
    std::optional<int64_t> place = transpose ? transpose->new_place_of_last_axis() : std::nullopt;
    if (!place || !kernels::can_turn_result(*anchor.call)) return false;
    auto is_by_channel = [&](const ir::Expr& arg) {
      ir::TensorInfo info = info_of(arg);
      return is_given_by(run, arg) || info.rank() == 0 || info.count() == info.dim(-1);
    };
    auto suits = [&](size_t m) {
      return nodes_[m].fusion() == Fusion::Elementwise &&
             std::ranges::all_of(nodes_[m].call->args, is_by_channel);
    };
    return std::all_of(run.begin() + 1, run.end(), suits) && anchor.info.dim(-1) != 1 &&
           estimate(product(sublist(node.info.shape, *place + 1, node.info.rank()))) >= target_.large(128);
  }

  bool extends(const std::vector<size_t>& run, size_t n, bool is_only_way) const {
    const Node &anchor = nodes_[run[0]], &node = nodes_[n];
    if (std::optional<ops::Reduce> first = match<ops::Reduce>(anchor.call)) {
      // A norm: reductions over the same rows, and arithmetic on the rows and on their totals.
      ir::Dims rows = info_of(anchor.call->args[0]).shape;
      if (auto again = match<ops::Reduce>(node.call))
        return again->axes == first->axes && info_of(node.call->args[0]).shape == rows;
      bool fits = node.info.shape == anchor.info.shape || (node.info.shape == rows && has_many_rows(anchor));
      return node.fusion() == Fusion::Elementwise && fits;
    }
    if (node.fusion() == Fusion::Elementwise) {
      return std::ranges::all_of(node.call->args, [&](const ir::Expr& arg) {
        return !is_given_by(run, arg) || info_of(arg).shape == node.info.shape;
      });
    }
    if (match<ops::Pool>(anchor.call)) return is_only_way && match<ops::Reshape>(node.call);
    return anchor.fusion() == Fusion::Contraction && is_only_way && !match<ops::Slice>(node.call) &&
           (keeps_vectors(node) || (target_.is_gpu() && match<ops::Reshape>(node.call)));
  }

  /// Threads share out a norm by rows. A lone total is better computed first, and then applied by all.
  bool has_many_rows(const Node& reduction) const {
    return reduction.info.count() != 1 ||
           estimate(info_of(reduction.call->args[0]).count()) < target_.large(1 << 14);
  }

  /// Whether a layout operator leaves each vector's worth of the last axis together.
  bool keeps_vectors(const Node& node) const {
    if (auto transpose = match<ops::Transpose>(node.call))
      return transpose->order.empty() || transpose->order.back() == node.info.rank() - 1;
    if (auto slice = match<ops::Slice>(node.call)) return slice->steps.empty() || slice->steps.back() == 1;
    if (!match<ops::Reshape>(node.call)) return false;
    ir::TensorInfo from = info_of(node.call->args[0]);
    if (from.rank() == 0 || node.info.rank() == 0) return false;
    int lanes = target_.lanes(from.dtype);
    return from.dim(-1) == node.info.dim(-1) ||
           (node.info.dim(-1) % lanes == 0 && from.dim(-1) % node.info.dim(-1) == 0);
  }

  // ---- Chains of contractions ----

  Link link(size_t n) const { return {n, nodes_[n].call, nodes_[n].info}; }

  std::vector<Link> follow_chain(const Link& first, const kernels::Admits& admits) const {
    std::vector<size_t> run = {first.number};
    std::set<size_t> frontier = nodes_[first.number].users;
    while (!nodes_[run.back()].escapes && !frontier.empty() && run.size() < most_nodes / 2) {
      size_t next = frontier.extract(frontier.begin()).value();
      const Node& node = nodes_[next];
      if (node.group != none) break;
      if (node.fusion() == Fusion::Contraction) {
        const ir::Exprs& args = node.call->args;
        auto gives_other_operand = [&](size_t n) {
          return contains(std::span(args).subspan(1), nodes_[n].binding->var());
        };
        if (!frontier.empty() || args[0] != nodes_[run.back()].binding->var() ||
            std::ranges::any_of(run, gives_other_operand))
          break;
        return map(concat(run, {next}), [this](size_t n) { return link(n); });
      }
      if (!admits(link(next), frontier.empty())) break;
      run.push_back(next);
      frontier.insert(node.users.begin(), node.users.end());
    }
    return {};
  }

  void start_chain(const kernels::Chain& chain) {
    size_t first = chain.links[0].number, anchor = chain.links.back().number;
    start_at_anchor(anchor);
    for (const Link& each : chain.links | std::views::take(chain.links.size() - 1)) {
      Node& node = nodes_[each.number];
      add(each.number, nodes_[anchor].group, nodes_.size() + anchor);
      node.in_norm = each.number != first;
      node.is_repeated = each.number != first || chain.rereads_operand;
    }
  }

  // ---- Decoders ----

  /// What an anchor can do with the operands that `node` gives it.
  Inlining inlining(const Node& anchor, const Node& node) const {
    Inlining least = Inlining::Everything;
    for (size_t i = 0; i < anchor.call->args.size(); ++i) {
      if (anchor.call->args[i] == node.binding->var())
        least = std::min(least, kernels::inlining_of(*anchor.call, i, target_));
    }
    return least;
  }

  /// Whether it widens what must be in memory anyway: a weight, or a cache that a contraction reads.
  bool is_decoder_of_memory(size_t n) const {
    const Node& node = nodes_[n];
    auto only_decodes = [&](size_t u) {
      return nodes_[u].fusion() == Fusion::Contraction && inlining(nodes_[u], node) == Inlining::Decoding;
    };
    if (match<ops::Decode>(node.call)) return true;
    return widens(*node.call) && (node.call->args[0].as<ir::Constant>() != nullptr ||
                                  std::ranges::all_of(node.users, only_decodes));
  }

  /// A GPU widens a number sooner than it would load the wide one.
  bool is_worth_repeating(size_t n) const {
    return is_centring(n) || (target_.is_gpu() && widens(*nodes_[n].call));
  }

  /// Whether it takes a few numbers off a tensor that is in memory anyway, as a norm's first step does.
  bool is_centring(size_t n) const {
    const Node& node = nodes_[n];
    if (node.call->op->name != "sub" || std::ranges::any_of(node.users, [&](size_t u) {
          return nodes_[u].fusion() == Fusion::Contraction || nodes_[u].prologue;
        }))
      return false;
    auto producer = numbers_.find(node.call->args[0]);
    return (producer == numbers_.end() || nodes_[producer->second].users.size() > 1) &&
           estimate(info_of(node.call->args[1]).count()) * 16 <= estimate(node.info.count());
  }

  /// Returns false if some user needs its result in memory.
  bool copy_into_users(size_t n) {
    bool serves_all = !nodes_[n].escapes;
    for (size_t u : nodes_[n].users) {
      const Node& user = nodes_[u];
      bool decodes = user.fusion() != Fusion::Contraction
                         ? user.fusion() != Fusion::Opaque
                         : target_.is_gpu() || inlining(user, nodes_[n]) != Inlining::Nothing;
      serves_all = serves_all && decodes && user.group != none;
    }
    if (!serves_all) return false;
    for (size_t u : nodes_[n].users) groups_[nodes_[u].group].copies.insert(n);
    return true;
  }

  // ---- Producers ----

  bool join_users(size_t n) {
    Node& node = nodes_[n];
    if (node.escapes || node.users.empty()) return false;
    size_t group = nodes_[*node.users.begin()].group, view = none;
    if (group == none) return false;
    const Cluster& cluster = groups_[group];
    if (cluster.members.size() >= most_nodes || cluster.operands + buffer_operands(n) > most_operands)
      return false;
    if (nodes_[*cluster.members.rbegin()].call->op->updates_first_operand && reads_updated(node))
      return false;

    std::optional<Inlining> prologue;
    bool in_norm = false, is_repeated = false;
    for (size_t u : node.users) {
      const Node& user = nodes_[u];
      if (user.group != group || !accepts(user, node)) return false;
      // A value read at two different places would be computed twice.
      bool same_index = user.fusion() == Fusion::Elementwise || match<ops::Reduce>(user.call);
      size_t wanted = same_index ? user.view : nodes_.size() + u;
      if ((view != none && view != wanted) ||
          (!same_index && std::ranges::count(user.call->args, node.binding->var()) > 1))
        return false;
      view = wanted;
      if (auto taken = user.fusion() == Fusion::Contraction ? inlining(user, node) : user.prologue)
        prologue = std::min(*taken, prologue.value_or(*taken));
      in_norm = in_norm || user.in_norm || match<ops::Softmax>(user.call) ||
                (match<ops::Reduce>(user.call) && node.users.size() > 1);
      is_repeated = is_repeated || user.is_repeated || repeats(user, node);
    }
    if ((is_repeated || (in_norm && match<ops::Transpose>(node.call))) && !is_cheap(node)) return false;
    if (prologue == Inlining::Layout && !target_.is_gpu() && !keeps_vectors(node)) return false;
    node.prologue = prologue;
    node.in_norm = in_norm;
    node.is_repeated = is_repeated;
    add(n, group, view);
    return true;
  }

  bool accepts(const Node& user, const Node& node) const {
    // Many blocks of a GPU read each element of a contraction's operands, so only rearranging them pays. A
    // convolution needs its channels side by side.
    if (target_.is_gpu() && (user.fusion() == Fusion::Contraction || user.prologue))
      return is_cheap(node) || (match<ops::Transpose>(node.call) && !match<ops::Conv>(user.call));
    if (user.fusion() == Fusion::Contraction) return inlining(user, node) >= Inlining::Layout;
    // Nested concatenations would multiply the pieces of a loop.
    if (match<ops::Concat>(user.call) && match<ops::Concat>(node.call) && node.call->args.size() > 4)
      return false;
    return user.fusion() != Fusion::Opaque ||
           (!target_.is_gpu() && inlining(user, node) == Inlining::Everything);
  }

  /// The value whose memory `atom` has.
  ir::Expr owner_of(ir::Expr atom) const {
    while (numbers_.contains(atom) && match<ops::Reshape>(nodes_[numbers_.at(atom)].call))
      atom = nodes_[numbers_.at(atom)].call->args[0];
    return atom;
  }

  /// An update that read such a tensor itself would need the old elements, and so a copy of them all.
  bool reads_updated(const Node& node) const {
    return std::ranges::any_of(node.call->args,
                               [&](const ir::Expr& arg) { return updated_.contains(owner_of(arg)); });
  }

  /// Whether `user` reads elements of `node` several times over.
  static bool repeats(const Node& user, const Node& node) {
    if (user.fusion() >= Fusion::Contraction) return false;
    if (user.fusion() == Fusion::Reduction)
      return !match<ops::Reduce>(user.call) && !match<ops::Softmax>(user.call);
    if (match<ops::Concat>(user.call) || match<ops::Pad>(user.call)) return false;
    return estimate(user.info.count()) > estimate(node.info.count());
  }

  /// Whether evaluating it again costs no more than loading it would.
  bool is_cheap(const Node& node) const {
    return node.call->args.empty() || match<ops::Reshape>(node.call) || match<ops::Broadcast>(node.call) ||
           keeps_vectors(node);
  }

  // ---- The result ----

  ir::Function assemble() const {
    std::vector<ir::Binding> bindings;
    std::ranges::copy_if(function_.bindings(), std::back_inserter(bindings),
                         [](const ir::Binding& binding) { return !binding.pattern; });
    for (size_t n = 0; n < nodes_.size(); ++n) {
      if (nodes_[n].group == none || n != *groups_[nodes_[n].group].members.rbegin()) continue;
      std::set<size_t> members = groups_[nodes_[n].group].members;
      members.insert(groups_[nodes_[n].group].copies.begin(), groups_[nodes_[n].group].copies.end());
      std::vector<ir::Binding> group = map(members, [&](size_t m) { return *nodes_[m].binding; });
      if (std::ranges::all_of(members,
                              [&](size_t m) { return match<ops::Reshape>(nodes_[m].call).has_value(); })) {
        bindings.insert(bindings.end(), group.begin(), group.end());
      } else {
        bindings.push_back({group.back().var(), outline(group)});
      }
    }
    return with_body(function_, std::move(bindings), function_.results());
  }

  const ir::Function& function_;
  const Target& target_;
  std::vector<Node> nodes_;
  std::unordered_map<ir::Expr, size_t> numbers_;  ///< Of the nodes, by their variables.
  std::unordered_set<ir::Expr> updated_;          ///< What some operator may change in place.
  std::vector<Cluster> groups_;
};

}  // namespace

ir::Expr outline(const std::vector<ir::Binding>& group) {
  std::unordered_map<ir::Expr, ir::Expr> inner;
  ir::Exprs params, args;
  std::vector<ir::Binding> bindings;
  for (const ir::Binding& binding : group) {
    ir::OpCall call = binding.value.get<ir::OpCall>();
    for (ir::Expr& arg : call.args) {
      // A scalar constant becomes an immediate. Generators and opaque operators need real memory.
      if (scalar_value(arg) && call.op->fusion < Fusion::Contraction && !inner.contains(arg)) continue;
      auto [at, is_new] = inner.try_emplace(arg);
      if (is_new) {
        args.push_back(arg);
        at->second = params.emplace_back(make_var("", info_of(arg)));
      }
      arg = at->second;
    }
    ir::Expr var = inner[binding.var()] = make_var("", info_of(binding.var()));
    bindings.push_back({var, ir::Expr::make(std::move(call), binding.value.origin())});
  }
  ir::Expr result = bindings.back().var();
  ir::Function function = ir::make_function(std::move(params), std::move(bindings), {&result, 1});
  function.fused = true;
  return ir::Expr::make(ir::Call{ir::Expr::make(std::move(function)), std::move(args)},
                        group.back().value.origin());
}

ir::Function fuse(const ir::Function& function, const Target& target) {
  return Fuser(function, target).fuse();
}

}  // namespace ferrule::passes
