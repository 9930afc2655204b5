// Whatever a file's bytes, reading it gives whole tensors or an error about its content.
#include <gtest/gtest.h>

#include "base/files.h"
#include "io/formats/detect.h"
#include "io/formats/pytorch.h"
#include "io/formats/zip_writer.h"
#include "io/shards.h"
#include "support/files.h"
#include "support/mutations.h"

namespace heddle::io {
namespace {

using namespace std::string_literals;

/// On the heap, where a sanitizer sees a read past the end.
Bytes on_heap(std::string_view content) {
  return Bytes::make(std::ssize(content), [&](char* out) { content.copy(out, content.size()); });
}

void decode_all(const Contents& contents) {
  for (const auto& [name, entry] : contents.tensors) {
    if (!entry.info.readable) continue;
    const Bytes bytes = entry.decode();
    EXPECT_EQ(std::ssize(std::string(bytes.view)), byte_count(entry.info.dtype, entry.info.shape));
  }
}

/// `read` must take the sample itself, and must refuse some of its mutants.
template <class Read>
void fuzz(const std::string& sample, int cases, const Read& read) {
  const Contents original = read(on_heap(sample));
  EXPECT_FALSE(original.tensors.empty());
  decode_all(original);
  std::mt19937 random(sample.size());
  int refused = 0;
  for (int i = test::fuzz_cases(cases); i > 0; --i) {
    std::string mutant = test::mutated(sample, random);
    if (i % 16 == 0) mutant.resize(random() % (mutant.size() + 1));
    try {
      decode_all(read(on_heap(mutant)));
    } catch (const ValueError&) {
      ++refused;
    } catch (const UnsupportedError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
}

void fuzz_file(const std::string& sample, int cases = 2000) {
  fuzz(sample, cases, [](const Bytes& file) { return read_contents(file, "sample"); });
}

/// Damages the pickle alone, which the archive's CRC would otherwise shield.
void fuzz_pickle(const std::string& archive, int cases) {
  ZipMembers members = read_zip(on_heap(archive));
  for (auto& [name, member] : members) {
    if (!name.ends_with("data.pkl")) continue;
    SharedSource& pickle = member;
    fuzz(std::string(pickle->read(0, pickle->size()).view), cases, [&](const Bytes& mutant) {
      pickle = std::make_shared<MappedSource>(mutant);
      return read_torch_archive(members, std::ssize(archive));
    });
  }
}

std::string zipped(const std::map<std::string, std::string>& files) {
  const test::TemporaryFolder folder;
  std::vector<NewZipMember> members;
  members.reserve(files.size());
  for (const auto& [name, content] : files)
    members.push_back({name, content, 0, [] { return Bytes(); }});
  AtomicFile file(folder.path("zip"));
  write_zip(file, members);
  file.commit();
  return read_file(folder.path("zip"));
}

std::string u32(std::uint32_t number) { return bytes_of_number(number); }
std::string u64(std::uint64_t number) { return bytes_of_number(number); }
std::string gguf_text(const std::string& text) { return u64(text.size()) + text; }

std::string npy_sample() {
  const std::string header = "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 1, 3), }\n";
  return "\x93NUMPY\2\0"s + u32(header.size()) + header + "aabbccddeeff";
}

/// {"a": [x, x]}, where x is a transposed view of storage "0".
std::string pickle_sample() {
  return "\x80\2}U\1a](ctorch._utils\n_rebuild_tensor_v2\n"
         "((U\7storagectorch\nShortStorage\nU\0010U\3cpuK\x08tQ"
         "K\2K\3K\2\x86K\1K\3\x86\x89"
         "ccollections\nOrderedDict\n)RtRq\1h\1es.";
}

TEST(Fuzz, Safetensors) {
  const std::string header = R"({"__metadata__":{"k":"v"},)"
                             R"("a":{"dtype":"I16","shape":[2,1],"data_offsets":[0,4]},)"
                             R"("b":{"dtype":"U8","shape":[],"data_offsets":[4,5]}})";
  fuzz_file(u64(header.size()) + header + "aabbc");
}

TEST(Fuzz, ShardIndex) {
  const test::TemporaryFolder folder;
  save(folder.path("1.safetensors"), {{"a", tensor({1})}, {"b", tensor({2})}});
  fuzz(R"({"metadata":{},"weight_map":{"a":"1.safetensors","b":"./1.safetensors"}})", 1000,
       [&](const Bytes& index) {
         try {
           return read_shards(folder.write("index.json", index.view));
         } catch (const IoError&) {  // It names a shard that is not there.
           return Contents();
         }
       });
}

TEST(Fuzz, Numpy) {
  fuzz_file(npy_sample());
  fuzz_file(zipped({{"a.npy", npy_sample()}, {"b.npy", npy_sample()}}));
}

TEST(Fuzz, Gguf) {
  std::string file = "GGUF" + u32(3) + u64(2) + u64(2);
  file += gguf_text("general.alignment") + u32(4) + u32(8);
  file += gguf_text("list") + u32(9) + u32(9) + u64(1) + u32(8) + u64(1) + gguf_text("\"a\"");
  file += gguf_text("q") + u32(2) + u64(32) + u64(2) + u32(7) + u64(0);
  file += gguf_text("f") + u32(1) + u64(3) + u32(1) + u64(48);
  file.resize((file.size() + 7) / 8 * 8 + 54, '\x21');
  fuzz_file(file);
}

TEST(Fuzz, Pytorch) {
  const std::string storage(16, 'x');
  const std::string archive =
      zipped({{"a/data.pkl", pickle_sample()}, {"a/data/0", storage}, {"a/byteorder", "big"}});
  fuzz_file(archive);
  fuzz_pickle(archive, 4000);
  const std::string start = "\x80\2\x8a\n\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.M\xe9\3.}.";
  fuzz_file(start + pickle_sample() + "]U\0010a." + u64(8) + storage);
}

TEST(Fuzz, OtherWritersFiles) {
  const auto folder = test::conformance_path("tensors");
  if (!folder) GTEST_SKIP() << "no conformance data";
  for (const auto& file : std::filesystem::recursive_directory_iterator(*folder)) {
    if (!file.is_regular_file() || file.file_size() > 16'000 || file.path().extension() == ".json")
      continue;
    SCOPED_TRACE(file.path());
    const std::string sample = read_file(file.path());
    fuzz_file(sample, 100);
    if (sample.starts_with("PK")) fuzz_pickle(sample, 200);
  }
}

}  // namespace
}  // namespace heddle::io
