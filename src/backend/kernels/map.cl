// Element-wise expressions. A thread takes WIDTH neighbouring elements, and runs the same scalar
// code on each, so their bits do not depend on WIDTH. The plan generates three macros:
//   LOAD_RUNS      reads the inputs that lie in runs like the outputs'
//   COMPUTE        sets results[output][lane] for element i
//   STORE_RESULTS  writes them, after every read, as an output may be an input

// The last thread's run is short if WIDTH does not divide COUNT.
FUNCTION void load_run(float* to, GLOBAL const float* from, Index left) {
  if (COUNT % WIDTH == 0 || left >= WIDTH) {
    load(to, from, WIDTH);
  } else {
    EACH(lane, WIDTH) to[lane] = from[lane < left ? lane : 0];
  }
}

FUNCTION void store_run(GLOBAL float* to, const float* from, Index left) {
  if (COUNT % WIDTH == 0 || left >= WIDTH) {
    store(to, from, WIDTH);
  } else {
    EACH(lane, WIDTH) if (lane < left) to[lane] = from[lane];
  }
}

#define MIX(bits) x0 += x1, x1 = ROTATE_LEFT(x1, bits##u) ^ x0
#define EVEN_ROUNDS MIX(13), MIX(15), MIX(26), MIX(6)
#define ODD_ROUNDS MIX(17), MIX(29), MIX(16), MIX(24)

// UnitInterval(Threefry(key, x0, x1)[0]) of lionet/random.h.
FUNCTION float draw(uint k0, uint k1, uint x0, uint x1) {
  const uint k2 = k0 ^ k1 ^ 0x1BD11BDAu;
  x0 += k0, x1 += k1;
  EVEN_ROUNDS, x0 += k1, x1 += k2 + 1;
  ODD_ROUNDS, x0 += k2, x1 += k0 + 2;
  EVEN_ROUNDS, x0 += k0, x1 += k1 + 3;
  ODD_ROUNDS, x0 += k1, x1 += k2 + 4;
  EVEN_ROUNDS, x0 += k2;
  return (float)(x0 >> 8) * (1.0f / 16777216.0f);
}

KERNEL(map) {
  BIND_OPERANDS;
  TAKE_ELEMENTS;
  const Index left = COUNT - first;
  LOAD_RUNS;
  float results[OUTPUTS][WIDTH];
  EACH(lane, WIDTH) {
    const Index i = COUNT % WIDTH == 0 || lane < left ? first + lane : first;
    COMPUTE;
  }
  STORE_RESULTS;
}
