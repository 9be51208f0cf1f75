// What every import of a published model shares in writing its job: names, strings, and the file.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "job/job.h"

namespace lionet {

// As a string of a job file, in which no part of the text has a meaning.
std::string Quoted(std::string_view text);
// One string, or a list of them.
std::string QuotedList(std::vector<std::string> texts);

// The job names its files so, to run from any working directory. A pattern stays one.
std::filesystem::path Absolute(const std::filesystem::path& path);

// Throws unless the job may be written to `output`, which is none of the files that are `read`.
void CheckJobFile(const std::string& output, bool overwrite, const std::vector<std::string>& read);

// After its file. It names the workspace, which must be none of the folders that the job reads.
std::string JobName(const std::string& output, const std::vector<std::string>& read);

// The job that `text` will be once it is written to `output`.
Job UnwrittenJob(const std::string& output, const std::string& text);

}  // namespace lionet
