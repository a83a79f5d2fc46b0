#pragma once

// A model as one graph. Every function is inlined where it is called, so that any tensor has a name and can
// be pruned, and both of TensorFlow's forms of control flow are the same structured vertices.

#include <deque>
#include <unordered_map>

#include "import/tensorflow/proto.h"

namespace ferrule::import::tensorflow {

struct Vertex;

/// An output of a vertex. The port `control` carries no value: it only asks for the vertex's effects.
struct Edge {
  static constexpr int64_t control = -1;
  Vertex* from = nullptr;
  int64_t port = 0;
  auto operator<=>(const Edge&) const = default;
};
using Edges = std::vector<Edge>;

enum class Effect : uint8_t {
  None,
  Check,  ///< It may fail the run, and that is its purpose.
  Write,  ///< It changes a variable or a table.
};

Effect effect_of(std::string_view op);

/// The whole graph, a branch, or the inside of a loop. A vertex may read from any scope around its own.
struct Scope {
  Scope* parent = nullptr;
  int depth = 0;
};

struct Block {
  Scope* scope = nullptr;
  Edges results;
  Edges effects;
};

enum class Role : uint8_t {
  Operator,  ///< For a converter.
  Forward,   ///< Each output is the input in the same place.
  Choice,    ///< The results of the block that the one input selects: by index, or as a condition.
  Loop,      ///< The inputs start its variables. While `condition` holds, the block gives their next values.
  Carried,   ///< A variable of a loop, whose port is its input.
  Index,     ///< The constant `index`.
  Broken,    ///< An error, if anything needs it.
};

struct Vertex {
  int64_t number = 0;  ///< In the order of the file.
  std::string name;    ///< After those of the calls that it is inlined in.
  const NodeDef* def = nullptr;
  Scope* scope = nullptr;
  Role role = Role::Operator;
  Edges inputs, after;

  std::vector<Block> blocks;
  bool selects_by_index = false;  ///< Otherwise the first block is for true.
  Edge condition;
  std::vector<Vertex*> variables;
  int64_t index = 0;
  std::optional<Error> problem;

  /// Empty unless it is left to a converter.
  std::string_view op() const { return role == Role::Operator ? def->op : ""; }
  void become_broken(Error error);
  /// Breaks it if it has attributes besides these and those that only describe its operands.
  void allow_attributes(const Names& known);
};

/// `node "conv1" (Conv2D)`
std::string describe(const Vertex& vertex);
/// `conv1`, or `split:1`.
std::string to_string(const Edge& edge);

/// The tensor that `edge` is only another name for.
Edge source_of(Edge edge);
/// The variable or table that `edge` stands for, whatever loops have passed it along.
Edge resource_of(Edge edge);
/// The same for a node's first input.
Edge resource_of(const Vertex& vertex);

class Graph {
 public:
  explicit Graph(GraphDef definition);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  const GraphDef& definition() const { return definition_; }
  Scope* root() { return &scopes_.front(); }
  std::deque<Vertex>& vertices() { return vertices_; }

  /// The node outside any function that has this name, or null.
  Vertex* top_level(std::string_view name) const;
  /// The output that a name such as `split:1` or `top:indices:0` means, if `vertex` is the node that it
  /// names.
  Edge output_named(Vertex* vertex, std::string_view tensor) const;

  Vertex* add_vertex(std::string name, const NodeDef* def, Scope* scope, Role role, Edges inputs = {});
  Scope* add_scope(Scope* parent);

 private:
  using Members = std::unordered_map<std::string_view, Vertex*>;

  void add_nodes(const std::vector<NodeDef>& nodes, const std::string& prefix, Scope* scope,
                 Members& members);
  Edge resolve(std::string_view tensor, const Members& members, Vertex& user);
  void expand(Vertex& vertex);
  Block inline_function(std::string_view name, Vertex& caller, const std::string& prefix, Scope* scope,
                        const Edges& arguments);

  GraphDef definition_;
  std::map<std::string_view, FunctionDef> functions_;
  Names calling_;
  std::deque<Vertex> vertices_;
  std::deque<Scope> scopes_;
  Members top_level_;
};

/// The node in a tensor's name.
std::string_view node_part(std::string_view tensor);

/// The operators that become structure, and need no converter.
Names structural_operators();

}  // namespace ferrule::import::tensorflow
