// The signals with which terminals, schedulers and limits end a job.
#pragma once

#include <array>
#include <csignal>

namespace lionet {

inline constexpr std::array kStopSignals = {SIGINT,  SIGTERM, SIGHUP,  SIGQUIT,
                                            SIGUSR1, SIGUSR2, SIGXCPU, SIGALRM};

}  // namespace lionet
