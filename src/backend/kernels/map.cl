// Element-wise expressions over ELEMENTS elements. A thread takes runs of WIDTH neighbours, and
// runs the same scalar code on each, so their bits do not depend on WIDTH. The plan generates
// these:
//   LOAD_COLUMNS   reads the inputs that hold one number a column, from `column` on
//   RUNS           how many inputs lie in runs like the outputs'
//   LOAD_RUNS      reads those, from element `first` on, into runs[input]
//   PREFETCH_RUNS  has the cache fetch them, for a kernel that will soon be there
//   COMPUTE        sets results[output][lane] for element i
//   STORE_RESULTS  writes them, after every read, as an output may be an input
//   STORE_SUMS     writes one column's sums

// CUDA's rounded division and full exponential take longer than a trip through memory in 16 bits.
// Where the plan sets QUICK they are single instructions, the division within 2 units in the last
// place. A sigmoid always divides so.
#if defined(__CUDACC__) && QUICK
#define EXP quick_exp
FUNCTION float QUOTIENT(float a, float b) {
  asm("div.full.f32 %0, %1, %2;" : "=f"(a) : "f"(a), "f"(b));
  return a;
}
// 1 - 2^(t p(t)) for t = |x|, with p fitted to within 4e-7 of erf. Near 0 that would cancel, and
// erf is a line.
FUNCTION float ERF(float x) {
  const float t = fmin(fabs(x), 4.0f);
  float p = fmaf(fmaf(1.42031073e-4f, t, -3.6642286e-3f), t, 3.08961123e-2f);
  p = fmaf(fmaf(fmaf(p, t, -0.14969939f), t, -0.918165505f), t, -1.62792504f);
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(p) : "f"(p * t));
  return fabs(x) >= 0x1p-7f ? copysignf(1.0f - p, x) : 1.128379167f * x;
}
#else
#define ERF erf
#define EXP exp
#define QUOTIENT(a, b) ((a) / (b))
#endif
#ifdef __CUDACC__
#define PRODUCT __fmul_rn  // It is never contracted, whatever the rest of the kernel is.
FUNCTION float RECIPROCAL(float x) {
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x));
  return x;
}
#else
#define PRODUCT(a, b) ((a) * (b))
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

// All that follows the loads of one run. The last MAP_SUMS results are added to `sums`.
#define FINISH_RUN(sums)                                                                        \
  {                                                                                             \
    COMPUTE_RUN;                                                                                \
    STORE_RESULTS;                                                                              \
    EACH(s, MAP_SUMS) EACH(lane, WIDTH) sums[s][lane] += results[OUTPUTS - MAP_SUMS + s][lane]; \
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
// For reduce.cl. The elements are matrices [TERMS, INNER], whose columns it numbers in turn.
FUNCTION void add_terms(float sums[SUMS][WIDTH], Index row, Index nth_column, OPERANDS) {
  const Index column = MOD(nth_column, INNER);
  const Index first = (DIV(nth_column, INNER) * TERMS + row) * INNER + column;
  LOAD_COLUMNS;
  float runs[RUNS + 1][WIDTH];
  LOAD_RUNS;
  FINISH_RUN(sums);
}

FUNCTION void finish(const float* sums, Index column, OPERANDS) { STORE_SUMS; }
#endif
