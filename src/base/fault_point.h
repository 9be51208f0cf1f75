// The places at which a drill (tool/check/drill.py) can strike.
#pragma once

#include <cstdint>
#include <string_view>

namespace lionet {

// Does nothing unless $LIONET_DRILL names a Unix socket. Then it writes "HOST STEP PLACE" there,
// and waits for a byte in answer, so that the drill can kill, freeze or cut it off right here.
void FaultPoint(std::string_view place, int64_t step = 0);

}  // namespace lionet
