#include "formats/onnx/graph.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/fail.h"
#include "job/phases.h"

namespace lionet {
namespace {

[[noreturn]] void RefuseBatch() { throw BadInput("what it computes depends on the batch's size"); }

// A NaN is then the same as itself.
bool SameBits(float a, float b) { return std::bit_cast<uint32_t>(a) == std::bit_cast<uint32_t>(b); }

bool IsSame(Expression a, Expression b) {
  for (size_t i = 0; i < std::min(a.code.size(), b.code.size()); ++i) {
    if (SameBits(a.code[i].constant, b.code[i].constant))
      a.code[i].constant = b.code[i].constant = 0;
  }
  return a == b;
}

class GraphTranslator {
 public:
  GraphTranslator(const Net& net, const Net& twin, const ParameterTable& table,
                  std::span<const float> block, OnnxWriter& writer)
      : net_(net), twin_(twin), block_(block), writer_(writer), values_(writer) {
    for (const Parameter& parameter : table.parameters()) {
      parameters_[parameter.shards.at(0).offset * uint64_t{sizeof(float)}] = &parameter;
    }
    AddInputs();
  }

  void Translate(size_t position) {
    const Node& node = net_.graph.nodes[position];
    if (position >= twin_.graph.nodes.size()) RefuseBatch();
    const Node& other = twin_.graph.nodes[position];
    if (node.kind.index() != other.kind.index() || node.inputs.size() != other.inputs.size() ||
        node.outputs.size() != other.outputs.size()) {
      RefuseBatch();
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      values_.Declare(node.outputs[i], Fit(net_.graph.types[node.outputs[i]].shape,
                                           twin_.graph.types[other.outputs[i]].shape));
    }
    writer_.set_layer(node.scope.layer);
    const ValueId output = node.outputs.at(0);
    if (const auto* input = node.As<node::Input>()) {
      values_.Hold(output, Read(input->location, values_.sizes(output)));
    } else if (const auto* constant = node.As<node::Constant>()) {
      values_.Hold(output, Fixed(node, constant->numbers, other.As<node::Constant>()->numbers));
    } else if (const auto* op = node.As<Op>()) {
      TranslateOp(Fit(*op, *other.As<Op>()), node, values_);
    } else {
      values_.Hold(output, values_.held(node.inputs[0]));
    }
  }

  Held Output() {
    const ValueId output = net_.graph.outputs[0].value;
    return {values_.AsFloats(output, values_.Plain(output)), values_.sizes(output)};
  }

 private:
  int64_t Fit(int64_t size, int64_t other) const {
    if (size == other) return size;
    const int64_t each = size / net_.micro_batches[0].rows;
    if (size != each * net_.micro_batches[0].rows || other != each * twin_.micro_batches[0].rows)
      RefuseBatch();
    return -each;
  }

  Sizes Fit(Shape shape, const Shape& other) const {
    if (shape.size() != other.size()) RefuseBatch();
    for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = Fit(shape[axis], other[axis]);
    if (std::ranges::count_if(shape, [](int64_t size) { return size < 0; }) > 1) RefuseBatch();
    return shape;
  }

  Op Fit(Op op, const Op& other) const {
    if (op.index() != other.index()) RefuseBatch();
    if (auto* slice = std::get_if<op::Slice>(&op)) {
      slice->start = Fit(slice->start, std::get<op::Slice>(other).start);
    }
    if (const auto* map = std::get_if<op::Map>(&op);
        map != nullptr && !IsSame(map->expression, std::get<op::Map>(other).expression)) {
      RefuseBatch();
    }
    return op;
  }

  const Feed* FeedAt(const Location& location) const {
    const auto feed = std::ranges::find(net_.feeds, location.offset, &Feed::offset);
    return location.block != NetBlock::kFeed || feed == net_.feeds.end() ? nullptr : &*feed;
  }

  // An input that is read only as indices takes integers, and of a text only the tokens that are.
  void AddInputs() {
    std::map<int, int64_t> columns;
    for (const Node& node : net_.graph.nodes) {
      const auto* input = node.As<node::Input>();
      const Feed* feed = input == nullptr ? nullptr : FeedAt(input->location);
      if (feed == nullptr) continue;
      Held& records = records_[feed->input];
      if (feed->dtype == DType::kFloat32) records.sizes = net_.graph.types[node.outputs[0]].shape;
      const int64_t read = feed->columns
                               ? feed->columns->At(feed->columns->active.end - 1).value_or(0) + 1
                               : net_.inputs[feed->input].record_size;
      columns[feed->input] = std::max(columns[feed->input], read);
    }
    for (auto& [index, records] : records_) {
      const NetInput& input = net_.inputs[index];
      records.integer = records.sizes.empty();
      if (records.integer) {
        records.sizes = {0, IsTextInput(*input.layer) ? columns[index] : input.record_size};
      }
      records.sizes[0] = Fit(net_.micro_batches[0].rows, twin_.micro_batches[0].rows);
      records.name =
          writer_.Input(records_.size() == 1 ? "input" : input.layer->name(), records.sizes,
                        records.integer ? OnnxWriter::kInt64 : OnnxWriter::kFloat);
    }
    for (auto& [index, records] : records_) {
      if (!records.integer) PrepareColumns(*net_.inputs[index].layer, records);
    }
  }

  // What a table's reader does to its columns of numbers: it fills the missing ones, which are NaN
  // here, and standardises.
  void PrepareColumns(const LayerProto& layer, Held& records) {
    const StoreProto& store = layer.store_conf();
    std::vector<float> fillings;
    std::vector<float> offsets;
    std::vector<float> scales;
    for (const ColumnFactsProto& column : store.facts().feature()) {
      const bool number = column.category().empty();
      const size_t end = offsets.size() + (number ? 1 : column.category_size());
      const double filling = store.has_fill_value() ? store.fill_value() : column.mean();
      fillings.resize(end, number ? static_cast<float>(filling) : 0);
      offsets.resize(end, number ? static_cast<float>(column.offset()) : 0);
      scales.resize(end, number ? static_cast<float>(column.scale()) : 1);
    }
    const auto stored = [&](const char* name, const std::vector<float>& numbers) {
      return writer_.Floats(layer.name() + name, {records.sizes.begin() + 1, records.sizes.end()},
                            numbers);
    };
    std::string& x = records.name;
    writer_.set_layer(layer.name());
    if (store.missing() == StoreProto::kFill && !fillings.empty()) {
      x = writer_.Call("Where", {writer_.Call("IsNaN", {x}), stored(".fill", fillings), x});
    }
    if (std::ranges::count(offsets, 0.0F) < std::ssize(offsets) ||
        std::ranges::count(scales, 1.0F) < std::ssize(scales)) {
      x = writer_.Call("Sub", {x, stored(".offset", offsets)});
      x = writer_.Call("Div", {x, stored(".scale", scales)});
    }
  }

  Held Read(const Location& location, const Sizes& sizes) {
    if (location.block == NetBlock::kOwnValues) {
      const Parameter& parameter = *parameters_.at(location.offset);
      return {.name = parameter.name,
              .numbers = block_.subspan(static_cast<size_t>(parameter.shards[0].offset),
                                        static_cast<size_t>(ElementCount(sizes)))};
    }
    const Feed* feed = FeedAt(location);
    if (feed == nullptr) throw BadInput("it draws random numbers");
    if (feed->columns) return Indices(*feed, *feed->columns);
    Held records = records_.at(feed->input);
    if (records.integer) records.limit = net_.inputs[feed->input].index_limit;
    return records;
  }

  // [steps, N].
  Held Indices(const Feed& feed, const StepMap& map) {
    const NetInput& input = net_.inputs[feed.input];
    std::string table = records_.at(feed.input).name;
    if (!records_.at(feed.input).integer) {
      table = writer_.Cast(writer_.Reshape(table, {-1, input.record_size}), OnnxWriter::kInt64);
    }
    Shape columns;
    Shape reads;
    for (int64_t step = 0; step < map.steps; ++step) {
      columns.push_back(map.At(step).value_or(0));
      reads.push_back(map.At(step) ? 1 : 0);
    }
    table = writer_.Call("Gather", {table, writer_.Integers(columns)}, {{"axis", int64_t{1}}});
    if (!map.full()) {
      table = writer_.Call("Where", {writer_.Cast(writer_.Integers(reads), OnnxWriter::kBool),
                                     table, writer_.Integer(-1)});
    }
    return {.name = writer_.Transpose(table, {1, 0}),
            .sizes = {map.steps, -1},
            .integer = true,
            .limit = map.full() ? input.index_limit : 0};
  }

  Held Fixed(const Node& node, const std::vector<float>& numbers, const std::vector<float>& other) {
    if (std::ranges::equal(numbers, other, SameBits))
      return {.name = node.scope.layer + "/constant", .numbers = numbers};
    // The one kind of constant that may grow with the batch numbers its samples.
    std::vector<float> count(other.size());
    std::iota(count.begin(), count.end(), 0.0F);
    if (numbers.size() == other.size() || other != count) RefuseBatch();
    const Sizes sizes = {Fit(std::ssize(numbers), std::ssize(other))};
    return {writer_.Count(sizes), sizes};
  }

  const Net& net_;
  const Net& twin_;
  std::span<const float> block_;
  OnnxWriter& writer_;
  OnnxValues values_;
  std::map<uint64_t, const Parameter*> parameters_;  // By their place in the block.
  std::map<int, Held> records_;  // Of the inputs that are read, by their place in the net.
};

std::string Place(const Job& job, const std::string& name) {
  const auto& layers = job.proto().neuralnet().layer();
  const auto layer = std::ranges::find(layers, name, &LayerProto::name);
  return layer == layers.end() ? job.source().path : job.Where(*layer);
}

}  // namespace

Held WriteOnnxGraph(const Job& job, const Net& net, const Net& twin, const ParameterTable& table,
                    std::span<const float> values, OnnxWriter& writer) {
  GraphTranslator translator(net, twin, table, values, writer);
  for (size_t position = 0; position < net.graph.nodes.size(); ++position) {
    try {
      translator.Translate(position);
    } catch (const Error& error) {
      const std::string& layer = net.graph.nodes[position].scope.layer;
      throw BadInput("{}: layer '{}' has no ONNX form: {}. Name an earlier layer as --layer.",
                     Place(job, layer), layer, error.what());
    }
  }
  return translator.Output();
}

}  // namespace lionet
