// Element-wise expressions. A thread takes WIDTH neighbouring elements, and runs the same scalar
// code on each, so their bits do not depend on WIDTH. The plan generates three macros:
//   LOAD_RUNS      reads the inputs that lie in runs like the outputs'
//   COMPUTE        sets results[output][lane] for element i
//   STORE_RESULTS  writes them, after every read, as an output may be an input

// The last thread's run is short if WIDTH does not divide COUNT.
#define IS_WHOLE (COUNT % WIDTH == 0 || left >= WIDTH)

#define LOAD_RUN(name, from)                                             \
  float name[WIDTH];                                                     \
  if (IS_WHOLE) {                                                        \
    load(name, from, WIDTH);                                             \
  } else {                                                               \
    EACH(lane, WIDTH) name[lane] = GET(from + (lane < left ? lane : 0)); \
  }

#define STORE_RUN(to, from)                                        \
  if (IS_WHOLE) {                                                  \
    store(to, from, WIDTH);                                        \
  } else {                                                         \
    EACH(lane, WIDTH) if (lane < left) PUT(to + lane, from[lane]); \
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
