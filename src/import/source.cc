#include "import/source.h"

#include <array>

#include "import/inputs.h"
#include "import/onnx/import.h"
#include "ir/text.h"
#include "runtime/artifact.h"

namespace ferrule::import {
namespace {

using namespace std::string_view_literals;

struct ForeignFormat {
  size_t offset;
  std::string_view signature, description, advice;
};

constexpr std::string_view export_advice = "export the model to ONNX",
                           download_advice = "the download fetched a page, not the model";
constexpr std::array<ForeignFormat, 13> foreign_formats = {{
    {0, "version https://git-lfs", "a Git LFS pointer", "fetch the real file with `git lfs pull`"},
    {0, "<!DOCTYPE", "an HTML page", download_advice},
    {0, "<!doctype", "an HTML page", download_advice},
    {0, "<html", "an HTML page", download_advice},
    {0, "PK\x03\x04", "a zip archive, such as a PyTorch or Keras file",
     "unpack it, or export the model to ONNX"},
    {0, "\x1F\x8B", "a gzip archive", "unpack it first"},
    {0, "\x89HDF", "an HDF5 file, such as a Keras model", export_advice},
    {0, "\x80\x02", "a Python pickle, such as a PyTorch checkpoint", export_advice},
    {0, "\x93NUMPY", "a numpy array", "arrays are inputs, not models"},
    {0, "GGUF", "a GGUF model", export_advice},
    {4, "TFL3", "a TensorFlow Lite model", export_advice},
    {4, "ORTM", "a model in ONNX Runtime's own format", "use the ONNX file that it was made from"},
    {5, "\0\0\0{\""sv, "a safetensors file, which holds weights but no graph", export_advice},
}};

void refuse_foreign(const Source& source) {
  std::string_view content = source.content.view;
  if (content.empty()) throw Error(ErrorKind::Format, "{} is empty", source.name());
  if (runtime::is_artifact(content))
    throw Error(ErrorKind::Format, "{} is already compiled", source.name()).hint("load it instead");
  for (const ForeignFormat& format : foreign_formats) {
    if (!content.substr(std::min(format.offset, content.size())).starts_with(format.signature)) continue;
    throw Error(ErrorKind::Format, "{} is {}, not a model that Ferrule reads", source.name(),
                format.description)
        .hint(format.advice);
  }
}

/// A new `main` with the given shapes, which calls the old one.
ir::Module with_shapes(ir::Module module, const ShapeSpecs& shapes) {
  const ir::Function old = module.main();
  std::vector<InputSpec> inputs = map(old.params, [](const ir::Expr& param) {
    ir::TensorInfo info = info_of(param);
    return InputSpec{param.get<ir::Var>().name, info.dtype, map(info.shape, [](const ir::Dim& dim) {
                       return is_const(dim) ? DimSpec(dim->value) : DimSpec(dim->name);
                     })};
  });
  std::string inner = "main";
  while (module.functions.contains(inner)) inner += "_";
  ir::Exprs params = declare_inputs(inputs, shapes);
  ir::Function main{params, ir::Expr::make(ir::Call{ir::Expr::make(ir::Global{inner}), params}),
                    old.result_names};
  module.functions[inner] = std::exchange(module.functions["main"], ir::Expr::make(std::move(main)));
  return module;
}

}  // namespace

ir::Module import_model(const Source& source, const ImportOptions& options) {
  refuse_foreign(source);
  if (!ir::is_text_form(source.content.view)) return onnx::import_onnx(source, options);
  if (!options.outputs.empty())
    throw Error(ErrorKind::Unsupported, "outputs cannot be chosen for the text form")
        .hint("edit its return line");
  ir::Module module = ir::parse_text(source.content.view, source.path.empty() ? "" : source.name());
  return options.shapes.empty() ? module : with_shapes(std::move(module), options.shapes);
}

}  // namespace ferrule::import
