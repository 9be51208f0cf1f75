// The records of a kCharRNN: windows of T + 1 tokens, which are a text's bytes or a file's ids.
// Where record r starts depends on its use:
//   evaluation         at r T, so that one pass predicts each token once
//   training           as in SINGA, the text is cut into a lane for each row of the batch, and a
//                      row's window moves T tokens down its lane each step
//   shuffled training  at r, so that windows start anywhere
#pragma once

#include <memory>

#include "lionet/layer.pb.h"
#include "lionet/reader.h"

namespace lionet {

class WindowedText : public Dataset {
 public:
  int64_t size() const final { return size_; }
  bool has_labels() const final { return false; }
  int32_t Label(int64_t /*index*/) const final { return 0; }

 protected:
  // Throws if the phase's part of `length` tokens is too short. `unit` is "bytes" or "tokens".
  void Lay(const ReaderRequest& request, int64_t length, const char* unit);

  int64_t Start(int64_t index) const {
    return first_ + index % lanes_ * lane_length_ + index / lanes_ * stride_;
  }

 private:
  int64_t first_ = 0;
  int64_t stride_ = 0;
  int64_t lanes_ = 1;
  int64_t lane_length_ = 0;
  int64_t size_ = 0;
};

// Whether the layer's file holds token ids, and not a text.
bool HoldsTokens(const CharRNNProto& conf);

// Bytes are numbered by `request.vocabulary`.
std::unique_ptr<Dataset> OpenTextWindows(const ReaderRequest& request);
// If `limit` is above 0, every id must be below it.
std::unique_ptr<Dataset> OpenTokenWindows(const ReaderRequest& request, int64_t limit);

}  // namespace lionet
