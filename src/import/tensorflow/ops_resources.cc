// Tables, and writes to variables. The first input is what the variable holds, and so is the result.

#include "import/tensorflow/indices.h"
#include "ops/arrange.h"
#include "ops/core/indexing.h"

namespace ferrule::import::tensorflow {
namespace {

Item assigned(Node& n) {
  n.ignore({"dtype", "use_locking", "validate_shape"});
  return n.item(1);
}

auto assigning(const char* op) {
  return [op](Node& n) { return call(op, {n.input(0), assigned(n).tensor()}); };
}

auto scattering_rows(const char* combine, bool negates = false) {
  return [=](Node& n) {
    n.ignore({"dtype"});
    Value x = require_axes(n.input(0), 1);
    Value rows = broadcast(n.input(2), concat(n.input(1).shape(), sublist(x.shape(), 1, x.rank())));
    return scatter_rows(combine, x, n.input(1), negates ? -rows : rows);
  };
}

/// As the operator that gives a changed copy.
auto in_place(std::string_view op) {
  return [op](Node& n) {
    n.ignore({"use_locking"});
    return find_converter(op)->convert(n);
  };
}

Item new_table(Node& n) {
  n.ignore({"container", "shared_name", "use_node_name_sharing", "key_dtype", "value_dtype", "value_shape"});
  return n.weight();
}

const Table& table_of(Node& n) {
  if (const auto* table = n.item(0).as<Table>()) return *table;
  throw n.error("its first input is {}, and not a table", bracketed(n.input(0).shape()));
}

Item filled_table(Node& n) { return Table{n.input(1), n.input(2)}; }

Value find_in_table(Node& n) {
  const auto& [keys, values] = table_of(n);
  return look_up(reshape(keys, {keys.count()}), values, n.input(1), n.input(2));
}

}  // namespace

Converters resource_converters() {
  return {
      {"Assign", assigned},
      {"AssignAdd", assigning("add")},
      {"AssignAddVariableOp", assigning("add")},
      {"AssignSub", assigning("sub")},
      {"AssignSubVariableOp", assigning("sub")},
      {"AssignVariableOp", assigned},
      {"HashTableV2", new_table},
      {"InitializeTableV2", filled_table},
      {"LookupTableFindV2", find_in_table},
      {"LookupTableImportV2", filled_table},
      {"LookupTableSizeV2", [](Node& n) { return n.scalar(table_of(n).keys.count()); }},
      {"MutableHashTableOfTensorsV2", new_table},
      {"MutableHashTableV2", new_table},
      {"ResourceScatterAdd", scattering_rows("add")},
      {"ResourceScatterMax", scattering_rows("max")},
      {"ResourceScatterMin", scattering_rows("min")},
      {"ResourceScatterMul", scattering_rows("mul")},
      {"ResourceScatterNdAdd", in_place("TensorScatterAdd")},
      {"ResourceScatterNdSub", in_place("TensorScatterSub")},
      {"ResourceScatterNdUpdate", in_place("TensorScatterUpdate")},
      {"ResourceScatterSub", scattering_rows("add", /*negates=*/true)},
      {"ResourceScatterUpdate", scattering_rows("")},
      {"ResourceStridedSliceAssign", in_place("TensorStridedSliceUpdate")},
  };
}

}  // namespace ferrule::import::tensorflow
