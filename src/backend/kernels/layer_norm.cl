// Layer normalisation of x [rows, LENGTH]. The kernels follow rows.cl; they go over a row several
// times, and all but the first come from the cache.

#define EACH_RUN(c) OVERLAPPED for (Index c = lane * WIDTH; c < LENGTH; c += LANES * WIDTH)

// Declares `name`, WIDTH of (x - centre) * factor.
#define LOAD_NORMAL(name, column, centre, factor) \
  LOAD(name, x + row * LENGTH + column);          \
  EACH(i, WIDTH) name[i] = (name[i] - centre) * factor

#ifdef ENTRY_layer_norm
KERNEL(layer_norm) {
  BIND_OPERANDS;
  TAKE_ROW;
  float sum = 0.0f, squares = 0.0f;
  EACH_RUN(c) {
    LOAD(value, x + row * LENGTH + c);
    EACH(i, WIDTH) sum += value[i];
  }
  const float centre = combine(sum, false, cells) / (float)LENGTH;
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
// Declares z, and g = dy scale.
#define LOAD_TERMS(c)                \
  LOAD_NORMAL(z, c, centre, factor); \
  LOAD(g, dy + row * LENGTH + c);    \
  LOAD(stretch, scale + c);          \
  EACH(i, WIDTH) g[i] *= stretch[i]

// dx = gain (g - the row's mean of g - z times the row's mean of g z).
KERNEL(layer_norm_grad) {
  BIND_OPERANDS;
  TAKE_ROW;
  const float centre = mean[row], factor = gain[row];
  float level = 0.0f, slope = 0.0f;
  EACH_RUN(c) {
    LOAD_TERMS(c);
    EACH(i, WIDTH) level += g[i], slope += g[i] * z[i];
  }
  level = combine(level, false, cells) / (float)LENGTH;
  slope = combine(slope, false, cells) / (float)LENGTH;
  if (writes) {
    EACH_RUN(c) {
      LOAD_TERMS(c);
      EACH(i, WIDTH) g[i] = factor * (g[i] - level - z[i] * slope);
      store(dx + row * LENGTH + c, g, WIDTH);
    }
  }
}
#endif

#ifdef ENTRY_reduce
// For reduce.cl: dscale = sum of dy z; dshift = sum of dy.
FUNCTION void add_terms(float sums[SUMS][WIDTH], Index row, Index column, OPERANDS) {
  const float centre = mean[row], factor = gain[row];
  LOAD_NORMAL(z, column, centre, factor);
  LOAD(gradient, dy + row * LENGTH + column);
  EACH(i, WIDTH) sums[0][i] += gradient[i] * z[i], sums[1][i] += gradient[i];
}

FUNCTION void finish(const float* sums, Index column, OPERANDS) {
  dscale[column] = sums[0];
  dshift[column] = sums[1];
}
#endif
