#include <heddle/io.h>

#include <cmath>
#include <cstring>

#include "io/json.h"
#include "support/errors.h"
#include "support/files.h"

namespace heddle::io {
namespace {

using test::fails_with;
using test::TemporaryFolder;

std::string safetensors(const std::string& header, const std::string& data) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

std::string entry(const std::string& name, const std::string& dtype, const std::string& shape,
                  const std::string& offsets) {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":{},"data_offsets":{}}})", name, dtype, shape,
                     offsets);
}

std::string two_tensors() {
  return safetensors(
      "{" + entry("a", "U8", "[3]", "[0,3]") + "," + entry("b", "I16", "[1,2]", "[3,7]") + "}",
      "xyzBBCC");
}

std::string bytes_of(const StoredTensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size()};
}

template <class... Types>
double element(const StoredTensor& tensor, std::int64_t index) {
  double result = NAN;
  const auto read = [&](auto value) {
    if (dtype_of<decltype(value)> != tensor.dtype) return;
    std::memcpy(static_cast<void*>(&value), tensor.bytes.data() + index * sizeof value,
                sizeof value);
    result = static_cast<double>(value);
  };
  (read(Types{}), ...);
  return result;
}

void expect_tensor(const Checkpoint& checkpoint, const std::string& name, const Json& expected) {
  const TensorInfo& info = checkpoint.info(name);
  const StoredTensor tensor = checkpoint.at(name);
  EXPECT_EQ(info.stored_type, expected["dtype"].get<std::string>());
  EXPECT_THAT(std::string(to_string(tensor.dtype)),
              testing::StrCaseEq(info.stored_type.starts_with('Q') ? "F32" : info.stored_type));
  EXPECT_EQ(info.dtype, tensor.dtype);
  EXPECT_EQ(info.shape, tensor.shape);
  ASSERT_EQ(tensor.shape, expected["shape"].get<Shape>());
  double weighted = 0;
  double magnitude = 0;
  for (std::int64_t i = 0, count = element_count(tensor.shape); i < count; ++i) {
    const double value =
        element<bool, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
                Float8E4M3, Float8E5M2, Half, BFloat16, float, double>(tensor, i) *
        static_cast<double>(i % 251 + 1);
    weighted += value;
    magnitude += std::fabs(value);
  }
  EXPECT_NEAR(weighted, expected["weighted"].get<double>(), magnitude * 1e-12);
}

TEST(Checkpoint, MatchesTheReferenceLibrary) {
  const auto folder = test::conformance_path("tensors");
  if (!folder) GTEST_SKIP() << "no conformance data";
  const Json expected = read_json_object(*folder + "/expected.json");
  int files = 0;
  for (const auto& file : expected.items()) {
    ++files;
    const Checkpoint checkpoint = Checkpoint::open(*folder + "/" + file.key());
    EXPECT_EQ(checkpoint.names().size(), file.value().size());
    for (const auto& tensor : file.value().items()) {
      SCOPED_TRACE(file.key() + " " + tensor.key());
      expect_tensor(checkpoint, tensor.key(), tensor.value());
    }
  }
  EXPECT_GT(files, 0);
}

TEST(Checkpoint, ATensorOutlivesItsCheckpoint) {
  const TemporaryFolder folder;
  folder.write("model.safetensors", two_tensors());
  const StoredTensor tensor = Checkpoint::open(folder.path()).at("b");
  EXPECT_EQ(tensor.dtype, DType::i16);
  EXPECT_EQ(tensor.shape, (Shape{1, 2}));
  EXPECT_EQ(bytes_of(tensor), "BBCC");
  EXPECT_THAT([&] { Checkpoint::open(folder.path()).at("c"); }, fails_with("no tensor 'c'"));
}

TEST(Checkpoint, EveryTruncationIsNamed) {
  const TemporaryFolder folder;
  const std::string whole = two_tensors();
  for (std::size_t size = 0; size < whole.size(); ++size) {
    const std::string path = folder.write("cut.safetensors", whole.substr(0, size));
    EXPECT_THAT([&] { Checkpoint::open(path); },
                testing::AllOf(fails_with("truncated"), fails_with(path)));
  }
}

TEST(Checkpoint, RefusesBadHeaders) {
  const TemporaryFolder folder;
  const std::pair<std::string, std::string> cases[] = {
      {entry("a", "F4", "[8]", "[0,4]"), "'F4' is not supported"},
      {entry("a", "F32", "[2]", "[0,4]"), "does not take the 4 bytes"},
      {entry("a", "F32", "[-1]", "[0,4]"), "not a size"},
      {entry("a", "F32", "[1.5]", "[0,4]"), "not a size"},
      {entry("a", "F32", "[4611686018427387905]", "[0,4]"), "2^63"},
      {entry("a", "U8", "[4294967296,4294967296]", "[0,0]"), "2^63"},
      {entry("a", "F32", "[1]", "[4,0]"), "not a start and an end"},
      {entry("a", "U8", "[2]", "[0,2]"), "belong to no tensor"},
      {entry("a", "U8", "[4]", "[0,4]") + "," + entry("b", "U8", "[1]", "[3,4]"), "overlap"},
      {R"("a":7)", "'dtype' is missing"},
      {R"("a":)" + std::string(100000, '['), "nested more than"},
      {R"("__metadata__":{"a":1})", "the metadata: type must be string"},
      {"oops", "line 1, column 2"}};
  for (const auto& [header, message] : cases) {
    const std::string path =
        folder.write("bad.safetensors", safetensors("{" + header + "}", "1234"));
    EXPECT_THAT([&] { Checkpoint::open(path); }, fails_with(message));
  }
  EXPECT_THAT([&] { Checkpoint::open(folder.write("page", "<!doctype html>")); },
              fails_with("not a safetensors, NumPy, GGUF or PyTorch file"));
  EXPECT_THAT([&] { Checkpoint::open(folder.path()); },
              fails_with<IoError>("holds no model.safetensors"));
}

TEST(Checkpoint, AHeadersLengthMaySpellAnotherFormatsSignature) {
  const TemporaryFolder folder;
  for (const std::size_t length : {0x7b, 0x280, 0x7b20, 0xfffe}) {
    std::string header = "{" + entry("a", "BOOL", "[3]", "[0,3]") + "}";
    header.resize(length, ' ');
    const std::string path = folder.write("named.json", safetensors(header, {"\0\1\7", 3}));
    EXPECT_EQ(bytes_of(Checkpoint::open(path).at("a")), std::string("\0\1\1", 3));
  }
}

TEST(Checkpoint, ReadsOnlyWhatTheIndexNames) {
  const TemporaryFolder folder;
  folder.write("model/stray.safetensors", "rubbish");
  folder.write("blob", two_tensors());
  std::filesystem::create_symlink("../blob", folder.path("model/one.safetensors"));
  const auto open = [&](const std::string& map) {
    folder.write("model/model.safetensors.index.json", "\xEF\xBB\xBF{\"weight_map\":" + map + "}");
    return Checkpoint::open(folder.path("model"));
  };
  const Checkpoint checkpoint = open(R"({"a":"one.safetensors"})");
  EXPECT_THAT(checkpoint.names(), testing::ElementsAre("a"));
  EXPECT_EQ(bytes_of(checkpoint.at("a")), "xyz");
  EXPECT_FALSE(checkpoint.contains("b"));
  EXPECT_THAT([&] { open(R"({"c":"one.safetensors"})"); }, fails_with("the index lists it"));
  EXPECT_THAT([&] { open(R"({"a":"two.safetensors"})"); }, fails_with("two.safetensors"));
  EXPECT_THAT([&] { open(R"({"a":"../blob"})"); }, fails_with("not inside"));
  EXPECT_THAT([&] { open(R"({"a":")" + folder.path("blob") + "\"}"); }, fails_with("not inside"));
  EXPECT_THAT([&] { open(R"({"a":"model.safetensors.index.json"})"); },
              fails_with("not a safetensors"));
}

}  // namespace
}  // namespace heddle::io
