// The life of a worker's or a server's process.
#pragma once

#include <string>

namespace lionet {

// Joins the driver that listens at `driver_address` as process `number`, and obeys it to the end.
// An error goes to the driver, which reports it once for the whole job.
int RunProcess(int number, const std::string& address, const std::string& driver_address);

}  // namespace lionet
