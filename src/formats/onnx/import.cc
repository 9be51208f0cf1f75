#include "formats/onnx/import.h"

#include "base/text.h"
#include "formats/imported_job.h"
#include "formats/onnx/draft.h"
#include "store/file.h"

namespace lionet {

void ImportOnnx(const OnnxImportOptions& options) {
  onnx::Draft draft(options);
  std::vector<std::string> read = options.data.Files();
  read.push_back(options.model);
  CheckJobFile(options.output, options.overwrite, read);
  const std::string body = options.data.data.empty() ? PredictingJob(draft) : TrainingJob(draft);
  const std::string text = fmt::format("name: {}\n{}", Quoted(JobName(options.output, read)), body);
  ReplaceFile(options.output, {text});
  draft.Report();
}

}  // namespace lionet
