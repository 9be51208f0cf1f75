// Ops on each row of scores, `matrix` [ROWS, LENGTH], after rows.cl.

#define SCORE(c) GET(matrix + row * LENGTH + (c))
#define EACH_CLASS(c) OVERLAPPED for (Index c = lane; c < LENGTH; c += LANES)
#define LOAD_SCORES(c) LOAD_ROW(score, c)

// For scores of 16 bits CUDA's quick exponential will do.
#if defined(__CUDACC__) && NARROW_ROWS
#define SCORE_EXP quick_exp
#else
#define SCORE_EXP exp
#endif

// Kahan's sum, which carries its rounding errors along: in a small work group the chains are long.
FUNCTION void add_with_carry(float* sum, float* lost, float term) {
  const float addend = term - *lost, next = *sum + addend;
  *lost = (next - *sum) - addend;
  *sum = next;
}

// How many of the classes from c on come before the label's, whose score is `own`.
FUNCTION float count_ahead(const float* score, Index c, Index label, float own) {
  float count = 0.0f;
  EACH(i, WIDTH) count += (score[i] > own) | ((score[i] == own) & (label - c < i)) ? 1.0f : 0.0f;
  return count;
}

// Finds the row's greatest score and the sum of exp(score - top), in one pass: a vocabulary's rows
// do not stay in the cache. A thread scales its sum down whenever it meets a greater score. With
// RANKS, the same pass finds the label's rank.
FUNCTION void find_top_and_total(float* top, float* total, Index row, int lane, float held[][WIDTH],
                                 LOCAL float* cells, OPERANDS) {
#ifdef RANKS
  const Index label = ranked_labels[row];
  const float own = SCORE(label);
  float ahead = 0.0f;
#endif
  // The least finite number, so that a score of -infinity is a term of 0.
  float peak = FLOAT_BITS(0xff7fffffu), sum = 0.0f, lost = 0.0f;
  EACH_RUN(c) {
    LOAD_SCORES(c);
#ifdef RANKS
    ahead += count_ahead(score, c, label, own);
#endif
    float greatest = peak, terms = 0.0f;
    EACH(i, WIDTH) greatest = fmax(greatest, score[i]);
    EACH(i, WIDTH) terms += SCORE_EXP(score[i] - greatest);
    const float factor = greatest > peak ? SCORE_EXP(peak - greatest) : 1.0f;
    peak = greatest, sum *= factor, lost *= factor;
    add_with_carry(&sum, &lost, terms);
  }
  *top = combine(peak, true, cells);
  *total = combine(sum * exp(peak - *top), false, cells);
#ifdef RANKS
  const float all_ahead = combine(ahead, false, cells);
  if (lane == 0) rank[row] = all_ahead;
#endif
}

#ifdef ENTRY_softmax
KERNEL(softmax) {
  BIND_OPERANDS;
  TAKE_ROW;
  READ_ROW;
  float top, total;
  find_top_and_total(&top, &total, row, lane, held, cells, PASS_OPERANDS);
  if (!writes) return;
  const float share = 1.0f / total;
  EACH_RUN(c) {
    LOAD_SCORES(c);
    EACH(i, WIDTH) score[i] = SCORE_EXP(score[i] - top) * share;
    store(p + row * LENGTH + c, score, WIDTH);
  }
}
#endif

#ifdef ENTRY_softmax_loss
KERNEL(softmax_loss) {
  BIND_OPERANDS;
  TAKE_ROW;
  READ_ROW;
  float top, total;
  find_top_and_total(&top, &total, row, lane, held, cells, PASS_OPERANDS);
  float below = top - SCORE(labels[row]);
#ifdef SMOOTHING
  float all_below = 0.0f, lost = 0.0f;
  EACH_RUN(c) {
    LOAD_SCORES(c);
    EACH(i, WIDTH) add_with_carry(&all_below, &lost, top - score[i]);
  }
  all_below = combine(all_below, false, cells);
  below = (1.0f - SMOOTHING) * below + SMOOTHING * (all_below / (float)LENGTH);
#endif
  if (writes && lane == 0) loss[row] = log(total) + below, peaks[row] = top, totals[row] = total;
}
#endif

#ifdef ENTRY_label_rank
KERNEL(label_rank) {
  BIND_OPERANDS;
  TAKE_ROW;
  READ_ROW;
  const Index label = labels[row];
  const float own = SCORE(label);
  float ahead = 0.0f;
  EACH_RUN(c) {
    LOAD_SCORES(c);
    ahead += count_ahead(score, c, label, own);
  }
  const float total = combine(ahead, false, cells);
  if (writes && lane == 0) rank[row] = total;
}
#endif

#ifdef ENTRY_top_k
// Each of PLACES passes finds the best class after the last one found. A NaN counts as -infinity.
KERNEL(top_k) {
  BIND_OPERANDS;
  TAKE_ROW;
  float last_score = -MINUS_INFINITY, last_class = (float)LENGTH;
#pragma unroll 1
  for (Index place = 0; place < PLACES; ++place) {
    float best_score = MINUS_INFINITY, best_class = -1.0f;
    EACH_CLASS(c) {
      const float value = fmax(SCORE(c), MINUS_INFINITY);
      const bool later = value < last_score || (value == last_score && (float)c < last_class);
      if (later && value >= best_score) best_score = value, best_class = (float)c;
    }
    last_score = combine(best_score, true, cells);
    last_class = combine(best_score == last_score ? best_class : -1.0f, true, cells);
    if (writes && lane == 0) classes[row * PLACES + place] = (int)last_class;
  }
}
#endif
