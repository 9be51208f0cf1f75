// The frozen tensors of a checkpoint that is a folder: see checkpoint_folder.h. They stay in the
// files and types in which the job found them.
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "store/checkpoint_folder.h"
#include "store/tensor_source.h"

namespace lionet {

// Gives the values of a tensor that is in no file, from the element `first` on.
using ValueReader = std::function<void(int64_t first, std::span<float> values)>;
using ValuesByName = std::function<ValueReader(const std::string& name)>;

// Puts the tensors into the folder, and returns them as they lie there. It shares each one's file
// if the file system allows, and then takes the checksums on trust. Otherwise it copies those
// tensors alone, in their own types, and scans the copy. Those with no file come from `values`.
FileTensors AddFrozenFiles(const UnfinishedFolder& folder, const FileTensors& tensors,
                           const ValuesByName& values);

// Writes the index of what AddFrozenFiles has returned. Returns the hash by which it is found.
std::string AddFrozenIndex(const UnfinishedFolder& folder, const FileTensors& tensors);

// The next three throw BadInput with a message that follows the checkpoint's name.

// Opens and verifies the tensors of the index with that hash.
FileTensors OpenFrozenTensors(const std::filesystem::path& folder, const std::string& hash);
// Opens the tensors that the text of an index lists, with the checksums that it gives them.
FileTensors ParseFrozenIndex(const std::filesystem::path& folder, std::string_view text);
// Reads them, and throws unless each has its checksum.
void VerifyFrozenTensors(FileTensors& tensors);

}  // namespace lionet
