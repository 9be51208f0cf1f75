// A fixture that reads files as a job's one input layer does, after schema inference.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "data/dataset.h"
#include "data/schema_inference.h"
#include "support/errors.h"
#include "support/files.h"

namespace lionet {

class InputTest : public testing::Test {
 protected:
  // Each record as its label, if it has one, then its values, then its targets.
  using Rows = std::vector<std::vector<float>>;

  // `more` is further layers. It leaves schema inference's notes in `notes_`.
  Job Infer(const std::string& store, const std::string& more = "") {
    const Job job(ReadJobFile(folder_.Write(
        "job.conf", std::string("neuralnet { layer { name: 'in' type: kInput ") +
                        (more.find("include") == std::string::npos ? "" : "include: kTrain") +
                        " store_conf { batchsize: 1 " + store + " } }" + more + "}")));
    notes_.clear();
    return WithSchemas(job, {.phases = {kTrain, kTest},
                             .print = [this](const std::string& note) { notes_ += note + "\n"; }});
  }

  static const StoreProto& Store(const Job& job, Phase phase = kTrain) {
    return job.Layers(phase).front()->store_conf();
  }

  static Rows Read(const Job& job, Phase phase = kTrain) {
    const auto dataset = OpenDataset(job, *job.Layers(phase).front(), 0, phase);
    const auto size = static_cast<size_t>(ElementCount(RecordShape(Store(job, phase))));
    Rows rows;
    for (int64_t i = 0; i < dataset->size(); ++i) {
      std::vector<float>& row = rows.emplace_back(size + Store(job, phase).target_column_size());
      dataset->Read(i, std::span(row).first(size));
      if (row.size() > size) dataset->ReadTargets(i, std::span(row).subspan(size));
      if (dataset->has_labels()) row.insert(row.begin(), static_cast<float>(dataset->Label(i)));
    }
    return rows;
  }

  static std::vector<std::string> Classes(const Job& job, Phase phase = kTrain) {
    const auto& names = Store(job, phase).facts().class_name();
    return {names.begin(), names.end()};
  }

  // A layer of kTest, for `more`.
  static std::string TestInput(const std::string& store) {
    return "layer { name: 'in' type: kInput include: kTest store_conf { batchsize: 1 " + store +
           "} }";
  }

  TempDir folder_;
  std::string notes_;
};

}  // namespace lionet
