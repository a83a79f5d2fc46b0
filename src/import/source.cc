#include "import/source.h"

#include <array>

#include "import/inputs.h"
#include "import/onnx/import.h"
#include "import/tensorflow/formats.h"
#include "import/tensorflow/import.h"
#include "import/tflite/import.h"
#include "ir/json.h"
#include "ir/text.h"
#include "runtime/format/artifact.h"
#include "support/placeholder.h"

namespace ferrule::import {
namespace {

using namespace std::string_view_literals;

/// Protobuf itself stops at half of this.
constexpr size_t largest_protobuf = size_t{4} << 30;

struct ForeignFormat {
  size_t offset;
  std::string_view signature, description, advice;
};

constexpr std::string_view export_advice = "export the model to ONNX",
                           keras_advice =
                               "open it with keras.models.load_model, and compile that model or the "
                               "SavedModel folder that its export() writes";
constexpr std::array<ForeignFormat, 9> foreign_formats = {{
    {30, "metadata.json", "a .keras archive", keras_advice},
    {0, "PK\x03\x04", "a zip archive, such as a PyTorch file",
     "a .pt2 file needs Ferrule's Python package; unpack any other, or export the model to ONNX"},
    {0, "\x1F\x8B", "a gzip archive", "unpack it first"},
    {0, "\x89HDF", "an HDF5 file, such as a Keras .h5 model", keras_advice},
    {0, "\x80\x02", "a Python pickle, such as a PyTorch checkpoint", export_advice},
    {0, "\x93NUMPY", "a numpy array", "arrays are inputs, not models"},
    {0, "GGUF", "a GGUF model", export_advice},
    {4, "ORTM", "a model in ONNX Runtime's own format", "use the ONNX file that it was made from"},
    {5, "\0\0\0{\""sv, "a safetensors file, which holds weights but no graph", export_advice},
}};

/// By its byte order mark, or else by a start that is ASCII and zeros in turn.
bool is_wide_text(std::string_view content) {
  auto alternates = [&](size_t zero) {
    return content.size() >= 8 &&
           std::ranges::all_of(iota(0, 8), [&](size_t i) { return (content[i] == 0) == (i % 2 == zero); });
  };
  return content.starts_with("\xFF\xFE") || content.starts_with("\xFE\xFF") || alternates(0) || alternates(1);
}

void refuse_foreign(const Source& source) {
  std::string_view content = source.content.view;
  if (content.empty()) throw Error(ErrorKind::Format, "{} is empty", source.name());
  if (runtime::is_artifact(content))
    throw Error(ErrorKind::Format, "{} is already compiled", source.name()).hint("load it instead");
  if (is_wide_text(content))
    throw Error(ErrorKind::Format, "{} is text in UTF-16 or UTF-32", source.name()).hint("save it as UTF-8");
  refuse_placeholder(content, source.name());
  for (const ForeignFormat& format : foreign_formats) {
    if (!content.substr(std::min(format.offset, content.size())).starts_with(format.signature)) continue;
    throw Error(ErrorKind::Format, "{} is {}, not a model that Ferrule reads", source.name(),
                format.description)
        .hint(format.advice);
  }
}

/// For a source that is in neither of the IR's forms. Every protobuf has control characters near its start.
void refuse_text(const Source& source) {
  std::string_view start = source.content.view.substr(0, 4096);
  auto is_control = [](unsigned char c) { return c < ' ' && c != '\t' && c != '\n' && c != '\r'; };
  if (start.size() < 12 || std::ranges::any_of(start, is_control)) return;
  throw Error(ErrorKind::Format, "{} is text that starts with {}, and not an ONNX model or a module",
              source.name(), quote(start.substr(0, 20)))
      .hint("a module starts with `ferrule 1`, or is a JSON object with the key \"ferrule\"");
}

/// For a source that is larger than any protobuf.
void refuse_oversized(const Source& source) {
  std::string_view content = source.content.view;
  refuse_foreign(source);
  if (ir::is_text_form(content) || ir::is_json_form(content) || tflite::is_tflite(content)) return;
  throw Error(ErrorKind::Format, "{} has {}, and the limit for an ONNX or TensorFlow graph is {}",
              source.name(), format_bytes(static_cast<double>(content.size())),
              format_bytes(largest_protobuf))
      .hint("weights beyond that belong in ONNX's external data, or in a SavedModel's variables");
}

Imported with_shapes(const Imported& program, const ShapeSpecs& shapes) {
  ir::Exprs params = program.module.function(program.entry).params;
  std::vector<InputSpec> inputs;
  std::vector<ir::Expr*> places;
  for (ir::Expr& param : params) {
    const auto& [name, type] = expect<ir::Var>(param, "a parameter");
    const auto* tensor = type.as<ir::TensorType>();
    bool has_dims = tensor != nullptr && tensor->dims;
    if (!has_dims && !shapes.contains(name)) continue;
    places.push_back(&param);
    inputs.push_back({name, tensor != nullptr ? tensor->dtype : DType::Unknown});
    if (!has_dims) continue;
    inputs.back().shape = map(*tensor->dims, [](const ir::Dim& dim) {
      return is_const(dim) ? DimSpec(dim->value) : DimSpec(dim == ir::any_size() ? "" : dim->name);
    });
  }
  ir::Exprs declared = declare_inputs(inputs, shapes);
  for (size_t i = 0; i < places.size(); ++i) *places[i] = declared[i];
  return with_params(program, params);
}

/// Nothing if the source is not in one of the IR's own forms.
std::optional<ir::Module> read_module(const Source& source) {
  if (source.module) return source.module;
  refuse_foreign(source);
  std::string file = source.path.empty() ? "" : source.name();
  if (ir::is_text_form(source.content.view)) return ir::parse_text(source.content.view, file);
  if (!ir::is_json_form(source.content.view)) return std::nullopt;
  try {
    ir::Document document = ir::from_json(source.content.view);
    const ir::Ref* node = std::get_if<ir::Ref>(&document.content);
    if (node != nullptr && node->as<ir::Module>() != nullptr) return node->get<ir::Module>();
    throw Error(ErrorKind::Format, "the JSON does not hold a module");
  } catch (Error& error) {
    throw error.at({file, ""});
  }
}

}  // namespace

Source Source::from_file(const std::filesystem::path& path) {
  std::filesystem::path name = tensorflow::graph_file(path);
  InputFile file(name);
  if (file.size() > largest_protobuf) refuse_oversized({file.map().value(), name});  // Before reading it all.
  return {file.read(), name};
}

Imported import_model(const Source& source, const ImportOptions& options, const ir::Evaluator& evaluate) {
  if (tflite::is_tflite(source.content.view)) return tflite::import_tflite(source, options, evaluate);
  if (source.content.view.size() > largest_protobuf) refuse_oversized(source);
  std::optional<ir::Module> module = read_module(source);
  bool is_tensorflow = !module && tensorflow::format_of(source);
  if (!module) refuse_text(source);
  if (is_tensorflow) return tensorflow::import_tensorflow(source, options, evaluate);
  if (!options.signature.empty())
    throw Error(ErrorKind::Value, "a signature can be chosen only for a TensorFlow model, and {} is none",
                source.name());
  if (!module) return onnx::import_onnx(source, options, evaluate);
  if (!options.inputs.empty())
    throw Error(ErrorKind::Value,
                "inputs can be chosen only for a TensorFlow or ONNX model, and {} is neither", source.name());
  if (!options.outputs.empty()) {
    throw Error(ErrorKind::Unsupported, "outputs cannot be chosen for a program in Ferrule's own language")
        .hint("change what its function returns");
  }
  Imported program{std::move(*module), options.entry};
  return options.shapes.empty() ? program : with_shapes(program, options.shapes);
}

}  // namespace ferrule::import
