// The life of a worker's or a server's process.
#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <optional>

#include "comm/transport.h"

namespace lionet {

// Joins the driver that the ticket on standard input names, and obeys it to the end. An error goes
// to the driver, which reports it once for the whole job.
//
// When workers come or go, another ticket follows. The process then drops its links and its roles,
// and joins again as a new one would. It keeps its back end, with all the kernels compiled there.
int RunProcess();

// The next ticket, if one has come. It never waits.
using NextTicket = std::function<std::optional<wire::Ticket>()>;
// The same, but it leaves the process's signals, input and allocator alone. Whoever sets
// `terminated` has the driver told of a SIGTERM.
int ServeDriver(wire::Ticket ticket, const NextTicket& next_ticket, const OpenTransport& open,
                std::atomic<bool>& terminated);

// `path` is in the workspace. A host that does not share that makes the folder for itself or, if it
// may not, takes one in the user's home.
void StartProcessLog(const std::filesystem::path& path);

}  // namespace lionet
