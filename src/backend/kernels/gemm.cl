// BATCH products y [M, N] = a [M, K] b [K, N] + bias. The file before this one says where the
// elements lie, so that one kernel serves matrices and convolutions:
//   find_a(batch, m, k, &at), find_b(batch, n, k, &at)  false for an element that is zero
//   find_y(batch, m, n, &at)                            false for one that is not wanted
//   depth(batch)                                        how much of K this product has
// Runs of A_WIDTH elements of a are contiguous along K if A_ALONG_K, else along M; b likewise.
//
// A group computes TILE_M x TILE_N of y, and each of its threads holds THREAD_M x THREAD_N of that
// in registers. The group walks K in steps of TILE_K through local memory. While it multiplies one
// step, the loads of the next are in flight; with two tiles in turn, a step needs one barrier.
//
// If the tiles alone cannot fill the device, K is cut into SPLITS ranges of SPLIT_DEPTH. Each
// writes a whole y, of Y_ELEMENTS, to scratch, and a second launch adds them in a fixed order.

#define THREADS_M (TILE_M / THREAD_M)
#define THREADS_N (TILE_N / THREAD_N)

// A thread's rows, and its columns, are runs of up to 4 that interleave with those of the other
// threads, so that neighbours read neighbouring local memory.
#define RUN_M LESSER(THREAD_M, 4)
#define RUN_N LESSER(THREAD_N, 4)
#define ROW(i) (((i) / RUN_M * THREADS_M + down) * RUN_M + (i) % RUN_M)
#define COLUMN(j) (((j) / RUN_N * THREADS_N + across) * RUN_N + (j) % RUN_N)

// Where (k, side) of a step lies in local memory. An operand that runs along K is transposed on
// its way there; a gap after the rows of each run spreads those stores over the banks.
#define GAP(width) (TILE_K >= 8 * (width) ? 4 : 32 * (width) / TILE_K)
#define CELL(k, side, tile, width, along_k) \
  ((k) * (tile) + (side) + (along_k ? (k) / (width)*GAP(width) : 0))
#define A_CELL(k, m) CELL(k, m, TILE_M, A_WIDTH, A_ALONG_K)
#define B_CELL(k, n) CELL(k, n, TILE_N, B_WIDTH, B_ALONG_K)

// The runs of a step's tile are dealt to the threads in memory order. For the i-th run of this
// thread, these declare its place in the tile and whether there is such a run.
#define RUNS(tile, width) ((tile)*TILE_K / (width))
#define TURNS(tile, width) CEIL_DIV(RUNS(tile, width), GROUP)
#define PLACE_RUN(i, tile, width, along_k)                                   \
  const int line = (along_k ? TILE_K : tile) / width;                        \
  const int fast = (MOD(LOCAL_ID, line) + i * GROUP % line) * width;         \
  const int slow = DIV(LOCAL_ID, line) + i * GROUP / line;                   \
  const int run_k = along_k ? fast : slow, run_side = along_k ? slow : fast; \
  const bool dealt = RUNS(tile, width) >= GROUP || LOCAL_ID < RUNS(tile, width)

#define FETCH(next, from, find, corner, size, tile, width, along_k)                 \
  EACH(i, TURNS(tile, width)) {                                                     \
    PLACE_RUN(i, tile, width, along_k);                                             \
    Index at;                                                                       \
    const bool inside = size % tile == 0 || corner + run_side < size;               \
    const bool real = find(batch, corner + run_side, k + run_k, &at);               \
    load_or_zero(next[i], from, at, dealt& inside&(k + run_k < end) & real, width); \
  }

#define STAGE(to, next, tile, width, along_k)                             \
  EACH(i, TURNS(tile, width)) {                                           \
    PLACE_RUN(i, tile, width, along_k);                                   \
    LOCAL float* cell = to + CELL(run_k, run_side, tile, width, along_k); \
    if (dealt && along_k) {                                               \
      EACH(lane, width) cell[lane * tile] = next[i][lane];                \
    } else if (dealt) {                                                   \
      store_local(cell, next[i], width);                                  \
    }                                                                     \
  }

#define FETCH_STEP                                             \
  FETCH(a_next, a, find_a, top, M, TILE_M, A_WIDTH, A_ALONG_K) \
  FETCH(b_next, b, find_b, left, N, TILE_N, B_WIDTH, B_ALONG_K)

KERNEL(gemm) {
  BIND_OPERANDS;
  SHARED(float, a_tiles[2][A_CELL(TILE_K, 0)]);
  SHARED(float, b_tiles[2][B_CELL(TILE_K, 0)]);

  const Index tiles_n = CEIL_DIV(N, TILE_N), tiles_m = CEIL_DIV(M, TILE_M);
  const Index left = MOD(GROUP_ID, tiles_n) * TILE_N;
  const Index top = MOD(DIV(GROUP_ID, tiles_n), tiles_m) * TILE_M;
  const Index batch = MOD(DIV(GROUP_ID, tiles_n * tiles_m), BATCH);
  const Index split = SPLITS == 1 ? 0 : DIV(GROUP_ID, tiles_n * tiles_m * BATCH);
  const Index end = LESSER(depth(batch), (split + 1) * SPLIT_DEPTH);

  // 32 threads in a row cover a block 8 across and 4 down, which reads the least local memory.
  const int strip = LESSER(THREADS_N, 8);
  const int across = MOD(LOCAL_ID, strip) + DIV(LOCAL_ID, strip * THREADS_M) * strip;
  const int down = MOD(DIV(LOCAL_ID, strip), THREADS_M);

  float sums[THREAD_M][THREAD_N];
  EACH(i, THREAD_M) EACH(j, THREAD_N) sums[i][j] = 0.0f;
  float a_next[TURNS(TILE_M, A_WIDTH)][A_WIDTH], b_next[TURNS(TILE_N, B_WIDTH)][B_WIDTH];

  Index k = split * SPLIT_DEPTH;
  int turn = 0;
  FETCH_STEP
  ROLLED do {
    STAGE(a_tiles[turn], a_next, TILE_M, A_WIDTH, A_ALONG_K)
    STAGE(b_tiles[turn], b_next, TILE_N, B_WIDTH, B_ALONG_K)
    // Before the barrier, or a compiler that saves registers sinks the loads below the products.
    k += TILE_K;
    FETCH_STEP
    BARRIER;
#if IS_GPU
#pragma unroll
#else
#pragma unroll 1
#endif
    for (int d = 0; d < TILE_K; ++d) {
      float as[THREAD_M], bs[THREAD_N];
      EACH(r, THREAD_M / RUN_M) {
        load_local(as + r * RUN_M, a_tiles[turn] + A_CELL(d, ROW(r * RUN_M)), RUN_M);
      }
      EACH(r, THREAD_N / RUN_N) {
        load_local(bs + r * RUN_N, b_tiles[turn] + B_CELL(d, COLUMN(r * RUN_N)), RUN_N);
      }
      EACH(i, THREAD_M) EACH(j, THREAD_N) sums[i][j] += as[i] * bs[j];
    }
    turn ^= 1;
  } while (k < end);

  EACH(i, THREAD_M) EACH(r, THREAD_N / Y_WIDTH) {
    const Index m = top + ROW(i), n = left + COLUMN(r * Y_WIDTH);
    float* run = sums[i] + r * Y_WIDTH;
    Index at;
    if (find_y(batch, m, n, &at) & (M % TILE_M == 0 || m < M) & (N % TILE_N == 0 || n < N)) {
#ifdef ADDEND  // The bias has y's shape.
      EACH(lane, Y_WIDTH) run[lane] += GET(bias + at + lane);
#elif defined(BIASES)
      EACH(lane, Y_WIDTH) run[lane] += GET(bias + MOD(batch * N, BIASES) + n + lane);
#endif
      store(y + split * Y_ELEMENTS + at, run, Y_WIDTH);
    }
  }
}
