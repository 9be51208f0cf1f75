// a [M, K] times b, plus a bias, on a Hopper GPU's tensor cores, with a Map as its epilogue. It is
// CUDA alone, and follows epilogue.cl. b is [COLUMNS, K] if B_ALONG_K, and else [K, COLUMNS].
//
// A library's product writes its result, which the Map then reads while the tensor cores are idle.
// Here a group stays on its multiprocessor, keeps to SPAN columns, and takes every SLOTS-th tile of
// 128 rows through three kinds of work, which overlap:
//   the copy engine  brings 64 of K at a time, of a and of b, into a ring of STAGES stages, with
//                    zeros for what lies outside the matrices;
//   256 multipliers  are two warp groups with 64 rows each. They sum in float32, and round the tile
//                    into one of BUFFERS buffers. The first of them also starts the copies;
//   the mappers      are the other threads. Each runs the Map on WIDTH columns of some rows. Beside
//                    the widest tiles there are only 128, as the sums need the registers.
//
// With GATHERS, after window.cl, it is a convolution or the gradient of its input: a row of a is
// what the window sees from one pixel. The multipliers then fill the stages themselves, 16 bytes at
// a time. That is also faster than the copy engine on rows much shorter than 128 bytes.

#define MULTIPLIERS 256
#define BLOCKS CEIL_DIV(COLUMNS, SPAN)
#define STEPS CEIL_DIV(K, 64)
#define PARTS CEIL_DIV(LESSER(K, 64), 16)  // Instructions in a step.
// A stage has rows of 128 bytes, whose pieces of 16 are swizzled: 128 of a, and then b's boxes.
#define A_BYTES (128 * 128)
#define BOX_BYTES (64 * 128)
#define STAGE_BYTES (A_BYTES + TILE_N * 128)
// A buffer's rows are this many numbers apart, which spreads a warp's stores over the banks.
#define PITCH (TILE_N + 8)
#define LANES (SPAN / WIDTH)
#define DEPTH LESSER((GROUP - MULTIPLIERS) / LANES, 128)  // How many mappers share a column.

struct __align__(64) TensorMap {
  UInt64 opaque[16];
};

// For the nth use of a ring's barriers, each of which flips its phase whenever it completes.
FUNCTION void await(UInt64* ring, int nth) {
  asm volatile(
      "{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;"
      "@!p bra again; }" ::"r"(SHARED_ADDRESS(ring + nth % STAGES)),
      "r"(nth / STAGES % 2)
      : "memory");
}

// Multipliers and mappers hand a buffer to each other: one side arrives, and the other waits.
#define FILLED(buffer) (1 + (buffer))
#define EMPTIED(buffer) (3 + (buffer))
#define ARRIVE(barrier) asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "n"(GROUP) : "memory")
#define WAIT_FOR(barrier) asm volatile("bar.sync %0, %1;" ::"r"(barrier), "n"(GROUP) : "memory")

FUNCTION void copy_box(uint to, const TensorMap* map, int row, int column, uint barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3}], [%4];" ::"r"(to),
      "l"(map), "r"(column), "r"(row), "r"(barrier)
      : "memory");
}

// Where wgmma finds an operand: its start, the distance between boxes that lie side by side, that
// between groups of 8 rows, all in 16 bytes, and the code of the swizzle.
FUNCTION UInt64 describe(uint address) {
  return (UInt64)(address >> 4 & 0x3fff) | (UInt64)(BOX_BYTES >> 4) << 16 |
         (UInt64)(1024 >> 4) << 32 | 1ull << 62;
}

// d = a b, plus d if it `adds`, for 16 of K.
FUNCTION void multiply(float* d, uint a, uint b, bool adds) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, " FLAG ", 0; wgmma.mma_async.sync.aligned." SHAPE
               ".f32." NARROW_TYPE "." NARROW_TYPE " " ARGUMENTS
#if B_ALONG_K
               ", p, 1, 1, 0, 0; }"
#else
               ", p, 1, 1, 0, 1; }"
#endif
               : ACCUMULATORS
               : "l"(describe(a)), "l"(describe(b)), "r"((int)adds));
}

#if GATHERS
// Starts to copy piece `piece` of row `row` of a box, or zeros in its place.
FUNCTION void copy_piece(uint box, int row, int piece, const Narrow* from, Index at, bool real) {
  copy_async("ca", box + row * 128 + (piece ^ row % 8) * 16, from, at, real);
}

// Where a[pixel][k] lies in the images; false if it is padding.
FUNCTION bool find_in_a(Index pixel, Index k, Index* at) {
#if B_ALONG_K
  const bool real = find_input(pixel, DIV(k, CHANNELS), at);
  *at = *at * CHANNELS + MOD(k, CHANNELS);
#else
  bool real = true;
  Index tap = DIV(k, FILTERS), output = 0, pitch = 1;
  EACH_AXIS_OUTWARDS(axis) {
    const Index start =
        peel(&pixel, IN(axis)) + PAD(axis) - peel(&tap, SIZE(axis)) * DILATION(axis);
    real &= WITHIN(start, OUT(axis) * STRIDE(axis)) & (MOD(start, STRIDE(axis)) == 0);
    output += DIV(start, STRIDE(axis)) * pitch, pitch *= OUT(axis);
  }
  *at = (output + pixel * pitch) * FILTERS + MOD(k, FILTERS);
#endif
  return real;
}
#endif

// The threads that start copies.
#define FETCHERS (GATHERS ? MULTIPLIERS : 1)

struct Ring {
  // Starts the copies for the group's nth step.
  FUNCTION void fetch(int nth, OPERANDS) const {
    const uint stage = stages + nth % STAGES * STAGE_BYTES;
    const uint barrier = SHARED_ADDRESS(loaded + nth % STAGES);
    const int k = nth % STEPS * 64, top = (slot + nth / STEPS * SLOTS) * 128;
#if GATHERS
    const int piece = LOCAL_ID % 8, own_k = k + 8 * piece;
    const bool is_read = 8 * piece < 16 * PARTS;
    EACH(i, 4) if (is_read) {
      const int row = LOCAL_ID / 8 + 32 * i;
      Index at;
      const bool real = find_in_a(top + row, own_k, &at) & (top + row < M) & (own_k < K);
      copy_piece(stage, row, piece, images, at, real);
    }
    // Columns past the span may hold anything, as nothing reads their sums.
#if B_ALONG_K
    EACH(i, CEIL_DIV(SPAN, 32)) {
      const int row = LOCAL_ID / 8 + 32 * i;
      if (!is_read || row >= SPAN) break;
      copy_piece(stage + A_BYTES, row, piece, filters, (Index)(left + row) * K + own_k,
                 (left + row < COLUMNS) & (own_k < K));
    }
#else
    EACH(box, TILE_N / 64) EACH(i, CEIL_DIV(PARTS, 2)) {
      const int row = LOCAL_ID / 8 + 32 * i, column = 64 * box + 8 * piece;
      if (column >= SPAN) continue;
      const Index weights = MOD(k + row, FILTERS) * TAPS + DIV(k + row, FILTERS);
      copy_piece(stage + A_BYTES + box * BOX_BYTES, row, piece, filters,
                 weights * COLUMNS + left + column, (left + column < COLUMNS) & (k + row < K));
    }
#endif
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
#else
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier),
                 "n"(STAGE_BYTES)
                 : "memory");
    copy_box(stage, a, top, k, barrier);
#if B_ALONG_K
    copy_box(stage + A_BYTES, b, left, k, barrier);
#else
    EACH(box, TILE_N / 64)
    copy_box(stage + A_BYTES + box * BOX_BYTES, b, k, left + box * 64, barrier);
#endif
#endif
  }

  // This warp has read the nth step's stage, which is filled again once all have.
  FUNCTION void release(int nth, OPERANDS) const {
    if (LOCAL_ID % 32 == 0) {
      asm volatile(
          "mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(SHARED_ADDRESS(used + nth % STAGES))
          : "memory");
    }
    if (LOCAL_ID < FETCHERS && nth + STAGES < tiles * STEPS) {
      await(used, nth);
      fetch(nth + STAGES, PASS_OPERANDS);
    }
    __syncwarp();
  }

  UInt64 *loaded, *used;
  uint stages;
  const TensorMap *a, *b;
  int slot, left, tiles;
};

FUNCTION void run_multiplier(const Ring& ring, const float* lifts, Narrow* buffers, OPERANDS) {
  if (LOCAL_ID < FETCHERS) {
    PRAGMA(unroll 1) for (int nth = 0; nth < LESSER(STAGES, ring.tiles * STEPS); ++nth) {
      ring.fetch(nth, PASS_OPERANDS);
    }
  }
  __syncwarp();
  // A thread has two neighbours in every 8 columns, of two rows that are 8 apart.
  float d[TILE_N / 2] = {0.0f};
  PRAGMA(unroll 1) for (int tile = 0, nth = 0; tile < ring.tiles; ++tile) {
    PRAGMA(unroll 1) for (int step = 0; step < STEPS; ++step, ++nth) {
      await(ring.loaded, nth);
      const uint stage = ring.stages + nth % STAGES * STAGE_BYTES;
      if (GATHERS) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
      EACH(part, PARTS) {
        multiply(d, stage + LOCAL_ID / 128 * BOX_BYTES + part * 32,
                 stage + A_BYTES + part * (B_ALONG_K ? 32 : 16 * 128), step + part > 0);
      }
      asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::
                       : "memory");
      if (step > 0) ring.release(nth - 1, PASS_OPERANDS);
    }
    asm volatile("wgmma.wait_group.sync.aligned 0;" : ACCUMULATORS::"memory");
    ring.release(nth - 1, PASS_OPERANDS);

    if (tile >= BUFFERS) WAIT_FOR(EMPTIED(tile % BUFFERS));
    // A warp stores 16 x 16 at once, and each of its threads gives the address of 8 numbers.
    const int row = tile % BUFFERS * 128 + LOCAL_ID / 32 * 16 + LOCAL_ID % 16;
    const uint to = SHARED_ADDRESS(buffers + row * PITCH + LOCAL_ID % 32 / 16 * 8);
    EACH(i, CEIL_DIV(SPAN, 16)) {
      uint pairs[4];
      EACH(k, 4) {
        float lift[2] = {-0.0f, -0.0f};
#ifdef BIASES
        load_local(lift, lifts + 16 * i + k / 2 * 8 + LOCAL_ID % 4 * 2, 2);
#endif
        pairs[k] = narrow_pair(d[8 * i + 2 * k] + lift[0], d[8 * i + 2 * k + 1] + lift[1]);
      }
      asm volatile(
          "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(to + 32 * i),
          "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3]));
    }
    ARRIVE(FILLED(tile % BUFFERS));
  }
}

FUNCTION void prefetch(Index first, OPERANDS) { PREFETCH_RUNS; }

// A mapper takes every DEPTH-th row of a tile, BATCH at a time, so that their loads and their
// arithmetic overlap. A branch would prevent that, so a row past the end repeats the batch's first.
// No output of a chain lies on an input that it loads, so that row is only written twice.
struct Batch {
  FUNCTION Index top() const { return (Index)(slot + tile * SLOTS) * 128; }
  FUNCTION bool has(int k) const { return start + k * DEPTH < LESSER(128, M - top()); }
  FUNCTION int row(int k) const { return k == 0 || has(k) ? start + k * DEPTH : start; }

  FUNCTION void fetch(float all_runs[BATCH][RUNS + 1][WIDTH], Index column, OPERANDS) const {
    EACH(k, BATCH) {
      const Index first = (top() + row(k)) * COLUMNS + column;
      float(*runs)[WIDTH] = all_runs[k];
      LOAD_RUNS;
      if (top() + row(k) + SLOTS * 128 < M)
        prefetch(first + (Index)SLOTS * 128 * COLUMNS, PASS_OPERANDS);
    }
  }

  int slot, tile, start;
};

FUNCTION void run_mapper(float sums[][WIDTH], const Ring& ring, const Narrow* buffers, OPERANDS) {
  const int own_row = (LOCAL_ID - MULTIPLIERS) / LANES,
            place = (LOCAL_ID - MULTIPLIERS) % LANES * WIDTH;
  const bool works = own_row < DEPTH && ring.left + place < COLUMNS;
  const Index column = works ? ring.left + place : 0;
  LOAD_COLUMNS;
  // With AHEAD, the inputs of the next batch are loaded while this one is computed.
  float coming[BATCH][RUNS + 1][WIDTH];
  const Batch opening = {ring.slot, 0, own_row};
  if (AHEAD && works && opening.has(0)) opening.fetch(coming, column, PASS_OPERANDS);
  PRAGMA(unroll 1) for (int tile = 0; tile < ring.tiles; ++tile) {
    WAIT_FOR(FILLED(tile % BUFFERS));
    const Narrow* buffer = buffers + tile % BUFFERS * 128 * PITCH + place;
    PRAGMA(unroll 1)
    for (Batch batch = {ring.slot, tile, own_row}; works && batch.has(0);
         batch.start += BATCH * DEPTH) {
      float all_runs[BATCH][RUNS + 1][WIDTH], products[BATCH][WIDTH];
      if (AHEAD) {
        EACH(k, BATCH) EACH(run, RUNS) {
          EACH(lane, WIDTH) all_runs[k][run][lane] = coming[k][run][lane];
        }
        Batch next = {ring.slot, tile, batch.start + BATCH * DEPTH};
        if (!next.has(0)) next = {ring.slot, tile + 1, own_row};
        if (!next.has(0)) next = batch;
        next.fetch(coming, column, PASS_OPERANDS);
      } else {
        batch.fetch(all_runs, column, PASS_OPERANDS);
      }
      EACH(k, BATCH) load(products[k], buffer + batch.row(k) * PITCH, WIDTH);
      EACH(k, BATCH) {
        const Index first = (batch.top() + batch.row(k)) * COLUMNS + column;
        float(*runs)[WIDTH] = all_runs[k];
        const float* held = products[k];
        COMPUTE_RUN;
        STORE_RESULTS;
        EACH(s, MAP_SUMS) EACH(lane, WIDTH) {
          sums[s][lane] += k == 0 || batch.has(k) ? results[OUTPUTS - MAP_SUMS + s][lane] : 0.0f;
        }
      }
    }
    __syncwarp();
    if (tile + BUFFERS < ring.tiles) ARRIVE(EMPTIED(tile % BUFFERS));
  }
}

#if GATHERS
#define MAP_PARAMETERS
#define MAPS nullptr, nullptr
#else
#define MAP_PARAMETERS , const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b
#define MAPS &a, &b
#endif

ENTRY void __launch_bounds__(GROUP, 1) tensor_product(ENTRY_PARAMETERS MAP_PARAMETERS) {
  extern __shared__ __align__(16) char memory[];
  __shared__ UInt64 loaded[STAGES], used[STAGES];
  SHARED(float, lifts[TILE_N]);  // The biases of the group's columns.
  char* const stages = memory + (0u - SHARED_ADDRESS(memory)) % 1024;
  Narrow* const buffers = (Narrow*)(stages + STAGES * STAGE_BYTES);
  const int slot = (int)(GROUP_ID / BLOCKS), left = (int)(GROUP_ID % BLOCKS) * SPAN;
  const Ring ring = {loaded,
                     used,
                     SHARED_ADDRESS(stages),
                     MAPS,
                     slot,
                     left,
                     CEIL_DIV(CEIL_DIV(M, 128) - slot, SLOTS)};
  if (LOCAL_ID < STAGES) {
    asm volatile(
        "mbarrier.init.shared::cta.b64 [%0], %3; mbarrier.init.shared::cta.b64 [%1], %2;"
        "fence.proxy.async.shared::cta;" ::"r"(SHARED_ADDRESS(loaded + LOCAL_ID)),
        "r"(SHARED_ADDRESS(used + LOCAL_ID)), "n"(MULTIPLIERS / 32), "n"(FETCHERS)
        : "memory");
  }
  BIND_OPERANDS;
#ifdef BIASES
  if (LOCAL_ID < TILE_N) lifts[LOCAL_ID] = GET(bias + LESSER(left + LOCAL_ID, COLUMNS - 1));
#endif
  BARRIER;

  float sums[MAP_SUMS + 1][WIDTH] = {{0.0f}};
  const int mapper = LOCAL_ID - MULTIPLIERS;
  if (mapper < 0) {
    run_multiplier(ring, lifts, buffers, PASS_OPERANDS);
  } else {
    run_mapper(sums, ring, buffers, PASS_OPERANDS);
  }
  write_share(sums, WITHIN(mapper, DEPTH * LANES) ? mapper * WIDTH : -1, DEPTH, SPAN, slot, left,
              (float*)stages, PASS_OPERANDS);
}
