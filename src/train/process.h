// The life of a worker's or a server's process.
#pragma once

#include <atomic>
#include <filesystem>

#include "comm/transport.h"

namespace lionet {

// Joins the driver that the ticket names, and obeys it to the end.
// An error goes to the driver, which reports it once for the whole job.
int RunProcess(const wire::Ticket& ticket);
// The same, but it leaves the process's signals and allocator alone. Whoever sets `terminated` has
// the driver told of a SIGTERM.
int ServeDriver(const wire::Ticket& ticket, const OpenTransport& open,
                std::atomic<bool>& terminated);

// `path` is in the workspace. A host that does not share that makes the folder for itself or, if it
// may not, takes one in the user's home.
void StartProcessLog(const std::filesystem::path& path);

}  // namespace lionet
