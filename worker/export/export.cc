#include "worker/export/export.h"

#include <filesystem>

#include "core/error.h"
#include "core/file.h"
#include "core/log.h"
#include "worker/export/description.h"
#include "worker/export/translate.h"
#include "worker/stored_format.h"

namespace lockstep {
namespace {

constexpr const char* kDescriptionFile = "inputs.json";
constexpr const char* kClientFile = "client.py";

}  // namespace

std::vector<std::string> export_model(const Job& job, const Program& program,
                                      const std::string& parameters, const std::string& format,
                                      const std::string& folder) {
  const auto earlier = read_json_members(folder + "/" + kDescriptionFile, kExportFormat);
  if (earlier && !earlier->contains(kExportFormat.key)) {
    throw InputError(
        "{}/{} is not from an export, and this one would replace it; choose another --to", folder,
        kDescriptionFile);
  }
  const SavedModel saved(program, parameters);
  const ServedModel model = translate(program, saved, format == "paddle");
  const std::string description = describe_inputs(job, program, model, format);

  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) throw InputError("cannot make the folder {}: {}", folder, error.message());
  // The description marks a whole export, so an older one's goes first, and the new one comes last.
  std::filesystem::remove(folder + "/" + kDescriptionFile, error);
  std::vector<std::string> names =
      format == "onnx" ? write_onnx(model, folder) : write_paddle(model, folder);
  const std::string client = folder + "/" + kClientFile;
  if (read_small_file(client).value_or(kExampleClient) == kExampleClient) {
    replace_file(client, kExampleClient);
    names.emplace_back(kClientFile);
  } else {
    log_warning("{} is not this version's example, so it was kept; delete it to get that", client);
  }
  replace_file(folder + "/" + kDescriptionFile, description);
  names.emplace_back(kDescriptionFile);
  return names;
}

}  // namespace lockstep
