#include "import/tensorflow/formats.h"

#include "import/protobuf.h"
#include "import/tensorflow/checkpoint.h"

namespace ferrule::import::tensorflow {
namespace {

namespace fs = std::filesystem;

bool is_there(const fs::path& path) {
  std::error_code unreadable;
  return fs::exists(path, unreadable);
}

Error only_weights(const fs::path& path) {
  std::string name = path.empty() ? "the model" : quote(path.native());
  return Error(ErrorKind::Format, "{} is a TensorFlow checkpoint, which holds weights but no graph", name)
      .hint("compile the .meta file or SavedModel folder that it belongs to, if there is one")
      .hint("otherwise restore it into its model, and compile that model or what tf.saved_model.save writes");
}

Error in_text_format(const fs::path& path) {
  std::string name = path.empty() ? "the model" : quote(path.native());
  return Error(ErrorKind::Format, "{} is a TensorFlow graph in the protobuf text format (.pbtxt)", name)
      .hint("write it as binary: google.protobuf.text_format.Parse(text, message).SerializeToString()");
}

/// The first field name of a text, past any comments.
std::string_view first_word(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  size_t at = text.find_first_not_of(" \t\r\n");
  while (at < text.size() && text[at] == '#') at = text.find_first_not_of(" \t\r\n", text.find('\n', at));
  return at < text.size() ? text.substr(at, text.substr(at, 64).find_first_of(" :{")) : "";
}

/// A GraphDef starts with a node, whose first two fields are names. A MetaGraphDef starts with a message too.
bool starts_with_node(std::string_view content) try {
  std::string_view op = find_bytes(find_bytes(content, 1).value_or(""), 2).value_or("");
  return !op.empty() && op[0] != '\n';
} catch (const protozero::exception&) {
  return true;  // Reading it will say how it is damaged.
}

}  // namespace

std::optional<Format> format_of(const Source& source) {
  std::string_view content = source.content.view, word = first_word(content);
  if (contains(std::array{"node", "library", "versions", "meta_info_def", "saved_model_schema_version"},
               word))
    throw in_text_format(source.path);
  if (word == "model_checkpoint_path" || is_checkpoint_index(content) ||
      source.path.extension().native().starts_with(".data-"))
    throw only_weights(source.path);
  // An ONNX file starts with a number too, but its versions begin at 3.
  if (content.starts_with("\x08\x01\x12")) return Format::SavedModel;
  if (!content.starts_with('\n')) return std::nullopt;
  return starts_with_node(content) ? Format::GraphDef : Format::MetaGraph;
}

fs::path graph_file(const fs::path& path) {
  std::error_code unreadable;
  if (fs::is_directory(path, unreadable)) {
    if (is_there(path / "saved_model.pb")) return path / "saved_model.pb";
    if (is_there(path / "saved_model.pbtxt")) throw in_text_format(path / "saved_model.pbtxt");
    if (is_there(path / "checkpoint") || is_there(path / "variables.index")) throw only_weights(path);
    throw Error(ErrorKind::File, "{} is a directory, and not a SavedModel: it has no saved_model.pb",
                quote(path.native()));
  }
  if (is_there(path) || !is_there(path.native() + ".index")) return path;
  if (is_there(path.native() + ".meta")) return path.native() + ".meta";
  throw only_weights(path);
}

fs::path checkpoint_prefix(const Source& source, Format format) {
  if (source.path.empty() || format == Format::GraphDef) return {};
  return source.path.parent_path() /
         (format == Format::SavedModel ? "variables/variables" : source.path.stem());
}

}  // namespace ferrule::import::tensorflow
