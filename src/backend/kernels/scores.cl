// Ops on each row of scores [ROWS, CLASSES]. LANES threads share a row, and a group holds several.

// Threads past the last row repeat it, as all must reach the barriers, and write nothing.
#define TAKE_ROW                                                     \
  SHARED(float, cells[GROUP]);                                       \
  const int lane = LOCAL_ID % LANES;                                 \
  const Index dealt = GROUP_ID * (GROUP / LANES) + LOCAL_ID / LANES; \
  const bool writes = dealt < ROWS;                                  \
  const Index row = writes ? dealt : ROWS - 1;                       \
  GLOBAL const float* score = scores + row * CLASSES

#define EACH_CLASS(c) OVERLAPPED for (Index c = lane; c < CLASSES; c += LANES)

// The largest, or the sum, of the values of a row's threads; each of them gets it.
FUNCTION float combine(float value, bool largest, LOCAL float* cells) {
#if LANES > 1
  cells[LOCAL_ID] = value;
  BARRIER;
  LOCAL const float* values = cells + LOCAL_ID / LANES * LANES;
  value = values[0];
  OVERLAPPED for (int i = 1; i < LANES; ++i) {
    value = largest ? fmax(value, values[i]) : value + values[i];
  }
  BARRIER;
#endif
  return value;
}

#ifdef ENTRY_softmax
// p = softmax(scores); WITH_LOSS, also the cross-entropy against labels.
KERNEL(softmax) {
  BIND_OPERANDS;
  TAKE_ROW;
  float top = MINUS_INFINITY, total = 0.0f;
  EACH_CLASS(c) top = fmax(top, score[c]);
  top = combine(top, true, cells);
  EACH_CLASS(c) total += exp(score[c] - top);
  total = combine(total, false, cells);
  if (writes) {
    const float share = 1.0f / total;
    EACH_CLASS(c) p[row * CLASSES + c] = exp(score[c] - top) * share;
#if WITH_LOSS
    if (lane == 0) loss[row] = log(total) + (top - score[labels[row]]);
#endif
  }
}
#endif

#ifdef ENTRY_label_rank
KERNEL(label_rank) {
  BIND_OPERANDS;
  TAKE_ROW;
  const Index label = labels[row];
  const float own = score[label];
  Index ahead = 0;
  EACH_CLASS(c) ahead += score[c] > own || (score[c] == own && c > label);
  const float total = combine((float)ahead, false, cells);
  if (writes && lane == 0) rank[row] = total;
}
#endif

#ifdef ENTRY_top_k
// Each of PLACES passes finds the best class after the last one found. A NaN counts as -infinity.
KERNEL(top_k) {
  BIND_OPERANDS;
  TAKE_ROW;
  float last_score = -MINUS_INFINITY, last_class = (float)CLASSES;
#pragma unroll 1
  for (Index place = 0; place < PLACES; ++place) {
    float best_score = MINUS_INFINITY, best_class = -1.0f;
    EACH_CLASS(c) {
      const float value = fmax(score[c], MINUS_INFINITY);
      const bool later = value < last_score || (value == last_score && (float)c < last_class);
      if (later && value >= best_score) best_score = value, best_class = (float)c;
    }
    last_score = combine(best_score, true, cells);
    last_class = combine(best_score == last_score ? best_class : -1.0f, true, cells);
    if (writes && lane == 0) classes[row * PLACES + place] = last_class;
  }
}
#endif
