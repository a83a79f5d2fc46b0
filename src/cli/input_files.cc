#include "cli/input_files.h"

#include "cli/npy.h"
#include "import/onnx/import.h"

namespace ferrule::cli {
namespace {

namespace fs = std::filesystem;
using runtime::Port;
using runtime::Tensor;

/// By its content, since it may be a pipe or have any name.
NamedArrays arrays_in(const fs::path& path) {
  Bytes content = read_file(path);
  if (content.view.starts_with("PK")) return read_npz(path);
  if (path.extension() == ".pb" && !content.view.starts_with("\x93NUMPY"))
    return {import::onnx::read_tensor({content, path})};
  return {{"", from_npy(content.view, quote(path.native()))}};
}

const Port* find_port(const std::vector<Port>& ports, const std::string& name) {
  for (const Port& port : ports) {
    if (port.name == name || port.name == name + ":0") return &port;
  }
  // As numpy names the arrays that it is given by position.
  for (size_t i = 0; i < ports.size(); ++i) {
    if (name == fmt::format("arr_{}", i)) return &ports[i];
  }
  return nullptr;
}

std::vector<fs::path> sample_files(const fs::path& path) {
  std::error_code unreadable;
  if (!fs::is_directory(path, unreadable)) return {path};
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
    std::string extension = entry.path().extension();
    std::ranges::transform(extension, extension.begin(), [](unsigned char c) { return std::tolower(c); });
    if ((extension == ".npy" || extension == ".npz") && !entry.path().filename().native().starts_with('.'))
      files.push_back(entry);
  }
  if (files.empty())
    throw Error(ErrorKind::Value, "{} has no calibration samples: no .npy or .npz files",
                quote(path.native()));
  std::ranges::sort(files);
  return files;
}

}  // namespace

std::string input_names(const std::vector<Port>& ports) {
  return join(ports, ", ", [](const Port& port) { return quote(port.name); });
}

void read_input_file(const fs::path& path, const std::vector<Port>& ports, const Port* port,
                     std::vector<Tensor>& arrays) {
  NamedArrays found = arrays_in(path);
  if (port == nullptr && ports.size() == 1 && found.size() == 1) port = ports.data();
  if (port != nullptr && found.size() > 1)
    std::erase_if(found, [&](const auto& entry) { return entry.first != port->name; });
  if (port != nullptr && found.empty())
    throw Error(ErrorKind::Value, "{} has no array named {}", quote(path.native()), quote(port->name));
  for (const auto& [name, array] : found) {
    const Port* own = port != nullptr ? port : find_port(ports, name);
    if (own == nullptr) {
      throw Error(
          ErrorKind::Value, "{} names none of the model's inputs, which are {}",
          name.empty() ? quote(path.native()) : fmt::format("{} in {}", quote(name), quote(path.native())),
          input_names(ports))
          .hint("a .npz file can hold an array for each name");
    }
    Tensor& place = arrays[own - ports.data()];
    if (place.dtype != DType::Unknown)
      throw Error(ErrorKind::Value, "input {} is given twice", quote(own->name));
    place = array;
  }
}

void require_all_inputs(const std::vector<Port>& ports, const std::vector<Tensor>& arrays) {
  for (size_t i = 0; i < ports.size(); ++i) {
    if (arrays[i].dtype == DType::Unknown && !ports[i].is_optional())
      throw Error(ErrorKind::Value, "missing input {}", quote(ports[i].name));
  }
}

driver::int8::Calibration calibration_from(const fs::path& path) {
  return [files = sample_files(path)](const driver::int8::SharedExecutor& model) {
    const std::vector<Port>& ports = model->signature().inputs;
    for (const fs::path& file : files) {
      std::vector<Tensor> arrays(ports.size());
      read_input_file(file, ports, nullptr, arrays);
      try {
        require_all_inputs(ports, arrays);
        run_on(*model, arrays);
      } catch (const Error& error) {
        throw error.within("calibration sample " + quote(file.native()));
      }
    }
  };
}

}  // namespace ferrule::cli
