#include "serving/requests/http_bodies.h"

#include <fmt/ranges.h>

#include <charconv>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "base/json.h"
#include "core/lists.h"
#include "data/formats/json_scalar.h"

namespace lockstep {
namespace {

namespace ondemand = simdjson::ondemand;

constexpr size_t kMostAxes = 8;

std::optional<ondemand::value> member(ondemand::object& object, std::string_view name) {
  ondemand::value value;
  const simdjson::error_code error = object[name].get(value);
  if (error == simdjson::NO_SUCH_FIELD) return std::nullopt;
  if (error != simdjson::SUCCESS) throw simdjson::simdjson_error(error);
  return value;
}

std::optional<ondemand::value> parameter(ondemand::object& object, std::string_view name) {
  std::optional<ondemand::value> parameters = member(object, "parameters");
  if (!parameters || parameters->is_null()) return std::nullopt;
  ondemand::object all = parameters->get_object();
  return member(all, name);
}

// Asking for its type would fail on NaN.
bool is_array(ondemand::value& value) { return value.raw_json_token().starts_with('['); }

// The parser checks only what it visits, and looking a member up is not safe in a malformed text.
// NOLINTNEXTLINE(misc-no-recursion)
void check_syntax(ondemand::value value, size_t depth) {
  if (depth > 2 * kMostAxes) throw simdjson::simdjson_error(simdjson::DEPTH_ERROR);
  if (is_array(value)) {
    for (const ondemand::value item : value.get_array()) check_syntax(item, depth + 1);
  } else if (value.raw_json_token().starts_with('{')) {
    for (ondemand::field field : value.get_object()) check_syntax(field.value(), depth + 1);
  } else {
    text_of_scalar(value);
  }
}

void add_scalar(ondemand::value& value, InputColumn& column) {
  const std::string_view text = text_of_scalar(value);
  // Clients print a float with the digits of a double.
  float single = 0;
  const char* end = text.data() + text.size();
  if (column.float_bits() == std::numeric_limits<float>::digits && !text.empty()) {
    const auto [stop, error] = std::from_chars(text.data(), end, single);
    if (error == std::errc() && stop == end) return column.add_number(single);
  }
  column.add(text);
}

// NOLINTNEXTLINE(misc-no-recursion)
void add_flattened(ondemand::value& value, InputColumn& column, size_t axes) {
  if (!is_array(value)) return add_scalar(value, column);
  if (axes == 0) column.refuse("has more nested lists than its shape has axes");
  for (ondemand::value item : value.get_array()) add_flattened(item, column, axes - 1);
}

void add_data(ondemand::value& data, InputColumn& column, size_t axes) {
  for (ondemand::value row : data.get_array()) {
    const bool is_list = axes == 1 && is_array(row);
    if (is_list) column.begin_list();
    add_flattened(row, column, std::max<size_t>(axes, 2) - 1);
    if (is_list) column.end_list();
  }
}

InputColumn read_input(ondemand::object& input, std::string_view& binary, std::string& place) {
  const auto need = [&](std::string_view name) {
    if (const std::optional<ondemand::value> value = member(input, name)) return *value;
    throw InputError("{} lacks \"{}\"", place, name);
  };
  const std::string name(need("name").get_string().value());
  place = "input " + quote(name);
  std::vector<int64_t> shape;
  ondemand::value sizes = need("shape");
  for (const int64_t size : sizes.get_array()) {
    if (shape.size() == kMostAxes) throw InputError("{} has over {} axes", place, kMostAxes);
    shape.push_back(size);
  }
  InputColumn column(name, need("datatype").get_string().value(), shape);
  if (std::optional<ondemand::value> size = parameter(input, "binary_data_size")) {
    const uint64_t bytes = size->get_uint64();
    if (bytes > binary.size()) column.refuse("has a binary_data_size that passes the body's end");
    column.add_binary(binary.substr(0, bytes));
    binary.remove_prefix(bytes);
  } else {
    ondemand::value data = need("data");
    add_data(data, column, shape.size());
  }
  column.finish();
  return column;
}

HttpInferRequest read_request(ondemand::object& root, std::string_view binary, std::string& place) {
  HttpInferRequest parsed;
  std::optional<ondemand::value> inputs = member(root, "inputs");
  if (!inputs) throw InputError("the request lacks \"inputs\"");
  for (ondemand::object input : inputs->get_array()) {
    std::vector<InputColumn>& columns = parsed.request.inputs;
    require_few_inputs(columns.size() + 1);
    place = fmt::format("input number {}", columns.size() + 1);
    columns.push_back(read_input(input, binary, place));
  }
  place = "the request";
  if (!binary.empty())
    throw InputError("the body has {} bytes that no binary_data_size accounts for", binary.size());
  if (auto id = member(root, "id"); id && !id->is_null())
    parsed.request.id = id->get_string().value();
  if (auto all = parameter(root, "binary_data_output"); all && all->get_bool().value())
    parsed.binary = {kScoresName, kItemsName};
  if (auto outputs = member(root, "outputs"); outputs && !outputs->is_null()) {
    for (ondemand::object output : outputs->get_array()) {
      const std::string name(output["name"].get_string().value());
      parsed.request.ask_for(name);
      if (auto own = parameter(output, "binary_data"))
        own->get_bool().value() ? void(parsed.binary.insert(name))
                                : void(parsed.binary.erase(name));
    }
  }
  return parsed;
}

}  // namespace

HttpInferRequest parse_infer_body(std::string_view body, std::optional<size_t> json_bytes) {
  if (json_bytes > body.size()) throw InputError("{} passes the body's end", kJsonLengthHeader);
  const simdjson::padded_string json(body.substr(0, json_bytes.value_or(body.size())));
  std::string place = "the request";
  try {
    ondemand::parser parser;
    ondemand::document document = parser.iterate(json);
    for (ondemand::field field : document.get_object()) check_syntax(field.value(), 0);
    document.rewind();
    ondemand::object root = document.get_object();
    return read_request(root, body.substr(json.size()), place);
  } catch (const simdjson::simdjson_error& error) {
    throw InputError("{} is not the JSON of the Open Inference Protocol: {}", place, error.what());
  }
}

HttpInferResponse infer_body(const std::string& model, const HttpInferRequest& asked,
                             const InferResult& result) {
  HttpInferResponse response;
  std::string& body = response.body;
  const auto out = std::back_inserter(body);
  fmt::format_to(out, R"({{"model_name": {}, "model_version": "{}", )", json_line(model),
                 result.version);
  if (!asked.request.id.empty()) fmt::format_to(out, R"("id": {}, )", json_line(asked.request.id));
  std::vector<std::string> outputs;
  std::string binary;
  const auto add = [&](const char* name, const char* datatype, auto bytes_of, const auto& values,
                       const auto& text_of) {
    if (values.empty() || !asked.request.wants(name)) return;
    std::string& text =
        outputs.emplace_back(fmt::format(R"({{"name": "{}", "datatype": "{}", "shape": [{}, {}], )",
                                         name, datatype, result.rows(), result.width));
    if (asked.binary.contains(name)) {
      const std::string bytes = (result.*bytes_of)();
      text += fmt::format(R"("parameters": {{"binary_data_size": {}}}}})", bytes.size());
      binary += bytes;
    } else {
      text += fmt::format(R"("data": [{}]}})", fmt::join(map_each(values, text_of), ", "));
    }
  };
  add(kScoresName, "FP32", &InferResult::scores_bytes, result.scores,
      [](float score) { return std::isfinite(score) ? fmt::format("{}", score) : "null"; });
  add(kItemsName, "BYTES", &InferResult::items_bytes, result.items,
      [](const std::string& item) { return json_line(item); });
  fmt::format_to(out, R"("outputs": [{}]}})", fmt::join(outputs, ", "));
  if (!binary.empty()) response.json_bytes = body.size();
  body += binary.empty() ? "\n" : binary;
  return response;
}

}  // namespace lockstep
