// Which of the registered readers an input has, by what each states about itself.
#pragma once

#include <string>

#include "job/job.h"
#include "lionet/reader.h"

namespace lionet {

// The backend that the path implies, or "". It may look into a folder. If `store` has settings
// which that reader does not take, the result is the first reader that takes them.
std::string ImpliedBackend(const std::filesystem::path& path,
                           const StoreProto& store = StoreProto::default_instance());
// `store_conf.backend`, or what the layer's type, settings and path imply; "" if they do not.
std::string BackendOf(const Job& job, const LayerProto& layer);

// The defaults, if there is no such reader or it states no traits.
const ReaderTraits& TraitsOf(const std::string& backend);
const ReaderTraits& TraitsOf(const Job& job, const LayerProto& layer);

// The backends that `store_conf` may name, for messages.
std::string BackendNames();
// Throws unless it is one of them. `where` starts the message.
void CheckBackendName(const std::string& where, const std::string& backend);
// BackendOf, which throws unless there is such a reader and it takes the layer's settings.
std::string CheckedBackend(const Job& job, const LayerProto& layer);

}  // namespace lionet
