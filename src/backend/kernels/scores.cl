// Ops on each row of scores [ROWS, LENGTH], after rows.cl.

#define SCORE(c) GET(scores + row * LENGTH + (c))
#define EACH_CLASS(c) OVERLAPPED for (Index c = lane; c < LENGTH; c += LANES)

// Adds up a thread's terms. A long chain, as in a small work group, carries its rounding errors along.
#if LENGTH / LANES > 256
#define ADD_EACH_CLASS(sum, term)            \
  {                                          \
    float lost = 0.0f;                       \
    EACH_CLASS(c) {                          \
      const float addend = (term) - lost;    \
      const float next = sum + addend;       \
      lost = (next - sum) - addend;          \
      sum = next;                            \
    }                                        \
  }
#else
#define ADD_EACH_CLASS(sum, term) EACH_CLASS(c) sum += (term)
#endif

// Declares the row's greatest score and the sum of exp(score - top).
#define FIND_TOP_AND_TOTAL                    \
  float top = MINUS_INFINITY, total = 0.0f;   \
  EACH_CLASS(c) top = fmax(top, SCORE(c));    \
  top = combine(top, true, cells);            \
  ADD_EACH_CLASS(total, exp(SCORE(c) - top)); \
  total = combine(total, false, cells)

#ifdef ENTRY_softmax
KERNEL(softmax) {
  BIND_OPERANDS;
  TAKE_ROW;
  FIND_TOP_AND_TOTAL;
  if (writes) {
    const float share = 1.0f / total;
    EACH_CLASS(c) p[row * LENGTH + c] = exp(SCORE(c) - top) * share;
  }
}
#endif

#ifdef ENTRY_softmax_loss
KERNEL(softmax_loss) {
  BIND_OPERANDS;
  TAKE_ROW;
  FIND_TOP_AND_TOTAL;
  float below = top - SCORE(labels[row]);
#ifdef SMOOTHING
  float all_below = 0.0f;
  ADD_EACH_CLASS(all_below, top - SCORE(c));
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
  const Index label = labels[row];
  const float own = SCORE(label);
  Index ahead = 0;
  EACH_CLASS(c) ahead += SCORE(c) > own || (SCORE(c) == own && c > label);
  const float total = combine((float)ahead, false, cells);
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
    if (writes && lane == 0) classes[row * PLACES + place] = last_class;
  }
}
#endif
