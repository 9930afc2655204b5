#include "ir/encoding.h"

#include <map>

#include "base/fail.h"
#include "base/hash.h"
#include "base/math.h"
#include "ir/passes.h"

namespace heddle::ir {
namespace {

// Raise it when a list of fields below changes, or the meaning of an operation's attributes.
constexpr int kEncodingRevision = 1;

constexpr std::array kEncodedOperations{
#define OPERATION(name, ...) Op::name,
#include <heddle/ir/operations.def>
#undef OPERATION
};

constexpr std::int64_t kMostEncodedNodes = 1 << 20;
constexpr std::int64_t kMostEncodedDeclarations = 1 << 12;
constexpr std::int64_t kLongestEncodedText = 1 << 16;

/// Calls `visit` with every field of `object`, for writing and for reading alike. A binding names
/// them all, so a new field stops this from compiling until it is listed.
template <class Object, class Visit>
void visit_fields(Object& object, Visit& visit) {
  using T = std::remove_const_t<Object>;
  if constexpr (std::is_same_v<T, Target>) {
    auto& [backend, architecture, processors, subgroup_size, max_block_threads, shared_bytes,
           vector_bytes, vector_registers, l1_bytes, l2_bytes, features, checks_bounds, max_buffers,
           max_buffer_bytes] = object;
    visit(backend, architecture, processors, subgroup_size, max_block_threads, shared_bytes,
          vector_bytes, vector_registers, l1_bytes, l2_bytes, features, checks_bounds, max_buffers,
          max_buffer_bytes);
  } else if constexpr (std::is_same_v<T, Kernel>) {
    auto& [name, block, cluster, resident, parameters, shared, local, messages, values, body] =
        object;
    visit(name, block[0], block[1], block[2], cluster, resident, parameters, shared, local,
          messages, values, body);
  } else if constexpr (std::is_same_v<T, Parameter>) {
    auto& [value, writable, aligned, small, argument] = object;
    visit(value, writable, aligned, small, argument);
  } else if constexpr (std::is_same_v<T, SharedArray>) {
    auto& [value, count, alignment, location] = object;
    visit(value, count, alignment, location);
  } else if constexpr (std::is_same_v<T, LocalArray>) {
    auto& [value, count, location] = object;
    visit(value, count, location);
  } else if constexpr (std::is_same_v<T, ValueInfo>) {
    auto& [type, kind] = object;
    auto& [dtype, lanes] = type;
    visit(dtype, lanes, kind);
  } else if constexpr (std::is_same_v<T, Region>) {
    auto& [arguments, nodes, yields] = object;
    visit(arguments, nodes, yields);
  } else {
    auto& [op, operands, attributes, results, regions, location] = object;
    visit(op, operands, attributes, results, regions, location);
  }
}

class FieldEncoder {
 public:
  explicit FieldEncoder(Writer& writer) : writer_(writer) {}

  template <class... Fields>
  void operator()(const Fields&... fields) {
    (put(fields), ...);
  }

 private:
  template <class T>
  void put(const T& field) {
    if constexpr (std::is_scalar_v<T> || std::is_same_v<T, std::string>) {
      writer_(field);
    } else {
      visit_fields(field, *this);
    }
  }
  template <class T>
  void put(const std::vector<T>& list) {
    writer_(list.size());
    for (const T& entry : list) put(entry);
  }
  /// A file's name follows the first use of its number.
  void put(const Location& location) {
    const auto [file, is_new] = files_.emplace(location.file, files_.size());
    writer_(file->second);
    if (is_new) writer_(file->first);
    writer_(location.line);
  }

  Writer& writer_;
  std::map<std::string_view, std::size_t> files_;
};

class FieldDecoder {
 public:
  explicit FieldDecoder(Reader& reader) : reader_(reader) {}

  template <class... Fields>
  void operator()(Fields&... fields) {
    (get(fields), ...);
  }

  const std::shared_ptr<std::deque<std::string>> files =
      std::make_shared<std::deque<std::string>>();

 private:
  template <class T>
  void get(T& field) {
    if constexpr (std::is_integral_v<T>) {
      field = reader_.number<T>();
    } else {
      visit_fields(field, *this);
    }
  }
  void get(std::string& text) { text = reader_.text(kLongestEncodedText); }
  void get(Op& op) { op = reader_.choice("an operation", kEncodedOperations.back()); }
  void get(DType& dtype) { dtype = reader_.choice("a dtype", DType::f64); }
  void get(Kind& kind) { kind = reader_.choice("a value's kind", Kind::local); }

  void get(Location& location) {
    const std::int64_t file = reader_.number("a file's number", 0, std::ssize(*files));
    if (file == std::ssize(*files)) get(files->emplace_back());
    location = {(*files)[file].c_str(), reader_.number<int>()};
  }

  void get(Region& region) {
    HEDDLE_REQUIRE(depth_++ <= kDeepestEncodedRegion,
                   "encoded IR: branches and loops nest more than {} deep, counting each early "
                   "exit as a level",
                   kDeepestEncodedRegion);
    visit_fields(region, *this);
    --depth_;
  }

  /// An entry in memory is many times its encoding, so a list grows only as entries arrive.
  template <class T>
  void get(std::vector<T>& list) {
    for (std::size_t left = length_of<T>(); left > 0; --left) get(list.emplace_back());
  }

  template <class T>
  std::size_t length_of() {
    if constexpr (std::is_same_v<T, Node>) {
      const std::size_t count = reader_.length("a count of operations", nodes_left_);
      nodes_left_ -= static_cast<std::int64_t>(count);
      return count;
    } else if constexpr (std::is_same_v<T, Region>) {
      return reader_.length("a count of regions", 2);
    } else if constexpr (std::is_integral_v<T> || std::is_same_v<T, ValueInfo>) {
      return reader_.length("a count of values");
    } else if constexpr (std::is_same_v<T, std::string>) {
      return reader_.length("a count of messages", kMostEncodedNodes);
    } else {
      return reader_.length("a count of parameters or arrays", kMostEncodedDeclarations);
    }
  }

  Reader& reader_;
  int depth_ = 0;
  std::int64_t nodes_left_ = kMostEncodedNodes;
};

}  // namespace

const std::string& encoding_version() {
  // Never destroyed, as a kernel may be compiled while the process exits.
  static const std::string* const version = [] {
    Writer tables;
    tables(sizeof(Target));
    for (const Op op : kEncodedOperations) tables(info(op).name, info(op).signature);
    for (int i = 0; i <= static_cast<int>(DType::f64); ++i)
      tables(heddle::to_string(static_cast<DType>(i)));
    for (int i = 0; i < kFeatureCount; ++i) tables(heddle::to_string(static_cast<Feature>(i)));
    return new std::string(
        fmt::format("{}.{}", kEncodingRevision, content_hash(tables.bytes()).substr(0, 8)));
  }();
  return *version;
}

std::string encode(const Kernel& kernel) {
  Writer writer;
  FieldEncoder{writer}(encoding_version(), kernel);
  return writer.bytes();
}

DecodedKernel decode(std::string_view bytes) {
  Reader reader("encoded IR", bytes);
  const std::string_view version = reader.text(64);
  HEDDLE_REQUIRE(version == encoding_version(),
                 "encoded IR: its version is {:?}, but this build of Heddle reads {:?}", version,
                 encoding_version());
  FieldDecoder decoder(reader);
  DecodedKernel decoded{.files = decoder.files};
  decoder(decoded.kernel);
  reader.end();
  verify(decoded.kernel);
  return decoded;
}

void write_target(Writer& writer, const Target& target) { FieldEncoder{writer}(target); }

Target read_target(Reader& reader) {
  Target target;
  FieldDecoder{reader}(target);
  // Schedules divide by these.
  HEDDLE_REQUIRE(target.processors > 0 && target.max_block_threads > 0 &&
                     is_power_of_two(target.subgroup_size) &&
                     is_power_of_two(target.vector_bytes) && target.shared_bytes >= 0,
                 "encoded target: its sizes are not those of any device");
  return target;
}

}  // namespace heddle::ir
