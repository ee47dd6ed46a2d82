#include "job/folder_columns.h"

#include <filesystem>
#include <vector>

#include "job/paths.h"

namespace lockstep {
namespace {

std::vector<std::string> column_folders(const std::string& file) {
  std::vector<std::string> folders;
  if (file.find('=') == std::string::npos) return folders;
  for (const std::string name : std::filesystem::path(file).lexically_normal().parent_path()) {
    if (name.find('=') != std::string::npos && name.front() != '=') folders.push_back(name);
  }
  return folders;
}

}  // namespace

FolderColumns folder_columns_of(const std::string& file) {
  FolderColumns columns;
  for (const std::string& folder : column_folders(file)) {
    const std::string_view name = std::string_view(folder).substr(0, folder.find('='));
    const std::string value = percent_decoded(std::string_view(folder).substr(name.size() + 1));
    columns[percent_decoded(name)] = value == "__HIVE_DEFAULT_PARTITION__" ? "" : value;
  }
  return columns;
}

std::string column_folders_of(const std::string& file) {
  std::string path;
  for (const std::string& folder : column_folders(file)) path += folder + '/';
  return path;
}

}  // namespace lockstep
