#include "io/formats/torch_tree.h"

#include "io/json.h"
#include "io/quote.h"

namespace heddle::io {
namespace {

// Shared containers let a few bytes of pickle stand for any number of paths, so these are limits on
// the tree that it unfolds to.
constexpr std::int64_t kMaxTorchObjects = kMaxPickleInstructions;
constexpr std::size_t kMaxTorchTensors = 100'000;
constexpr std::size_t kMaxTorchNameBytes = 1024;
constexpr int kMaxTorchDepth = 128;

class TorchTree {
  using Kind = Pickled::Kind;

 public:
  explicit TorchTree(const TorchData& data) : data_(data), expansion_(data.file_bytes) {}

  void visit(const Pickled& object, int depth) {
    HEDDLE_REQUIRE(depth <= kMaxTorchDepth,
                   "containers are nested more than {} deep, or hold themselves", kMaxTorchDepth);
    HEDDLE_REQUIRE(++visited_ <= kMaxTorchObjects,
                   "the containers unfold to more than the limit of {} objects", kMaxTorchObjects);
    if (is_torch_tensor(object)) {
      add_tensor(object);
    } else if (object.kind == Kind::sequence) {
      for (std::int64_t i = 0; i < std::ssize(object.items); ++i)
        visit_item({Kind::integer, i}, *object.items[i], depth);
    } else if (object.kind == Kind::dict) {
      visit_pairs(object, depth);
    } else if (object.kind == Kind::call) {
      visit_call(object, depth);
    }
  }

  Contents contents;

 private:
  void visit_item(const Pickled& key, const Pickled& value, int depth) {
    keys_.push_back(&key);
    visit(value, depth + 1);
    keys_.pop_back();
  }

  void visit_pairs(const Pickled& object, int depth) {
    for (std::size_t i = 0; i < object.items.size(); i += 2)
      visit_item(*object.items[i], *object.items[i + 1], depth);
  }

  void visit_call(const Pickled& call, int depth) {
    const auto& arguments = call.arguments->items;
    if (call.text == kOrderedDict && !arguments.empty()) {
      // Python 2 passes a list of pairs.
      for (const Pickled* pair : arguments[0]->items) {
        HEDDLE_REQUIRE(pair->items.size() == 2, "an OrderedDict's item is not a key and a value");
        visit_item(*pair->items[0], *pair->items[1], depth);
      }
    } else if (call.text == kNamespace && call.state != nullptr) {
      visit(*call.state, depth + 1);
    } else if (!arguments.empty()) {
      // A set or a Counter is made from its content.
      visit(*arguments[0], depth + 1);
    }
    visit_pairs(call, depth);
  }

  std::string current_name() const {
    std::string name;
    for (std::size_t i = 0; i < keys_.size(); ++i) {
      const Pickled& key = *keys_[i];
      if (i > 0) name += '.';
      HEDDLE_REQUIRE(key.kind == Kind::text || key.kind == Kind::integer,
                     "a tensor under {} has a key that is neither text nor an integer",
                     quote(name));
      name += key.kind == Kind::text ? std::string(key.text) : std::to_string(key.integer);
      HEDDLE_REQUIRE(name.size() <= kMaxTorchNameBytes, "the name {} has more than {} bytes",
                     quote(name), kMaxTorchNameBytes);
    }
    return name;
  }

  void add_tensor(const Pickled& object) {
    HEDDLE_REQUIRE(contents.tensors.size() < kMaxTorchTensors,
                   "the file has more than the limit of {} tensors", kMaxTorchTensors);
    const std::string name = current_name();
    contents.add(name, reading("tensor " + quote(name), [&] {
                   StridedArray array = torch_tensor(object, data_.find_storage);
                   array.big_endian = data_.big_endian;
                   Entry entry = strided_entry(array);
                   expansion_.count(decoding_cost(array));
                   return entry;
                 }));
  }

  const TorchData& data_;
  ExpansionLimit expansion_;
  std::vector<const Pickled*> keys_;
  std::int64_t visited_ = 0;
};

}  // namespace

Contents name_torch_tensors(const Pickled& root, const TorchData& data) {
  TorchTree tree(data);
  tree.visit(root, 0);
  return std::move(tree.contents);
}

}  // namespace heddle::io
