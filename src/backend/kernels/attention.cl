// Attention and its gradient, after random.cl, attention_tiles.cl and one of the files that
// multiply tiles. Scores exist only a tile at a time, and the gradient makes them again from each
// query's log_sum.
//
// A group owns TILE steps of one head of one sequence, as queries or as keys, and walks over tiles
// of the other side. No two groups write to one place.

// Where a step of a head starts in the tensor Q, K, V or Y, or in its gradient; and its log_sum.
#define IN(tensor, head, step) \
  (sequence * tensor##_SEQUENCE + (head)*tensor##_HEAD + (step)*tensor##_STEP)
#define IN_STATISTICS(step) \
  ((sequence * HEADS + head) * QUERY_STEPS + LESSER(step, QUERY_STEPS - 1))

#define QUERIES(from) steps(queries + IN(Q, head, from), Q_STEP, QUERY_STEPS - (from))
#define KEYS(from) steps(keys + IN(K, key_head, from), K_STEP, length - (from))
#define VALUES(from) steps(values + IN(V, key_head, from), V_STEP, length - (from))
#define GRADIENTS(from) steps(dy + IN(Y, head, from), Y_STEP, QUERY_STEPS - (from))

#ifdef HAS_LENGTHS
#define LENGTH CLAMPED(lengths[sequence], 1, KEY_STEPS)
#else
#define LENGTH KEY_STEPS
#endif

#ifdef HAS_OFFSET
#define OFFSET CLAMPED(first_place[0], 0, KEY_STEPS - QUERY_STEPS)
#else
#define OFFSET 0
#endif

#define IN_KEYS(key) (sequence * KEY_STEPS + LESSER(key, KEY_STEPS - 1))
#define BEYOND (KEY_STEPS + QUERY_STEPS)

// The begin and the end of the segment around a place.
#ifdef HAS_SEGMENTS
#define RUN_BEGIN(place) ((GLOBAL const int*)runs)[2 * IN_KEYS(place)]
#define RUN_END(place) ((GLOBAL const int*)runs)[2 * IN_KEYS(place) + 1]
#else
#define RUN_BEGIN(place) 0
#define RUN_END(place) BEYOND
#endif

#ifdef HAS_MASK
#define UNMASKED(key) (mask[IN_KEYS(key)] != 0)
#else
#define UNMASKED(key) true
#endif

// The range of places that share a segment and a window with this one. The relation is symmetric,
// so it gives a query's keys and also a key's queries.
#define NEAR_BEGIN(place) GREATER(RUN_BEGIN(place), WINDOW ? (place)-WINDOW + 1 : 0)
#define NEAR_END(place) LESSER(RUN_END(place), WINDOW ? (place) + WINDOW : BEYOND)
#define KEYS_END(place) LESSER(LESSER(length, NEAR_END(place)), CAUSAL ? (place) + 1 : BEYOND)

#define SEES(query, key) \
  ((key) >= NEAR_BEGIN((query) + shift) && (key) < KEYS_END((query) + shift) && UNMASKED(key))

// Under a causal mask the last queries and the first keys have most to do, so they start first.
#define TAKE_TILE(heads, count, backwards)                                        \
  SHARED(float, a[TILE * PITCH]);                                                 \
  SHARED(float, b[TILE * PITCH]);                                                 \
  const Index own_head = MOD(GROUP_ID, heads);                                    \
  const Index sequence = MOD(DIV(GROUP_ID, heads), BATCH);                        \
  const Index turn = DIV(GROUP_ID, (heads)*BATCH);                                \
  const Index own = (backwards ? CEIL_DIV(count, TILE) - 1 - turn : turn) * TILE; \
  const Index length = LENGTH, shift = OFFSET

// The group's queries see only the keys from `other` up to `end`.
#define TAKE_QUERIES                                                       \
  TAKE_TILE(HEADS, QUERY_STEPS, true);                                     \
  const Index head = own_head, key_head = DIV(head, HEADS / KEY_HEADS);    \
  const Index end = KEYS_END(LESSER(own + TILE, QUERY_STEPS) - 1 + shift); \
  Index other = NEAR_BEGIN(own + shift)

#ifdef DROPOUT
#define KEEP(query, key)                                                      \
  (draw((uint)counter[0] ^ STREAM_LOW, (uint)counter[1] ^ STREAM_HIGH,        \
        ((uint)head * QUERY_STEPS + (uint)(query)) * KEY_STEPS + (uint)(key), \
        (uint)counter[2] + (uint)sequence) < DROPOUT                          \
       ? 0.0f                                                                 \
       : 1.0f / (1.0f - DROPOUT))
#else
#define KEEP(query, key) 1.0f
#endif

#ifdef ENTRY_attention
// A query's sums are kept relative to its greatest score so far, and shrink when that rises. It
// starts finite, so that hidden keys alone give no NaN.
KERNEL(attention) {
  BIND_OPERANDS;
  TAKE_QUERIES;
  DECLARE_SUMS(sums);
  float peak[ROWS], total[ROWS];
  EACH(i, ROWS) peak[i] = FLOAT_BITS(0xff7fffffu), total[i] = 0.0f;
  ROLLED do {
    float s[ROWS][SPOTS], higher[ROWS];
    dots(s, QUERIES(own), KEYS(other), a, b);
    EACH(i, ROWS) {
      higher[i] = peak[i];
      EACH(j, SPOTS) {
        s[i][j] = SEES(own + OWN(i), other + OTHER(j)) ? s[i][j] * SCALE : MINUS_INFINITY;
        higher[i] = fmax(higher[i], s[i][j]);
      }
    }
    combine(higher, true, a);
    EACH(i, ROWS) {
      const float shrink = WEIGHT_EXP(peak[i] - higher[i]);
      peak[i] = higher[i], total[i] *= shrink;
      EACH_CHUNK(chunk) EACH(e, SPOTS) sums[chunk][i][e] *= shrink;
      EACH(j, SPOTS) {
        const float p = WEIGHT_EXP(s[i][j] - peak[i]);
        total[i] += p;
        s[i][j] = p * KEEP(own + OWN(i), other + OTHER(j));
      }
    }
    mix(sums, s, VALUES(other), false, a, b);
    other += TILE;
  } while (other < end);

  combine(total, false, a);
  EACH(i, ROWS) {
    const float share = total[i] == 0.0f ? 0.0f : 1.0f / total[i];
    EACH_CHUNK(chunk) EACH(e, SPOTS) sums[chunk][i][e] *= share;
    if (OTHER(0) == 0 && own + OWN(i) < QUERY_STEPS) {
      log_sum[IN_STATISTICS(own + OWN(i))] = total[i] == 0.0f ? 0.0f : peak[i] + log(total[i]);
    }
  }
  store_rows(y + IN(Y, head, own), Y_STEP, QUERY_STEPS - own, sums);
}
#endif

#ifdef ENTRY_attention_grad_queries
// Also leaves each query's dy . y in `deltas`, for the next kernel.
KERNEL(attention_grad_queries) {
  BIND_OPERANDS;
  TAKE_QUERIES;
  float delta[ROWS], level[ROWS];
  EACH(i, ROWS) {
    const Index query = LESSER(own + OWN(i), QUERY_STEPS - 1);
    level[i] = log_sum[IN_STATISTICS(query)], delta[i] = 0.0f;
    for (int feature = OTHER(0) * WIDTH; feature < DEPTH; feature += SIDE * WIDTH) {
      LOAD(gradient, dy + IN(Y, head, query) + feature);
      LOAD(value, y + IN(Y, head, query) + feature);
      EACH(lane, WIDTH) delta[i] += gradient[lane] * value[lane];
    }
  }
  combine(delta, false, a);
  EACH(i, ROWS) {
    if (OTHER(0) == 0 && own + OWN(i) < QUERY_STEPS) deltas[IN_STATISTICS(own + OWN(i))] = delta[i];
  }

  DECLARE_SUMS(dq);
  ROLLED do {
    float s[ROWS][SPOTS], ds[ROWS][SPOTS];
    dots(ds, GRADIENTS(own), VALUES(other), a, b);
    dots(s, QUERIES(own), KEYS(other), a, b);
    EACH(i, ROWS) EACH(j, SPOTS) {
      const Index query = own + OWN(i), key = other + OTHER(j);
      const float p =
          query < QUERY_STEPS && SEES(query, key) ? WEIGHT_EXP(s[i][j] * SCALE - level[i]) : 0.0f;
      ds[i][j] = SCALE * p * (KEEP(query, key) * ds[i][j] - delta[i]);
    }
    mix(dq, ds, KEYS(other), true, a, b);
    other += TILE;
  } while (other < end);
  store_rows(query_gradients + IN(Q, head, own), Q_STEP, QUERY_STEPS - own, dq);
}
#endif

#ifdef ENTRY_attention_grad_keys
// Sums over the heads that share these keys, one after another.
KERNEL(attention_grad_keys) {
  BIND_OPERANDS;
  TAKE_TILE(KEY_HEADS, KEY_STEPS, false);
  // Only the queries from `begin` up to `end` see the group's keys.
  const Index begin = GREATER((CAUSAL ? own : NEAR_BEGIN(own)) - shift, 0);
  const Index end = own < length ? LESSER(NEAR_END(own + TILE - 1) - shift, QUERY_STEPS) : 0;
  const Index key_head = own_head;
  DECLARE_SUMS(dk);
  DECLARE_SUMS(dv);
  Index head = key_head * (HEADS / KEY_HEADS), other = begin;
  ROLLED do {
    float s[ROWS][SPOTS], ds[ROWS][SPOTS];
    dots(s, KEYS(own), QUERIES(other), a, b);
    dots(ds, VALUES(own), GRADIENTS(other), a, b);
    EACH(j, SPOTS) {
      const Index query = other + OTHER(j);
      const float level = log_sum[IN_STATISTICS(query)], delta = deltas[IN_STATISTICS(query)];
      EACH(i, ROWS) {
        const Index key = own + OWN(i);
        const float p =
            query < QUERY_STEPS && SEES(query, key) ? WEIGHT_EXP(s[i][j] * SCALE - level) : 0.0f;
        const float keep = KEEP(query, key);
        ds[i][j] = SCALE * p * (keep * ds[i][j] - delta);
        s[i][j] = p * keep;
      }
    }
    mix(dv, s, GRADIENTS(other), true, a, b);
    mix(dk, ds, QUERIES(other), false, a, b);
    other += TILE;
    head += other < end ? 0 : 1;
    other = other < end ? other : begin;
  } while (head < (key_head + 1) * (HEADS / KEY_HEADS));
  store_rows(key_gradients + IN(K, key_head, own), K_STEP, KEY_STEPS - own, dk);
  store_rows(value_gradients + IN(V, key_head, own), V_STEP, KEY_STEPS - own, dv);
}
#endif
