nobase_dist_pkgdata_DATA = \
  examples/benchmark/cifar.conf \
  examples/benchmark/lenet.conf \
  examples/benchmark/mlp.conf \
  examples/char-rnn/README.md \
  examples/char-rnn/gru.conf \
  examples/fashion-mnist/lenet.conf \
  examples/rbm/README.md \
  examples/rbm/autoencoder.conf \
  examples/rbm/rbm1.conf \
  examples/rbm/rbm2.conf \
  examples/rbm/rbm3.conf
