// The checks of a file that a command is to write, before any work is done for it.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "job/job.h"
#include "lionet/run.h"

namespace lionet {

// Throws unless `path` can be a plain file, other than those that are being `read`.
// Files are compared by identity, so no link or other spelling hides one.
void CheckOutputFile(const std::filesystem::path& path, const std::vector<std::string>& read = {});

// The same, which also spares the files that `options` names, any checkpoint of Lionet's, and all
// that is the job's own: its file, what Lionet keeps in the workspace, `checkpoint_path`, each file
// that a layer of any phase names, and each file inside a folder that one names.
void CheckOutputFile(const std::filesystem::path& path, const Job& job, const RunOptions& options,
                     std::vector<std::string> read = {});

// Throws unless `path` can be a folder outside those that are being `read`, and the job's data.
void CheckOutputFolder(const std::filesystem::path& path, const Job& job,
                       std::vector<std::string> read);

}  // namespace lionet
