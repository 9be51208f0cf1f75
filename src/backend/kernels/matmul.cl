// For gemm.cl: dense matrices, each stored along K or along its other axis.

FUNCTION Index depth(Index batch) { return K; }

FUNCTION bool find_a(Index batch, Index m, Index k, Index* at) {
  *at = batch * M * K + (A_ALONG_K ? m * K + k : k * M + m);
  return true;
}

FUNCTION bool find_b(Index batch, Index n, Index k, Index* at) {
  *at = batch * N * K + (B_ALONG_K ? n * K + k : k * N + n);
  return true;
}

FUNCTION bool find_y(Index batch, Index m, Index n, Index* at) {
  *at = (batch * M + m) * N + n;
  return true;
}
