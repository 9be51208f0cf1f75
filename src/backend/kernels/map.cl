// Element-wise expressions over ELEMENTS elements. A thread takes runs of WIDTH neighbours, and runs
// the same scalar code on each, so their bits do not depend on WIDTH. The plan generates these:
//   LOAD_COLUMNS   reads the inputs that hold one number a column, from `column` on
//   RUNS           how many inputs lie in runs like the outputs'
//   LOAD_RUNS      reads those, from element `first` on, into runs[input]
//   COMPUTE        sets results[output][lane] for element i
//   STORE_RESULTS  writes them, after every read, as an output may be an input
//   STORE_SUMS     writes one column's sums

// For a sigmoid, where CUDA's rounded division would take longer than the trip through memory. This
// one is within 2 units in the last place.
#ifdef __CUDACC__
#define RECIPROCAL(x) __fdividef(1.0f, x)
#else
#define RECIPROCAL(x) (1.0f / (x))
#endif

// The last run is short if WIDTH does not divide ELEMENTS.
#define LEFT (ELEMENTS - first)
#define IS_WHOLE (ELEMENTS % WIDTH == 0 || LEFT >= WIDTH)

#define LOAD_RUN(to, from)                                             \
  if (IS_WHOLE) {                                                      \
    load(to, from, WIDTH);                                             \
  } else {                                                             \
    EACH(lane, WIDTH) to[lane] = GET(from + (lane < LEFT ? lane : 0)); \
  }

#define STORE_RUN(to, from)                                        \
  if (IS_WHOLE) {                                                  \
    store(to, from, WIDTH);                                        \
  } else {                                                         \
    EACH(lane, WIDTH) if (lane < LEFT) PUT(to + lane, from[lane]); \
  }

#define STORE_INTEGERS(to, from) EACH(lane, WIDTH) if (lane < LEFT) *(to + lane) = (int)from[lane];

#define COMPUTE_RUN                                                              \
  float results[OUTPUTS][WIDTH];                                                 \
  EACH(lane, WIDTH) {                                                            \
    const Index i = ELEMENTS % WIDTH == 0 || lane < LEFT ? first + lane : first; \
    COMPUTE;                                                                     \
  }

#ifdef ENTRY_map
// A thread has REPEATS runs, PERIOD apart and so in the same columns. It loads the columns' numbers
// once: for a batch norm's gradient, they are four times the bytes of one run's own traffic.
KERNEL(map) {
  BIND_OPERANDS;
  const Index place = MOD(THREAD_ID * WIDTH, PERIOD), column = MOD(place, COLUMNS);
  const Index start = DIV(THREAD_ID * WIDTH, PERIOD) * (PERIOD * REPEATS) + place;
  if (start >= ELEMENTS) return;
#define RUN_EXISTS(k) ((k) == 0 || start + (k)*PERIOD < ELEMENTS)
  LOAD_COLUMNS;
  float all_runs[REPEATS][RUNS + 1][WIDTH];
  EACH(k, REPEATS) {
    const Index first = RUN_EXISTS(k) ? start + k * PERIOD : start;
    float(*runs)[WIDTH] = all_runs[k];
    LOAD_RUNS;
  }
  EACH(k, REPEATS) if (RUN_EXISTS(k)) {
    const Index first = start + k * PERIOD;
    float(*runs)[WIDTH] = all_runs[k];
    COMPUTE_RUN;
    STORE_RESULTS;
  }
}
#endif

#ifdef ENTRY_reduce
// For reduce.cl, where the last SUMS results are summed.
FUNCTION void add_terms(float sums[SUMS][WIDTH], Index row, Index column, OPERANDS) {
  const Index first = row * COLUMNS + column;
  LOAD_COLUMNS;
  float runs[RUNS + 1][WIDTH];
  LOAD_RUNS;
  COMPUTE_RUN;
  STORE_RESULTS;
  EACH(s, SUMS) EACH(lane, WIDTH) sums[s][lane] += results[OUTPUTS - SUMS + s][lane];
}

FUNCTION void finish(const float* sums, Index column, OPERANDS) { STORE_SUMS; }
#endif
