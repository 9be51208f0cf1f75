// The module `_lionet`: the library's public functions, for the package `lionet` alone.
#include <google/protobuf/text_format.h>
#include <google/protobuf/util/json_util.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <csignal>
#include <exception>

#include "base/build_info.h"
#include "lionet/job.pb.h"
#include "lionet/parameters.h"
#include "lionet/predict.h"

namespace lionet {
namespace {

namespace py = pybind11;
using Unlocked = py::call_guard<py::gil_scoped_release>;

// Messages and class names quote the user's files, which need not be UTF-8.
py::object Decoded(const std::string& text) {
  return py::bytes(text).attr("decode")("utf-8", "replace");
}

void Translate(std::exception_ptr thrown) {  // NOLINT(performance-unnecessary-value-param)
  const auto set_error = [](const char* name, const py::object& argument) {
    PyErr_SetObject(py::module_::import("lionet.errors").attr(name).ptr(), argument.ptr());
  };
  try {
    if (thrown) std::rethrow_exception(thrown);
  } catch (const Interrupted& stop) {
    set_error("Interrupted", py::int_(stop.signal()));
  } catch (const Error& error) {
    set_error(error.kind() == Error::Kind::kBadInput ? "BadInput" : "RunFailed",
              Decoded(error.what()));
  }
}

std::string JobText(const std::string& json) {
  JobProto job;
  if (const auto status = google::protobuf::util::JsonStringToMessage(json, &job); !status.ok()) {
    throw Error(Error::Kind::kBadInput, "in the job's fields: " + std::string(status.message()));
  }
  std::string text;
  google::protobuf::TextFormat::PrintToString(job, &text);
  return text;
}

// An exception in `report` stops the job with a checkpoint, and is returned with the result.
py::tuple TrainReporting(RunOptions options, const py::function& report) {
  py::object failure = py::none();
  options.on_metrics = [&](const Metrics& metrics) {
    const py::gil_scoped_acquire lock;
    try {
      if (failure.is_none()) report(metrics);
    } catch (const py::error_already_set& error) {
      failure = error.value();
      if (error.trace()) PyException_SetTraceback(failure.ptr(), error.trace().ptr());
      std::raise(SIGTERM);
    }
  };
  const TrainResult result = [&] {
    const py::gil_scoped_release unlock;
    return Train(options);
  }();
  return py::make_tuple(result, failure);
}

// From the bytes of float32 values.
ParameterValues MakeArray(const Shape& shape, std::string_view bytes) {
  ParameterValues array{shape, std::vector<float>(bytes.size() / sizeof(float))};
  bytes.copy(reinterpret_cast<char*>(array.values.data()), array.values.size() * sizeof(float));
  return array;
}

// The bytes of the outputs, as float32 or as the doubles that the model needs; their shape; and
// where each sample came from.
py::tuple PredictFiles(Predictor& predictor, const std::map<std::string, std::string>& paths) {
  const bool doubles = predictor.needs_double();
  std::string outputs;
  Shape shape;
  py::list sources;
  const auto visit = [&](const Prediction& one) {
    shape = one.shape;
    shape.insert(shape.begin(), one.count);
    const auto bytes = doubles ? std::as_bytes(one.doubles) : std::as_bytes(one.values);
    outputs.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    const py::gil_scoped_acquire lock;
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    sources.append(Decoded(one.source));
  };
  {
    const py::gil_scoped_release unlock;
    predictor.RunFiles(paths, visit);
  }
  return py::make_tuple(py::bytearray(outputs), shape, sources);
}

py::list OutputNames(const Predictor& predictor) {
  py::list names;
  for (const std::string& name : predictor.output_names()) names.append(Decoded(name));
  return names;
}

void Define(py::module_& module) {
  py::register_local_exception_translator(Translate);
  py::class_<RunOptions>(module, "RunOptions")
      .def(py::init())
      .def_readwrite("job", &RunOptions::job)
      .def_readwrite("set", &RunOptions::set)
      .def_readwrite("plugins", &RunOptions::plugins)
      .def_readwrite("workspace", &RunOptions::workspace)
      .def_readwrite("steps", &RunOptions::steps)
      .def_readwrite("batch", &RunOptions::batch)
      .def_readwrite("micro_batch", &RunOptions::micro_batch)
      .def_readwrite("device", &RunOptions::device)
      .def_readwrite("precision", &RunOptions::precision)
      .def_readwrite("workers", &RunOptions::workers)
      .def_readwrite("servers", &RunOptions::servers)
      .def_readwrite("threads", &RunOptions::threads)
      .def_readwrite("hostfile", &RunOptions::hostfile)
      .def_readwrite("launcher", &RunOptions::launcher)
      .def_readwrite("join", &RunOptions::join)
      .def_readwrite("resume", &RunOptions::resume)
      .def_readwrite("overwrite", &RunOptions::overwrite)
      .def_readwrite("checkpoint", &RunOptions::checkpoint)
      .def_readwrite("program", &RunOptions::program);
  py::class_<Metrics>(module, "Metrics")
      .def_readonly("phase", &Metrics::phase)
      .def_readonly("step", &Metrics::step)
      .def_readonly("samples", &Metrics::samples)
      .def_readonly("values", &Metrics::values)
      .def_readonly("details", &Metrics::details);
  py::class_<TrainResult>(module, "TrainResult")
      .def_readonly("step", &TrainResult::step)
      .def_readonly("checkpoint", &TrainResult::checkpoint)
      .def_readonly("test", &TrainResult::test)
      .def_readonly("signal", &TrainResult::signal)
      .def_readonly("stopped_early", &TrainResult::stopped_early);
  // A plain buffer, as pybind11's own arrays work with NumPy 2 only from its release 2.12.
  py::class_<ParameterValues>(module, "Array", py::buffer_protocol())
      .def(py::init(&MakeArray))
      .def_readonly("shape", &ParameterValues::shape)
      .def_buffer([](ParameterValues& array) {
        return py::buffer_info(array.values.data(), std::ssize(array.values));
      });
  py::class_<Predictor>(module, "Predictor")
      .def(py::init<const RunOptions&, const std::optional<std::string>&>())
      .def("input_names", &Predictor::input_names)
      .def("input_shapes", &Predictor::input_shapes)
      .def("needs_double", &Predictor::needs_double)
      .def("output_shape", &Predictor::output_shape)
      .def("output_names", OutputNames)
      .def("run_files", PredictFiles);
  module.def("version", Version);
  module.def("program", [] { return InstalledProgram().string(); });
  module.def("job_text", JobText);
  module.def("train", TrainReporting);
  module.def(
      "test", [](const RunOptions& options) { return Test(options); }, Unlocked());
  module.def("read_parameters", ReadParameters, Unlocked());
  module.def("write_parameters", WriteParameters, Unlocked());
}

}  // namespace
}  // namespace lionet

PYBIND11_MODULE(_lionet, module) { lionet::Define(module); }
