// For reduce.cl: x [outer, TERMS, INNER] -> y [outer, INNER], plus bias [BIASES] over and over.

FUNCTION void add_terms(float sums[SUMS][WIDTH], Index row, Index column, OPERANDS) {
  LOAD(term, x + (DIV(column, INNER) * TERMS + row) * INNER + MOD(column, INNER));
  EACH(lane, WIDTH) sums[0][lane] += term[lane];
}

FUNCTION void finish(const float* sums, Index column, OPERANDS) {
#ifdef BIASES
  PUT(y + column, sums[0] + GET(bias + MOD(column, BIASES)));
#else
  PUT(y + column, sums[0]);
#endif
}
