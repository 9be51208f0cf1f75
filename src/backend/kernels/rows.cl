// For ops on each of ROWS rows. LANES threads share a row, and a group holds several.

// Threads past the last row repeat it, as all must reach the barriers, and write nothing.
#define TAKE_ROW                                                     \
  SHARED(float, cells[GROUP]);                                       \
  const int lane = LOCAL_ID % LANES;                                 \
  const Index dealt = GROUP_ID * (GROUP / LANES) + LOCAL_ID / LANES; \
  const bool writes = dealt < ROWS;                                  \
  const Index row = writes ? dealt : ROWS - 1

// A thread's runs of WIDTH elements along its row of LENGTH.
#define EACH_RUN(c) OVERLAPPED for (Index c = lane * WIDTH; c < LENGTH; c += LANES * WIDTH)

// The largest, or the sum, of the values of a row's threads; each of them gets it.
FUNCTION float combine(float value, bool largest, LOCAL float* cells) {
#if LANES > 1
  cells[LOCAL_ID] = value;
  BARRIER;
  LOCAL const float* values = cells + LOCAL_ID / LANES * LANES;
  value = values[0];
  OVERLAPPED for (int i = 1; i < LANES; ++i) {
    value = largest ? fmax(value, values[i]) : value + values[i];
  }
  BARRIER;
#endif
  return value;
}
