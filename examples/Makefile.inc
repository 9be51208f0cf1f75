nobase_dist_pkgdata_DATA = \
  examples/benchmark/cifar.conf \
  examples/benchmark/lenet.conf \
  examples/benchmark/mlp.conf \
  examples/fashion-mnist/lenet.conf
