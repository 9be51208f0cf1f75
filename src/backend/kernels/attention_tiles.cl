// How a group's threads share the tiles of attention.cl. SIDE neighbours have the same ROWS of the
// group's own TILE steps. For each of those, a thread holds SPOTS of a tile of scores, and SPOTS of
// every chunk of TILE features of a result.
//
// tile_products.cl or tensor_tiles.cl then defines these, on two tiles a and b of local memory:
//   dots(products, own, other, a, b)
//     products[i][j] = own[OWN(i)] . other[OTHER(j)]
//   mix(sums, weights, other, again, a, b)
//     adds to each own row the rows of `other`, by the weights that the row's threads hold.
//     `again` says that the call before it was to dots, with the same `other`.
//   combine(values, largest, a)
//     replaces each own row's value by the largest, or the sum, over the row's threads.

#define SPOTS (TILE / SIDE)
#define CHUNKS CEIL_DIV(DEPTH, TILE)
// The gap spreads the rows of a tile in local memory over the banks.
#define PITCH (TILE + 4)

// This thread's rows among the group's own, its rows of the other side, and its features.
#define OWN(i) (LOCAL_ID / SIDE * ROWS + (i))
#define OTHER(j) (LOCAL_ID % SIDE + (j)*SIDE)
#define FEATURE(chunk, e) ((chunk)*TILE + OTHER((e) / 4) * 4 + (e) % 4)

#if IS_GPU
#define EACH_CHUNK(chunk) EACH(chunk, CHUNKS)
#else
#define EACH_CHUNK(chunk) _Pragma("unroll 1") for (int chunk = 0; chunk < HIDDEN(CHUNKS); ++chunk)
#endif

#if GROUP == 1
#undef BARRIER
#define BARRIER
#endif

// TILE steps of one head, `pitch` apart, of which those from `count` on are read as zeros.
typedef struct {
  GLOBAL const ELEMENT* start;
  Index pitch, count;
} Steps;

FUNCTION Steps steps(GLOBAL const ELEMENT* start, Index pitch, Index count) {
  Steps result;
  result.start = start, result.pitch = pitch, result.count = count;
  return result;
}

FUNCTION void load_features(float* to, Steps from, int row, int feature) {
  load_or_zero(to, from.start, row * from.pitch + feature, row < from.count && feature < DEPTH,
               WIDTH);
}

// A number as the products take it.
FUNCTION float operand(float number);

FUNCTION void stage(LOCAL float* tile, Steps from, int chunk) {
  OVERLAPPED for (int turn = 0; turn < ROWS * SPOTS / WIDTH; ++turn) {
    const int cell = (turn * GROUP + LOCAL_ID) * WIDTH, row = cell / TILE, column = cell % TILE;
    float run[WIDTH];
    load_features(run, from, row, chunk * TILE + column);
    if (!IS_NARROW(from.start)) EACH(lane, WIDTH) run[lane] = operand(run[lane]);
    store_local(tile + row * PITCH + column, run, WIDTH);
  }
}

#define DECLARE_SUMS(name)         \
  float name[CHUNKS][ROWS][SPOTS]; \
  EACH_CHUNK(chunk) EACH(i, ROWS) EACH(e, SPOTS) name[chunk][i][e] = 0.0f

// Stores the first `count` own rows.
FUNCTION void store_rows(GLOBAL ELEMENT* to, Index pitch, Index count,
                         float sums[CHUNKS][ROWS][SPOTS]) {
  EACH_CHUNK(chunk) EACH(i, ROWS) EACH(run, SPOTS / WIDTH) {
    const int feature = FEATURE(chunk, run * WIDTH);
    if (OWN(i) < count && feature < DEPTH) {
      store(to + OWN(i) * pitch + feature, sums[chunk][i] + run * WIDTH, WIDTH);
    }
  }
}
