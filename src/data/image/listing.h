// Which files of a folder are its images, and whether too many pictures are missing from them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "lionet/input.pb.h"
#include "lionet/reader.h"

namespace lionet {

struct ImageFile {
  std::string name;  // Within the folder, with / between its parts.
  uint64_t bytes = 0;

  // The first part of its name, if it is in a folder.
  std::string Class() const;
};

// Files are sorted by the bytes of their names, so every host and locale has one order.
class ImageListing {
 public:
  // Of a folder or, in predicting, of one file.
  explicit ImageListing(const ReaderRequest& request);
  // Of a folder that has no classes.
  explicit ImageListing(std::filesystem::path root);

  const std::filesystem::path& root() const { return root_; }
  const std::vector<ImageFile>& images() const { return images_; }
  bool has_classes() const { return has_classes_; }

  // Throws if there is no image, or if what is passed over amounts to a class or a real share of
  // one. `classes` are those known already, if any. Returns notes on lesser losses.
  std::vector<std::string> CheckLosses(const std::vector<std::string>& classes) const;

  // Drops the images that `facts` lists as skipped. Throws if a class has no others.
  void LeaveOut(const DataFactsProto& facts);

 private:
  void List(bool takes_file);
  void Walk(const std::filesystem::path& folder, const std::string& prefix,
            std::set<std::filesystem::path>& above);

  // What lies in one of the root's folders, at any depth, or in the root itself.
  struct Contents {
    int64_t images = 0;
    int64_t side_files = 0;
    std::vector<std::string> lost;     // Pictures that are not read.
    std::vector<std::string> unknown;  // All other files.
  };
  std::map<std::string, Contents> ContentsByClass() const;

  std::filesystem::path root_;
  std::vector<ImageFile> images_;
  std::vector<ImageFile> loose_;   // Images beside the folders of the classes.
  std::vector<ImageFile> others_;  // Files that are not named as images.
  std::set<std::string> folders_;  // Those right under the root.
  bool has_classes_ = false;
};

}  // namespace lionet
