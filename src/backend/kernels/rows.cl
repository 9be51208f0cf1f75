// For ops on each of ROWS rows. LANES threads share a row, and a group holds several.

// Threads past the last row repeat it, as all must reach the barriers, and write nothing.
#define TAKE_ROW                                                     \
  SHARED(float, cells[GROUP]);                                       \
  const int lane = LOCAL_ID % LANES;                                 \
  const Index dealt = GROUP_ID * (GROUP / LANES) + LOCAL_ID / LANES; \
  const bool writes = dealt < ROWS;                                  \
  const Index row = writes ? dealt : ROWS - 1

// A thread's runs of WIDTH elements along its row of LENGTH. If the plan defines HELD, their
// number, it keeps them in `held`. Otherwise each pass reads `matrix` again, mostly from the cache.
#ifdef HELD
#define EACH_RUN(c) \
  EACH(piece, HELD) \
  for (Index c = (piece * LANES + lane) * WIDTH, more = c < LENGTH; more; more = 0)
#define HOLD(run) EACH(i, WIDTH) held[piece][i] = (run)[i]
#define LOAD_ROW(name, c) \
  float name[WIDTH];      \
  EACH(i, WIDTH) name[i] = held[piece][i]
#else
#define HELD 1
#define EACH_RUN(c) OVERLAPPED for (Index c = lane * WIDTH; c < LENGTH; c += LANES * WIDTH)
#define HOLD(run)
#define LOAD_ROW(name, c) LOAD(name, matrix + row * LENGTH + (c))
#endif

// The largest, or the sum, of the values of a row's threads; each of them gets it. CUDA's warps
// first combine their own, by shuffles.
#ifdef __CUDACC__
#define TOGETHER LESSER(LANES, 32)
#else
#define TOGETHER 1
#endif
FUNCTION float combine(float value, bool largest, LOCAL float* cells) {
#ifdef __CUDACC__
  EACH(step, 5) if (1 << step < TOGETHER) {
    const float other =
        __shfl_xor_sync(GROUP < 32 ? (1u << GROUP % 32) - 1 : ~0u, value, 1 << step);
    value = largest ? fmax(value, other) : value + other;
  }
#endif
#if LANES > TOGETHER
  cells[LOCAL_ID] = value;
  BARRIER;
  LOCAL const float* values = cells + LOCAL_ID / LANES * LANES;
  value = values[0];
  OVERLAPPED for (int i = TOGETHER; i < LANES; i += TOGETHER) {
    value = largest ? fmax(value, values[i]) : value + values[i];
  }
  BARRIER;
#endif
  return value;
}

// Declares `held`. Where a Map comes first, after map.cl, the row is its result number MAPPED, and
// each thread runs it on its own runs.
#ifdef COMPUTE
#define READ_ROW                                 \
  float held[HELD][WIDTH] = {{0.0f}};            \
  if (writes) EACH_RUN(column) {                 \
      const Index first = row * LENGTH + column; \
      LOAD_COLUMNS;                              \
      float runs[RUNS + 1][WIDTH];               \
      LOAD_RUNS;                                 \
      COMPUTE_RUN;                               \
      STORE_RESULTS;                             \
      HOLD(results[MAPPED]);                     \
    }
#else
#define READ_ROW                               \
  float held[HELD][WIDTH];                     \
  EACH_RUN(column) {                           \
    LOAD(run, matrix + row * LENGTH + column); \
    HOLD(run);                                 \
  }
#endif

#ifdef ENTRY_row_sums
// A Map whose last result is summed along each row.
KERNEL(row_sums) {
  BIND_OPERANDS;
  TAKE_ROW;
  float terms[1][WIDTH] = {{0.0f}}, sums[1] = {0.0f};
  if (writes) EACH_RUN(column) {
      const Index first = row * LENGTH + column;
      LOAD_COLUMNS;
      float runs[RUNS + 1][WIDTH];
      LOAD_RUNS;
      FINISH_RUN(terms);
    }
  EACH(i, WIDTH) sums[0] += terms[0][i];
  sums[0] = combine(sums[0], false, cells);
  const Index column = row;  // Of the sums.
  if (writes && lane == 0) STORE_SUMS;
}
#endif
