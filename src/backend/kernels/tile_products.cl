// The products of attention_tiles.cl in float32, where SPOTS is 4. Each function begins with a
// barrier, as the tiles a and b may still be in use.

#define WEIGHT_EXP exp
#define EACH_FOURTH(i, end) UNROLLED(4) for (int i = 0; i < (end); i += 4)

FUNCTION float operand(float number) { return number; }

FUNCTION void dots(float products[ROWS][4], Steps own, Steps other, LOCAL float* a,
                   LOCAL float* b) {
  EACH(i, ROWS) EACH(j, 4) products[i][j] = 0.0f;
#pragma unroll 1
  for (int chunk = 0; chunk < HIDDEN(CHUNKS); ++chunk) {
    BARRIER;
    stage(a, own, chunk);
    stage(b, other, chunk);
    BARRIER;
    EACH_FOURTH(d, LESSER(TILE, DEPTH)) {
      float as[ROWS][4], bs[4][4];
      EACH(i, ROWS) load_local(as[i], a + OWN(i) * PITCH + d, 4);
      EACH(j, 4) load_local(bs[j], b + OTHER(j) * PITCH + d, 4);
      EACH(e, 4) EACH(i, ROWS) EACH(j, 4) products[i][j] += as[i][e] * bs[j][e];
    }
  }
}

FUNCTION void mix(float sums[CHUNKS][ROWS][4], float weights[ROWS][4], Steps other, bool again,
                  LOCAL float* a, LOCAL float* b) {
  BARRIER;
  EACH(i, ROWS) EACH(j, 4) a[OWN(i) * PITCH + OTHER(j)] = weights[i][j];
  EACH_CHUNK(chunk) {
    if (CHUNKS > 1 || !again) stage(b, other, chunk);
    BARRIER;
    EACH_FOURTH(row, TILE) {
      float as[ROWS][4], bs[4][4];
      EACH(i, ROWS) load_local(as[i], a + OWN(i) * PITCH + row, 4);
      EACH(j, 4) load_local(bs[j], b + (row + j) * PITCH + FEATURE(0, 0), 4);
      EACH(j, 4) EACH(i, ROWS) EACH(e, 4) sums[chunk][i][e] += as[i][j] * bs[j][e];
    }
    BARRIER;
  }
}

FUNCTION void combine(float values[ROWS], bool largest, LOCAL float* a) {
  BARRIER;
  EACH(i, ROWS) a[OWN(i) * PITCH + OTHER(0)] = values[i];
  BARRIER;
  EACH(i, ROWS) {
    LOCAL const float* row = a + OWN(i) * PITCH;
    values[i] = row[0];
    OVERLAPPED for (int t = 1; t < SIDE; ++t) {
      values[i] = largest ? fmax(values[i], row[t]) : values[i] + row[t];
    }
  }
}
