// SUMS sums down each of COLUMNS columns of ROWS terms, always in the same order. The file before
// this one says what the terms are and where the sums go:
//   add_terms(sums, row, column, ...)  adds to sums[s][0 .. WIDTH) the terms from `column` on
//   finish(sums, column, ...)          stores what follows from one column's sums[s]
//
// A group is LANES threads across, each with WIDTH columns, by SLOTS threads down. If the columns
// alone cannot fill the device, SPLITS groups share the rows and write partials [SPLITS, SUMS,
// COLUMNS], which a second launch, with FROM_PARTIALS, adds up and finishes.

#define SLOTS (GROUP / LANES)
#define SPAN (LANES * WIDTH)

KERNEL(reduce) {
  BIND_OPERANDS;
  SHARED(float, cells[SUMS][SLOTS][SPAN]);
  const Index blocks = CEIL_DIV(COLUMNS, SPAN);
  const Index left = MOD(GROUP_ID, blocks) * SPAN, split = DIV(GROUP_ID, blocks);
  const int slot = LOCAL_ID / LANES, place = LOCAL_ID % LANES * WIDTH;

  float sums[SUMS][WIDTH];
  EACH(s, SUMS) EACH(lane, WIDTH) sums[s][lane] = 0.0f;
  if (left + place < COLUMNS) {
    UNROLLED(UNROLL) for (Index row = split * SLOTS + slot; row < ROWS; row += SPLITS * SLOTS) {
#if FROM_PARTIALS
      EACH(s, SUMS) {
        LOAD(term, partials + (row * SUMS + s) * COLUMNS + left + place);
        EACH(lane, WIDTH) sums[s][lane] += term[lane];
      }
#else
      add_terms(sums, row, left + place, PASS_OPERANDS);
#endif
    }
  }
  EACH(s, SUMS) store_local(&cells[s][slot][place], sums[s], WIDTH);
  BARRIER;

  for (int column = LOCAL_ID; column < SPAN && left + column < COLUMNS; column += GROUP) {
    float totals[SUMS] = {0.0f};
    OVERLAPPED for (int from = 0; from < SLOTS; ++from) {
      EACH(s, SUMS) totals[s] += cells[s][from][column];
    }
#if SPLITS > 1
    EACH(s, SUMS) partials[(split * SUMS + s) * COLUMNS + left + column] = totals[s];
#else
    finish(totals, left + column, PASS_OPERANDS);
#endif
  }
}
