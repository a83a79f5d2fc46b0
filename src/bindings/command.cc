#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "bindings/fields.h"
#include "bindings/values.h"
#include "cli/command_line.h"
#include "target/target.h"

namespace ferrule::bindings {
namespace {

/// Ferrule's own errors need no traceback.
std::string explain(const std::exception& error) {
  nb::gil_scoped_acquire held;
  const auto* raised = dynamic_cast<const nb::python_error*>(&error);
  bool is_ours = raised != nullptr && raised->matches(nb::module_::import_("ferrule._errors").attr("Error"));
  return is_ours ? from_str(nb::str(raised->value())) : error.what();
}

/// The words are bytes, as a path need not be UTF-8.
int run_command(const std::vector<nb::bytes>& words, nb::handle import_archive, nb::handle fetch_model,
                nb::handle run_framework, nb::handle run_on_cluster) {
  auto import = [&](const std::string& path,
                    const import::ImportOptions& options) -> std::optional<ir::Module> {
    nb::gil_scoped_acquire held;
    nb::object module = import_archive(nb::bytes(path.data(), path.size()), options.shapes, options.outputs);
    if (module.is_none()) return std::nullopt;
    return expect<ir::Module>(to_node(module), "the archive's program");
  };
  auto fetch = [&](const std::string& name) {
    nb::gil_scoped_acquire held;
    auto [path, problem] =
        nb::cast<std::pair<nb::bytes, std::string>>(fetch_model(nb::bytes(name.data(), name.size())));
    if (!problem.empty()) throw Error(ErrorKind::File, "{}", problem);
    return std::string(path.c_str(), path.size());
  };
  Lender lender;
  cli::Host host{import, fetch, lender.lend(run_framework), lender.lend(run_on_cluster), explain};
  auto line = map(words, [](const nb::bytes& word) { return std::string(word.c_str(), word.size()); });
  nb::gil_scoped_release released;
  return cli::run_command_line(std::move(line), host);
}

}  // namespace

void define_command(nb::module_& m) {
  m.def("run_command", run_command);
  m.def("describe_target", [](const std::string& name) { return to_string(Target::named(name)); });
}

}  // namespace ferrule::bindings
