// A job built up from texts laid over each other, with the place that each value came from.
#pragma once

#include <google/protobuf/text_format.h>

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "job/parse/blocks.h"
#include "job/parse/text_format.h"
#include "lionet/job.pb.h"

namespace lionet {

class Document {
 public:
  // Starts as the job file, with its blocks written out and every name and source filled in.
  Document(const std::string& path, const std::string& text, const Bindings& constants);
  Document(const Document&) = delete;  // The places are keyed by address.
  Document& operator=(const Document&) = delete;

  // Merges `text` over the job. A layer merges into those that its name and phases select, or is
  // added if it selects none and has a type; a * in its name stands for any text. Any other
  // repeated field is replaced.
  void Patch(const std::string& option, const std::string& text);

  // Rewrites SINGA's spellings. It comes after the user's patches, which may use them too.
  void Upgrade();

  // As Patch, for one that Lionet wrote, which may be of any length.
  void AddFinding(const std::string& text);

  // Sets the batch size of the training phase's inputs.
  void SetBatch(const std::string& option, int batch);

  // Fills in what depends on the patches. It comes after the last.
  void Finish();

  const JobProto& proto() const { return job_; }

  // As Job::Where.
  std::string Where(const google::protobuf::Message& message, const std::string& field,
                    int index) const;

 private:
  using ProtoMessage = google::protobuf::Message;
  using Field = google::protobuf::FieldDescriptor;
  using Lines = google::protobuf::TextFormat::ParseInfoTree;

  struct Place {
    size_t text;  // An index into `texts_`.
    int line;
  };

  void Read(const TextName& name, const std::string& text);
  std::string At(size_t text, int line) const;
  void ConnectLayers();
  void CopyPlaces(const ProtoMessage& from, const ProtoMessage& to);
  void Merge(const ProtoMessage& from, const Lines& lines, ProtoMessage& to);
  void MergeField(const ProtoMessage& from, const Lines& lines, const Field& field,
                  ProtoMessage& to);
  void PatchLayers(const NetProto& from, const Lines& lines, const Field& field);
  void Record(const ProtoMessage& message, const Field* field, int index, int line);

  Expansion file_;
  JobProto job_;
  NetProto headings_;  // Out of the job, but alive, so that no other message gets their places.
  std::vector<TextName> texts_;  // The last is being merged.
  // With a null field, the place of the message itself.
  std::map<std::tuple<const ProtoMessage*, const Field*, int>, Place> places_;
};

}  // namespace lionet
