pkginclude_HEADERS += include/lionet/layer.h include/lionet/layer_traits.h include/lionet/updater.h

nodist_liblionet_la_SOURCES += gen/net/onnx/onnx.pb.cc

liblionet_la_SOURCES += \
  src/net/frozen_format.cc \
  src/net/initializers.cc \
  src/net/layer_call.cc \
  src/net/layer_data.cc \
  src/net/layer_metrics.cc \
  src/net/layer_sources.cc \
  src/net/layer_weights.cc \
  src/net/layers/accuracy.cc \
  src/net/layers/activation.cc \
  src/net/layers/arg_sort.cc \
  src/net/layers/attention.cc \
  src/net/layers/axes.cc \
  src/net/layers/batch_norm.cc \
  src/net/layers/channelwise.cc \
  src/net/layers/connection.cc \
  src/net/layers/convolution.cc \
  src/net/layers/cross_entropy.cc \
  src/net/layers/dice_loss.cc \
  src/net/layers/dropout.cc \
  src/net/layers/dummy.cc \
  src/net/layers/embedding.cc \
  src/net/layers/encoder.cc \
  src/net/layers/gates.cc \
  src/net/layers/group_norm.cc \
  src/net/layers/gru.cc \
  src/net/layers/image_preprocess.cc \
  src/net/layers/inner_product.cc \
  src/net/layers/input.cc \
  src/net/layers/joins.cc \
  src/net/layers/l2_normalize.cc \
  src/net/layers/layer_norm.cc \
  src/net/layers/linear_algebra.cc \
  src/net/layers/lrn.cc \
  src/net/layers/lstm.cc \
  src/net/layers/one_hot.cc \
  src/net/layers/onnx.cc \
  src/net/layers/output.cc \
  src/net/layers/pooling.cc \
  src/net/layers/positions.cc \
  src/net/layers/rbm.cc \
  src/net/layers/regression_losses.cc \
  src/net/layers/resize.cc \
  src/net/layers/rms_norm.cc \
  src/net/layers/rnn_label.cc \
  src/net/layers/scores.cc \
  src/net/layers/softmax.cc \
  src/net/layers/time_axis.cc \
  src/net/layers/window.cc \
  src/net/layout.cc \
  src/net/loss_scale.cc \
  src/net/net.cc \
  src/net/onnx/arithmetic.cc \
  src/net/onnx/call.cc \
  src/net/onnx/functions.cc \
  src/net/onnx/layout.cc \
  src/net/onnx/model.cc \
  src/net/onnx/movement.cc \
  src/net/onnx/ops_attention.cc \
  src/net/onnx/ops_elementwise.cc \
  src/net/onnx/ops_grid.cc \
  src/net/onnx/ops_image.cc \
  src/net/onnx/ops_index.cc \
  src/net/onnx/ops_norm.cc \
  src/net/onnx/ops_product.cc \
  src/net/onnx/ops_random.cc \
  src/net/onnx/ops_recurrent.cc \
  src/net/onnx/ops_reduce.cc \
  src/net/onnx/ops_resize.cc \
  src/net/onnx/ops_shape.cc \
  src/net/onnx/ops_trigonometry.cc \
  src/net/onnx/replay.cc \
  src/net/onnx/samples.cc \
  src/net/parameter_inputs.cc \
  src/net/parameter_places.cc \
  src/net/parameters.cc \
  src/net/predictions.cc \
  src/net/rounds.cc \
  src/net/schedules.cc \
  src/net/test_views.cc \
  src/net/update_graph.cc \
  src/net/updaters.cc \
  src/net/wiring.cc

test_lionet_test_SOURCES += \
  test/net/gradient_check.cc \
  test/net/gradient_test.cc \
  test/net/layer_test.cc \
  test/net/net_runner.cc \
  test/net/parameter_places_test.cc \
  test/net/parameters_test.cc \
  test/net/probe.cc \
  test/net/rbm_test.cc \
  test/net/recurrent_test.cc \
  test/net/routing_test.cc \
  test/net/tensor_layers_test.cc \
  test/net/update_test.cc \
  test/net/gradient_check.h \
  test/net/net_runner.h \
  test/net/probe.h
test_lionet_test_SOURCES += test/net/onnx_nodes_test.cc test/net/onnx_replay_test.cc
