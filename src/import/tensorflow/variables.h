#pragma once

#include "import/tensorflow/checkpoint.h"
#include "import/tensorflow/graph.h"

namespace ferrule::import::tensorflow {

/// The saved values of a graph's variables. In both versions of TensorFlow, the graph's own restore operation
/// shows which tensor of the checkpoint each one takes.
class Variables {
 public:
  /// With an empty `prefix` there are no values.
  Variables(Graph& graph, std::string_view restore_op, std::filesystem::path prefix);

  /// Throws if the variable has no saved value.
  runtime::Tensor read(const NodeDef& variable);

  /// A Const node, or a tensor of the checkpoint.
  using Content = std::variant<const NodeDef*, runtime::Tensor>;
  /// The keys and the values with which a table is filled. Throws if the graph does not show them.
  std::pair<Content, Content> read_table(const NodeDef& table);

 private:
  struct Saved {
    std::string_view key, part;
  };

  /// Nothing unless `edge` comes from the checkpoint.
  std::optional<Saved> saved_as(Edge edge);
  runtime::Tensor read(const Saved& saved);
  void follow_copies(Graph& graph);

  std::filesystem::path prefix_;
  std::optional<Checkpoint> checkpoint_;
  std::map<const Vertex*, std::pair<Names, Names>> restored_;  ///< The keys and the parts that each reads.
  std::map<const NodeDef*, Saved> keys_;
  std::map<const NodeDef*, const Vertex*> fillers_;  ///< By table.
};

}  // namespace ferrule::import::tensorflow
