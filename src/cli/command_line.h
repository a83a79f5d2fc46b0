#pragma once

#include "ferrule/value.h"
#include "import/source.h"

namespace ferrule::cli {

/// What only Python can do for the command. Without it, most are empty. See python/ferrule/_command.
struct Host {
  /// The program in a `.pt2` file, with the options' shapes and outputs. Nothing for another kind of archive.
  std::function<std::optional<ir::Module>(const std::string& path, const import::ImportOptions&)>
      import_archive;
  /// The file that a name on Hugging Face stands for. Anything else stays as it is.
  std::function<std::string(const std::string& name)> fetch_model;
  /// `run_framework` in _frameworks.py.
  runtime::Value run_framework;
  /// `run_on_cluster` in _cluster.py.
  runtime::Value run_on_cluster;
  /// What to tell the user of an error, which may have been raised in Python.
  std::function<std::string(const std::exception&)> explain = [](const std::exception& error) {
    return error.what();
  };
};

/// Takes the words after the command's name, and returns the exit status.
int run_command_line(std::vector<std::string> words, const Host& host = {});

}  // namespace ferrule::cli
