#include "worker/export/export.h"

#include <filesystem>

#include "core/error.h"
#include "core/file.h"
#include "worker/export/description.h"
#include "worker/export/translate.h"

namespace lockstep {
namespace {

constexpr const char* kDescriptionFile = "inputs.json";
constexpr const char* kClientFile = "client.py";

}  // namespace

std::vector<std::string> export_model(const Job& job, const Program& program,
                                      const std::string& parameters, const std::string& format,
                                      const std::string& folder) {
  const SavedModel saved(program, parameters);
  const ServedModel model = translate(program, saved);
  const std::string description = describe_inputs(job, program, model, format);

  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) throw InputError("cannot make the folder {}: {}", folder, error.message());
  // The description marks a whole export, so an older one's goes first, and the new one comes last.
  std::filesystem::remove(folder + "/" + kDescriptionFile, error);
  std::vector<std::string> names =
      format == "onnx" ? write_onnx(model, folder) : write_paddle(model, folder);
  replace_file(folder + "/" + kClientFile, kExampleClient);
  replace_file(folder + "/" + kDescriptionFile, description);
  names.insert(names.end(), {kDescriptionFile, kClientFile});
  return names;
}

}  // namespace lockstep
