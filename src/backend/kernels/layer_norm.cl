// Layer normalisation of x = `matrix` [rows, LENGTH]. The kernels follow rows.cl.

// Declares `name`, WIDTH of (x - centre) * factor.
#define LOAD_NORMAL(name, column, centre, factor) \
  LOAD_ROW(name, column);                         \
  EACH(i, WIDTH) name[i] = (name[i] - centre) * factor

#ifdef ENTRY_layer_norm
KERNEL(layer_norm) {
  BIND_OPERANDS;
  TAKE_ROW;
  READ_ROW;
  float centre = 0.0f, squares = 0.0f;
#if CENTERS
  EACH_RUN(c) {
    LOAD_ROW(value, c);
    EACH(i, WIDTH) centre += value[i];
  }
  centre = combine(centre, false, cells) / (float)LENGTH;
#endif
  EACH_RUN(c) {
    LOAD_NORMAL(distance, c, centre, 1.0f);
    EACH(i, WIDTH) squares += distance[i] * distance[i];
  }
  const float factor = rsqrt(combine(squares, false, cells) / (float)LENGTH + EPSILON);
  if (writes) {
    if (lane == 0) mean[row] = centre, gain[row] = factor;
    EACH_RUN(c) {
      LOAD_NORMAL(z, c, centre, factor);
      LOAD(stretch, scale + c);
      LOAD(lift, shift + c);
      EACH(i, WIDTH) z[i] = z[i] * stretch[i] + lift[i];
      store(y + row * LENGTH + c, z, WIDTH);
    }
  }
}
#endif

#ifdef ENTRY_layer_norm_grad
KERNEL(layer_norm_grad) {
  BIND_OPERANDS;
  TAKE_ROW;
  READ_ROW;
  const float centre = mean[row], factor = gain[row];
  float level = 0.0f, slope = 0.0f;
  EACH_RUN(c) {
    LOAD_NORMAL(z, c, centre, factor);
    LOAD(gradient, dy + row * LENGTH + c);
    LOAD(stretch, scale + c);
    EACH(i, WIDTH) {
      const float g = gradient[i] * stretch[i];
      level += g, slope += g * z[i];
    }
  }
  level = combine(level, false, cells) / (float)LENGTH;
  slope = combine(slope, false, cells) / (float)LENGTH;
  if (writes && lane == 0) levels[row] = level, slopes[row] = slope;
}
#endif

#ifdef ENTRY_layer_norm_grad_and_map
// The whole gradient in one pass, after epilogue.cl. A thread holds PIECES runs of a row, and of
// the Map's inputs, while the row's means are found. The GROUPS groups take the rows in turn, so
// that a thread adds up its columns' sums over many.
#define SLOTS (GROUP / LANES)
#define START(piece) (((piece)*LANES + LOCAL_ID % LANES) * WIDTH)
#define EXISTS(piece) (((piece) + 1) * LANES * WIDTH <= LENGTH || START(piece) < LENGTH)
#define TAKE_PIECE(piece)                                \
  const Index column = EXISTS(piece) ? START(piece) : 0; \
  const Index first = row * LENGTH + column;             \
  float(*runs)[WIDTH] = all_runs[piece]

KERNEL(layer_norm_grad_and_map) {
  BIND_OPERANDS;
  SHARED(float, cells[GROUP * WIDTH]);
  float sums[PIECES][MAP_SUMS + 1][WIDTH] = {{{0.0f}}};
  Index top = GROUP_ID * SLOTS;
  ROLLED do {
    const bool writes = top + LOCAL_ID / LANES < ROWS;
    const Index row = writes ? top + LOCAL_ID / LANES : ROWS - 1;
    float gradient[PIECES][WIDTH], value[PIECES][WIDTH], all_runs[PIECES][RUNS + 1][WIDTH];
    EACH(piece, PIECES) {
      TAKE_PIECE(piece);
      load(gradient[piece], dy + first, WIDTH);
      load(value[piece], matrix + first, WIDTH);
      LOAD_RUNS;
    }
    const float centre = mean[row], factor = gain[row];
    float level = 0.0f, slope = 0.0f;
    EACH(piece, PIECES) if (EXISTS(piece)) {
      LOAD(stretch, scale + START(piece));
      EACH(i, WIDTH) {
        const float g = gradient[piece][i] * stretch[i];
        level += g, slope += g * ((value[piece][i] - centre) * factor);
      }
    }
    level = combine(level, false, cells) / (float)LENGTH;
    slope = combine(slope, false, cells) / (float)LENGTH;
    EACH(piece, PIECES) if (writes && EXISTS(piece)) {
      TAKE_PIECE(piece);
      LOAD_COLUMNS;
      FINISH_RUN(sums[piece]);
    }
    top += GROUPS * SLOTS;
  } while (top < ROWS);
  EACH(piece, PIECES) {
    write_share(sums[piece], LOCAL_ID * WIDTH, SLOTS, LANES * WIDTH, GROUP_ID,
                piece * LANES * WIDTH, cells, PASS_OPERANDS);
  }
}
#endif
