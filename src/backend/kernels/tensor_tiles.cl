// The products of attention_tiles.cl on tensor cores, with operands rounded to tf32. It is CUDA
// alone, from compute capability 8.0. TILE is 64, SIDE 4 and ROWS 2, so a warp has 16 own rows.
//
// One instruction multiplies 16 x 8 by 8 x 8. Which rows, columns and terms of a tile it takes is
// free to choose. They are chosen so that a thread already holds its share of the own rows and of
// the weights, and reads the other side from the tile b in runs of 4, free of bank conflicts.

#define WEIGHT_EXP quick_exp
// Which of 8 columns this thread supplies. It gets the sums of columns OTHER(0) and OTHER(1).
#define SUPPLIED (LOCAL_ID % 32 / 8 + LOCAL_ID / 4 % 2 * 4)

// The instruction cuts off the last 13 bits, so adding the highest of them rounds.
FUNCTION float operand(float number) {
  return fmaf(FLOAT_BITS(BITS_OF(number) & 0xff800000u), 0x1p-11f, number);
}

// The 4 threads of a row each bring two terms: left[i][term] and the next one, by `first` and
// `second`. The products are added to sums[i][column] and sums[i][next_column].
FUNCTION void multiply(float sums[2][SPOTS], int column, int next_column, float left[2][SPOTS],
                       int term, float first, float second) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3},"
      " {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0][column]), "+f"(sums[0][next_column]), "+f"(sums[1][column]),
        "+f"(sums[1][next_column])
      : "r"(BITS_OF(left[0][term])), "r"(BITS_OF(left[1][term])), "r"(BITS_OF(left[0][term + 1])),
        "r"(BITS_OF(left[1][term + 1])), "r"(BITS_OF(first)), "r"(BITS_OF(second)));
}

FUNCTION void replace(float* tile, Steps from, int chunk) {
  BARRIER;
  stage(tile, from, chunk);
  BARRIER;
}

FUNCTION void dots(float products[2][SPOTS], Steps own, Steps other, float* a, float* b) {
  EACH(i, 2) EACH(j, SPOTS) products[i][j] = 0.0f;
  EACH_CHUNK(chunk) {
    float left[2][SPOTS];
    EACH(i, 2) EACH(run, SPOTS / WIDTH) {
      load_features(left[i] + run * WIDTH, own, OWN(i), FEATURE(chunk, run * WIDTH));
    }
    replace(b, other, chunk);
    if (!IS_NARROW(own.start)) EACH(i, 2) EACH(e, SPOTS) left[i][e] = operand(left[i][e]);
    EACH(run, 4) if (chunk * TILE + 16 * run < DEPTH) EACH(block, 8) {
      float right[4];
      load_local(right, b + (8 * block + SUPPLIED) * PITCH + FEATURE(0, 4 * run), 4);
      multiply(products, 2 * block, 2 * block + 1, left, 4 * run, right[0], right[1]);
      multiply(products, 2 * block, 2 * block + 1, left, 4 * run + 2, right[2], right[3]);
    }
  }
}

FUNCTION void mix(float sums[CHUNKS][2][SPOTS], float weights[2][SPOTS], Steps other, bool again,
                  float* a, float* b) {
  EACH(i, 2) EACH(j, SPOTS) weights[i][j] = operand(weights[i][j]);
  EACH_CHUNK(chunk) {
    if (CHUNKS > 1 || !again) replace(b, other, chunk);
    EACH(block, 8) EACH(part, 2) if (chunk * TILE + 32 * part < DEPTH) {
      float right[2][4];
      EACH(j, 2)
      load_local(right[j], b + OTHER(2 * block + j) * PITCH + 32 * part + 4 * SUPPLIED, 4);
      EACH(e, 4) {
        multiply(sums[chunk], 8 * part + e, 8 * part + 4 + e, weights, 2 * block, right[0][e],
                 right[1][e]);
      }
    }
  }
}

FUNCTION void combine(float values[2], bool largest, float* a) {
  EACH(i, 2) EACH(step, 2) {
    const float other = __shfl_xor_sync(~0u, values[i], 1 << step);
    values[i] = largest ? fmax(values[i], other) : values[i] + other;
  }
}
