// Linear systems of SIZE equations. A group works on one matrix, in global memory, and its threads
// share the elements of each step of the elimination.

#define NOT_A_NUMBER FLOAT_BITS(0x7fc00000u)
#define SHARE(i, count) for (Index i = LOCAL_ID; i < (count); i += GROUP)

#ifdef ENTRY_factor
// Few threads look for the pivot, as all must then compare their finds.
#define SEEKERS LESSER(LESSER(GROUP, SIZE), 16)

// P a = L U. `factors` gets L, below the diagonal, and U; `orders` the row of a that each row was.
// A pivot that shows the matrix to be singular ends as NaN.
KERNEL(factor) {
  BIND_OPERANDS;
  SHARED(float, heights[SEEKERS]);
  SHARED(int, rows[SEEKERS]);
  GLOBAL float* a = factors + GROUP_ID * SIZE * SIZE;
  GLOBAL float* order = orders + GROUP_ID * SIZE;
  SHARE(i, (Index)SIZE * SIZE) a[i] = matrices[GROUP_ID * SIZE * SIZE + i];
  SHARE(i, SIZE) order[i] = (float)i;
  GLOBAL_BARRIER;

  for (Index k = 0; k < SIZE - 1; ++k) {
    const Index rest = SIZE - 1 - k;
    float height = -1.0f;
    Index best = k;
    for (Index i = LOCAL_ID; LOCAL_ID < SEEKERS && i <= rest; i += SEEKERS) {
      const float here = fabs(a[(k + i) * SIZE + k]);
      if (here > height) height = here, best = k + i;
    }
    if (LOCAL_ID < SEEKERS) heights[LOCAL_ID] = height, rows[LOCAL_ID] = (int)best;
    GLOBAL_BARRIER;

    int winner = 0;
    for (int i = 1; i < SEEKERS; ++i) winner = heights[i] > heights[winner] ? i : winner;
    best = rows[winner];
    SHARE(j, SIZE + 1) {
      GLOBAL float* one = j < SIZE ? a + k * SIZE + j : order + k;
      GLOBAL float* other = j < SIZE ? a + best * SIZE + j : order + best;
      const float kept = *one;
      *one = *other, *other = kept;
    }
    GLOBAL_BARRIER;

    GLOBAL float* pivot = a + k * SIZE + k;
    SHARE(i, rest) pivot[(i + 1) * SIZE] /= *pivot;
    GLOBAL_BARRIER;

    // A thread takes 4 x 4 elements at a time, a quarter of the rest apart.
    const Index quarter = CEIL_DIV(rest, 4);
    SHARE(at, quarter * quarter) {
      EACH(i, 4) EACH(j, 4) {
        const Index down = DIV(at, quarter) + i * quarter + 1;
        const Index across = MOD(at, quarter) + j * quarter + 1;
        if (down <= rest && across <= rest) {
          pivot[down * SIZE + across] -= pivot[down * SIZE] * pivot[across];
        }
      }
    }
    GLOBAL_BARRIER;
  }

  SHARE(k, SIZE) {
    float subtracted = 0.0f;
    for (Index j = 0; j < k; ++j) subtracted += fabs(a[k * SIZE + j] * a[j * SIZE + k]);
    if (!(fabs(a[k * SIZE + k]) > LEAST_PIVOT * subtracted)) a[k * SIZE + k] = NOT_A_NUMBER;
  }
}
#endif

#ifdef ENTRY_substitute
#define TILES CEIL_DIV(COLUMNS, TILE)

// Solves a triangle of a for `width` columns of x, in place. Each step takes one unknown out of all
// the later equations; the rows are divided by their pivots at the end.
FUNCTION void sweep(GLOBAL const float* a, GLOBAL float* x, int width, bool upper, bool unit) {
  bool singular = false;
  for (Index done = 0; done < SIZE; ++done) {
    const Index k = upper ? SIZE - 1 - done : done;
    const float pivot = unit ? 1.0f : a[k * SIZE + k];
    singular = singular || !(fabs(pivot) > 0.0f);
    SHARE(at, (SIZE - 1 - done) * TILE) {
      const Index i = (upper ? 0 : k + 1) + DIV(at, TILE), c = MOD(at, TILE);
      if (c < width) x[i * COLUMNS + c] -= a[i * SIZE + k] * (x[k * COLUMNS + c] / pivot);
    }
    GLOBAL_BARRIER;
  }
  SHARE(at, unit ? 0 : SIZE * TILE) {
    const Index i = DIV(at, TILE), c = MOD(at, TILE);
    if (c < width) x[i * COLUMNS + c] /= singular ? NOT_A_NUMBER : a[i * SIZE + i];
  }
}

// A group takes TILE of the COLUMNS of one system.
KERNEL(substitute) {
  BIND_OPERANDS;
  const Index system = DIV(GROUP_ID, TILES), first = MOD(GROUP_ID, TILES) * TILE;
  const int width = (int)LESSER(TILE, COLUMNS - first);
  GLOBAL const float* a = matrices + system * SIZE * SIZE;
  GLOBAL const float* b = sides + system * SIZE * COLUMNS + first;
  GLOBAL float* x = solutions + system * SIZE * COLUMNS + first;
  SHARE(at, SIZE * TILE) {
    const Index i = DIV(at, TILE), c = MOD(at, TILE);
#ifdef FACTORED
    const Index from = (Index)orders[system * SIZE + i];
#else
    const Index from = i;
#endif
    if (c < width) x[i * COLUMNS + c] = b[from * COLUMNS + c];
  }
  GLOBAL_BARRIER;
#ifdef FACTORED
  sweep(a, x, width, false, true);
  sweep(a, x, width, true, false);
#else
  sweep(a, x, width, UPPER, UNIT_DIAGONAL);
#endif
}
#endif
