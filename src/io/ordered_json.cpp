#include "io/ordered_json.h"

#include <map>

namespace heddle::io {
namespace {

class OrderedBuilder : public nlohmann::json_sax<OrderedJson> {
 public:
  explicit OrderedBuilder(int max_depth) : max_depth_(max_depth) {}

  OrderedJson result() { return std::move(levels_.front().front()); }

  bool null() override { return put(nullptr); }
  bool boolean(bool value) override { return put(value); }
  bool number_integer(std::int64_t value) override { return put(value); }
  bool number_unsigned(std::uint64_t value) override { return put(value); }
  bool number_float(double value, const std::string&) override { return put(value); }
  bool string(std::string& text) override { return put(std::move(text)); }
  bool key(std::string& text) override { return string(text); }
  bool binary(binary_t&) override { return false; }
  bool start_object(std::size_t) override { return descend(); }
  bool start_array(std::size_t) override { return descend(); }
  bool end_array() override { return put(ascend()); }

  /// A repeated key keeps its first place and its last value.
  bool end_object() override {
    OrderedJson::array_t items = ascend();
    OrderedJson::object_t members;
    members.reserve(items.size() / 2);
    std::map<std::string_view, OrderedJson*> places;
    for (std::size_t i = 0; i < items.size(); i += 2) {
      const auto& name = items[i].get_ref<const std::string&>();
      OrderedJson*& place = places[name];
      if (place == nullptr) place = &members.emplace_back(name, nullptr).second;
      *place = std::move(items[i + 1]);
    }
    return put(std::move(members));
  }

  bool parse_error(std::size_t, const std::string&, const Json::exception& error) override {
    fail("{}", describe(error));
  }

 private:
  bool put(OrderedJson value) {
    levels_.back().push_back(std::move(value));
    return true;
  }

  bool descend() {
    HEDDLE_REQUIRE(std::ssize(levels_) <= max_depth_, "the JSON is nested more than {} deep",
                   max_depth_);
    levels_.emplace_back();
    return true;
  }

  OrderedJson::array_t ascend() {
    OrderedJson::array_t items = std::move(levels_.back());
    levels_.pop_back();
    return items;
  }

  int max_depth_;
  std::vector<OrderedJson::array_t> levels_ = std::vector<OrderedJson::array_t>(1);
};

}  // namespace

OrderedJson parse_ordered_json(std::string_view text, int max_depth) {
  // The library would skip the first, and take the second for the end.
  HEDDLE_REQUIRE(!text.starts_with("\xEF\xBB\xBF"), "the JSON starts with a byte order mark");
  HEDDLE_REQUIRE(text.find('\0') == text.npos, "the JSON holds a null byte");
  OrderedBuilder builder(max_depth);
  OrderedJson::sax_parse(text.data(), text.data() + text.size(), &builder);
  return builder.result();
}

const OrderedJson* find_member(const OrderedJson& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

}  // namespace heddle::io
