// The sums of a Map that another op's kernel runs on its results, after map.cl. A thread stays in
// its columns and adds up its own terms. Its group then writes one share of `partials` [shares,
// MAP_SUMS, COLUMNS], which reduce.cl adds up.

#ifndef ENTRY_reduce

// A group's threads are `slots` deep, and cover `span` columns in runs. Those that have a run give
// its `sums` and `at`, which is its slot times `span` plus its first column. Others give -1.
FUNCTION void write_share(float sums[][WIDTH], int at, int slots, int span, Index share, Index left,
                          LOCAL float* cells, OPERANDS) {
#if MAP_SUMS > 0
  EACH(s, MAP_SUMS) {
    BARRIER;
    if (at >= 0) store_local(cells + at, sums[s], WIDTH);
    BARRIER;
    for (int column = LOCAL_ID; column < span && left + column < COLUMNS; column += GROUP) {
      float total = 0.0f;
      OVERLAPPED for (int slot = 0; slot < slots; ++slot) total += cells[slot * span + column];
      partials[(share * MAP_SUMS + s) * COLUMNS + left + column] = total;
    }
  }
#endif
}

#else

FUNCTION void finish(const float* sums, Index column, OPERANDS) {
#ifdef SAMPLES  // Moments, from the sums of x and of its square.
  const float centre = sums[0] / (float)SAMPLES;
  const float spread = sums[1] / (float)SAMPLES - centre * centre;
  mean[column] = centre;
  variance[column] = spread < 0.0f ? 0.0f : spread;
  gain[column] = rsqrt(variance[column] + EPSILON);
#else
  STORE_SUMS;
#endif
}

#endif
