#include "data/formats/json_cells.h"

#include <simdjson.h>

#include "base/scan.h"
#include "data/formats/cell_items.h"
#include "data/formats/json_scalar.h"
#include "data/formats/values.h"
#include "job/limits.h"

namespace lockstep {
namespace {

namespace json = simdjson::ondemand;

bool is_compound(json::value& value) {
  const std::string_view token = value.raw_json_token();
  return token.starts_with('[') || token.starts_with('{');
}

}  // namespace

class JsonCells::Impl {
 public:
  explicit Impl(std::function<bool(const std::string&)> is_map) : is_map_(std::move(is_map)) {}

  const char* read(std::string_view line, const std::function<void(const JsonCell&)>& take) try {
    padded_.reserve(line.size() + simdjson::SIMDJSON_PADDING);
    padded_ = line;
    name_.clear();
    json::document document = parser_.iterate(padded_.data(), padded_.size(), padded_.capacity());
    add_members(document.get_object(), 1, take);
    // The parser has a location only while something is left.
    if (document.current_location().error() == simdjson::SUCCESS) {
      return "text follows the line's JSON object. Write one object on each line";
    }
    return nullptr;
  } catch (const simdjson::simdjson_error& error) {
    if (error.error() == simdjson::MEMALLOC) throw std::bad_alloc();
    if (error.error() == simdjson::UTF8_ERROR) return kJsonNotUtf8;
    if (error.error() == simdjson::DEPTH_ERROR) return "the line's objects are nested too deeply";
    return "the line is not one whole JSON object";
  }

 private:
  void add_members(json::object object, int depth,
                   const std::function<void(const JsonCell&)>& take) {
    if (depth > kMaxJsonRowDepth) throw simdjson::simdjson_error(simdjson::DEPTH_ERROR);
    const size_t prefix = name_.size();
    for (json::field member : object) {
      name_.resize(prefix);
      name_ += std::string_view(member.unescaped_key());
      json::value& value = member.value();
      if (!is_compound(value)) {
        take({name_, text_of_scalar(value), JsonCell::Kind::kValue});
      } else if (value.raw_json_token().starts_with('[') || (is_map_ && is_map_(name_))) {
        const bool is_flat = read_items(value);
        take({name_, items_, is_flat ? JsonCell::Kind::kList : JsonCell::Kind::kNested});
      } else {
        name_ += '.';
        add_members(value.get_object(), depth + 1, take);
      }
    }
  }

  // False if an item is no plain value.
  bool read_items(json::value& value) {
    items_.clear();
    bool is_flat = true;
    const auto add = [&](json::value& item) {
      is_flat &= !is_compound(item);
      if (is_flat) items_.append(text_of_scalar(item)).append(kListSeparator);
    };
    if (value.raw_json_token().starts_with('[')) {
      for (json::value item : value.get_array()) add(item);
    } else {
      for (json::field entry : value.get_object()) {
        items_.append(std::string_view(entry.unescaped_key())) += ':';
        add(entry.value());
      }
    }
    return is_flat;
  }

  std::function<bool(const std::string&)> is_map_;
  json::parser parser_;
  std::string padded_;
  std::string name_;
  std::string items_;
};

JsonCells::JsonCells(std::function<bool(const std::string&)> is_map)
    : impl_(std::make_unique<Impl>(std::move(is_map))) {}
JsonCells::~JsonCells() = default;

const char* JsonCells::read(std::string_view line,
                            const std::function<void(const JsonCell&)>& take) {
  return impl_->read(line, take);
}

}  // namespace lockstep
