#include <heddle/io.h>
#include <heddle/tensor.h>
#include <sys/resource.h>

#include <csignal>
#include <thread>

#include "base/files.h"
#include "io/save.h"
#include "support/errors.h"
#include "support/files.h"

namespace heddle::io {
namespace {

namespace fs = std::filesystem;
using test::fails_with;
using testing::ElementsAre;

Tensor counting(std::int64_t rows, std::int64_t columns) {
  return arange(rows * columns, {DType::f32, Device("check")}).view({rows, columns});
}

/// Makes the disk seem full once a file has this size.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit{bytes, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  FileSizeLimit(const FileSizeLimit&) = delete;
  FileSizeLimit& operator=(const FileSizeLimit&) = delete;
  ~FileSizeLimit() { setrlimit(RLIMIT_FSIZE, &before_); }

 private:
  rlimit before_{};
};

class Saving : public testing::TestWithParam<std::string> {
 protected:
  void expect_only_the_old_file() const {
    EXPECT_EQ(read_file(path), "old");
    EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
  }

  const test::TemporaryFolder folder;
  const std::string path = folder.write("tensors." + GetParam(), "old");
};

TEST_P(Saving, TakesAnyStridesAndGradients) {
  save(path, {{"", counting(2, 3).requires_grad_().t()}});
  const NamedTensors loaded = load(path, {.device = Device("check")});
  ASSERT_EQ(loaded.size(), 1);
  const Tensor& tensor = loaded[0].second;
  EXPECT_EQ(tensor.device(), Device("check"));
  EXPECT_EQ(tensor.shape(), (Shape{3, 2}));
  EXPECT_THAT(tensor.to_vector<float>(), ElementsAre(0, 3, 1, 4, 2, 5));
}

TEST_P(Saving, AFullDiskLeavesTheOldFileAndNoOther) {
  const NamedTensors tensors{{"a", counting(8, 8)}};
  save(path, tensors);
  const std::uintmax_t size = fs::file_size(path);
  folder.write("tensors." + GetParam(), "old");
  for (std::uintmax_t room = size - 1; room < size; room -= 37) {
    const auto save_in_room = [&] {
      const FileSizeLimit limit(room);
      save(path, tensors);
    };
    EXPECT_THAT(save_in_room, fails_with<IoError>(path));
    expect_only_the_old_file();
  }
}

TEST_P(Saving, AFailingTensorLeavesTheOldFileAndNoOther) {
  const LazyTensor lost{"a", DType::u8, {1}, []() -> Bytes { throw DeviceError("lost"); }};
  EXPECT_THAT([&] { save_lazily(path, {lost}, {}); }, fails_with<DeviceError>("lost"));
  expect_only_the_old_file();
}

TEST_P(Saving, AKilledProcessLeavesTheOldFile) {
  const auto die = [] {
    std::raise(SIGKILL);
    return Bytes();
  };
  EXPECT_EXIT(save_lazily(path, {{"a", DType::u8, {1}, die}}, {}), testing::KilledBySignal(SIGKILL),
              "");
  EXPECT_EQ(read_file(path), "old");
}

TEST_P(Saving, FollowsALinkKeepsPermissionsAndSparesReaders) {
  const std::string link = folder.path("link." + GetParam());
  fs::create_symlink(path, link);
  fs::permissions(path, fs::perms::owner_read | fs::perms::owner_write);
  save(link, {{"", counting(1, 2)}});
  const Checkpoint before = Checkpoint::open(path);
  save(link, {{"", counting(1, 3)}});
  EXPECT_TRUE(fs::is_symlink(link));
  EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_THAT(before.load("").to_vector<float>(), ElementsAre(0, 1));
  EXPECT_THAT(Checkpoint::open(path).load("").to_vector<float>(), ElementsAre(0, 1, 2));
}

INSTANTIATE_TEST_SUITE_P(Formats, Saving, testing::Values("safetensors", "npz", "npy"),
                         [](const auto& info) { return info.param; });

TEST(Save, HoldsOneTensorAtATime) {
  const test::TemporaryFolder folder;
  std::weak_ptr<const void> last;
  int reads = 0;
  const auto next = [&] {
    EXPECT_TRUE(last.expired());
    Bytes bytes = Bytes::make(1, [&](char* out) { *out = static_cast<char>(++reads); });
    last = bytes.owner;
    return bytes;
  };
  for (const char* name : {"a.safetensors", "a.npz"})
    save_lazily(folder.path(name), {{"a", DType::u8, {1}, next}, {"b", DType::u8, {1}, next}}, {});
  EXPECT_EQ(reads, 4);
}

TEST(Save, SafetensorsIsAlignedWhateverTheOrder) {
  const test::TemporaryFolder folder;
  const std::string path = folder.path("a.safetensors");
  NamedTensors tensors{{"a", tensor<std::uint8_t>({1, 2, 3})}, {"b", tensor<double>({0.5})}};
  const std::map<std::string, std::string> metadata{{"step", "7"}, {"", "\"é\"\n"}};
  save(path, tensors, metadata);
  const std::string first = read_file(path);
  std::swap(tensors[0], tensors[1]);
  save(path, tensors, metadata);
  EXPECT_EQ(read_file(path), first);
  const Checkpoint checkpoint = Checkpoint::open(path);
  EXPECT_EQ(checkpoint.metadata(), metadata);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(checkpoint.at("b").bytes.data()) % 8, 0);

  const NamedTensors loaded = load(path, {DType::f32, Device("check"), true});
  EXPECT_EQ(loaded[0].second.dtype(), DType::u8);
  EXPECT_EQ(loaded[1].second.dtype(), DType::f32);
  EXPECT_TRUE(loaded[1].second.requires_grad());
}

TEST(Save, RefusesWhatAFormatCannotHold) {
  const test::TemporaryFolder folder;
  const Tensor one = tensor<float>({1});
  const auto expect_refusal = [&](const char* name, const NamedTensors& tensors,
                                  const char* message, const Metadata& metadata = {}) {
    EXPECT_THAT([&] { save(folder.path(name), tensors, metadata); },
                testing::AllOf(fails_with(message), fails_with(name)));
  };
  expect_refusal("a.pt", {{"a", one}}, "must end in");
  expect_refusal("absent/a.npy", {{"a", one}}, "No such file");
  expect_refusal("a.npy", {{"a", one}, {"b", one}}, "one tensor, not 2");
  expect_refusal("a.npz", {{"a", one}, {"a", one}}, "two tensors have the name 'a'");
  expect_refusal("a.npz", {{"a", empty({1}, {DType::bf16})}}, "NumPy has no bf16");
  expect_refusal("a.npz", {{std::string("a\0b", 3), one}}, "cannot hold the name");
  expect_refusal("a.npz", {{"a", one}}, "only .safetensors holds metadata", {{"key", "value"}});
  expect_refusal("a.safetensors", {{"a", Tensor()}}, "undefined");
  expect_refusal("a.safetensors", {{"__metadata__", one}}, "reserves");
  expect_refusal("a.safetensors", {{"\xff", one}}, "not UTF-8");
  expect_refusal("a.safetensors", {}, "metadata 'key'", {{"key", "\xff"}});
  expect_refusal("a.safetensors", {{"a", empty({1}, {DType::complex128})}}, "complex128");
  EXPECT_TRUE(fs::is_empty(folder.path()));
}

TEST(Checkpoint, ThreadsMayShareAnArchive) {
  const test::TemporaryFolder folder;
  const std::vector<std::uint8_t> values(100'000, 7);
  save(folder.path("a.npz"), {{"a", tensor(values)}});
  const Checkpoint checkpoint = Checkpoint::open(folder.path("a.npz"));
  const auto read = [&] {
    for (int i = 0; i < 200; ++i)
      EXPECT_EQ(std::memcmp(checkpoint.at("a").bytes.data(), values.data(), values.size()), 0);
  };
  const std::jthread other(read);
  read();
}

}  // namespace
}  // namespace heddle::io
