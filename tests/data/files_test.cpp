// Each reader through the C++ API. The Python tests hold them against other readers.
#include <sqlite3.h>

#include "samples.h"
#include "support/files.h"

namespace heddle::data {
namespace {

using test::TemporaryFolder;

TEST(DataFiles, TablesAgree) {
  const TemporaryFolder folder;
  sqlite3* database = nullptr;
  ASSERT_EQ(sqlite3_open(folder.path("a.db").c_str(), &database), SQLITE_OK);
  const char* sql = "CREATE TABLE t (i, s); INSERT INTO t VALUES (4, 'a;b'), (5, 'c')";
  EXPECT_EQ(sqlite3_exec(database, sql, nullptr, nullptr, nullptr), SQLITE_OK);
  sqlite3_close(database);
  for (const Dataset& dataset : std::vector<Dataset>{
           CsvDataset(folder.write("a.csv", "i;s\r\n4;\"a;b\"\r\n5;c\r\n")),
           JsonlDataset(folder.write("a.jsonl", "{\"i\":4,\"s\":\"a;b\"}\n{\"i\":5,\"s\":\"c\"}")),
           SqliteDataset(folder.path("a.db")),
           SqliteDataset(folder.path("a.db"),
                         {.query = "SELECT * FROM t WHERE i > ?", .parameters = {3}})}) {
    EXPECT_EQ(column_of(dataset), (Integers{4, 5}));
    EXPECT_EQ(dataset[0]["s"].text(), "a;b");
  }
}

TEST(DataFiles, ALargeTextFileIsMapped) {
  const TemporaryFolder folder;
  const std::string text = "{\"i\":1}\n" + std::string(65 << 20, ' ') + "\n{\"i\":2}";
  EXPECT_EQ(column_of(JsonlDataset(folder.write("a.jsonl", text))), (Integers{1, 2}));
}

TEST(DataFiles, TokensAreCutIntoWindows) {
  const TemporaryFolder folder;
  const std::string path = folder.write("a.bin", {"\1\0\2\0\3\0\4\0\xFF\xFF\6\0", 12});
  Loader loader(TokenDataset(path, 2, {.dtype = DType::u16}), {.batch_size = 2});
  EXPECT_EQ(rest_of_epoch(loader, "target"), (Integers{2, 3, 4, 65535}));
}

TEST(DataFiles, AFolderOfInterlacedImages) {
  // Three by three grey pixels that count from 1, in Adam7's passes.
  constexpr char kPng[] =
      "\x89\x50\x4e\x47\x0d\x0a\x1a\x0a\x00\x00\x00\x0d\x49\x48\x44\x52\x00\x00\x00\x03\x00\x00"
      "\x00\x03\x08\x00\x00\x00\x01\x04\x44\xda\xf5\x00\x00\x00\x17\x49\x44\x41\x54\x78\x9c\x63"
      "\x60\x64\x60\x66\x60\xe7\x64\x60\x62\xe0\x60\x60\x61\x65\x03\x00\x01\x2a\x00\x2e\x1e\x17"
      "\x3f\xbb\x00\x00\x00\x00\x49\x45\x4e\x44\xae\x42\x60\x82";
  const TemporaryFolder folder;
  folder.write("b/1.png", {kPng, sizeof kPng - 1});
  folder.write("a/1.png", {kPng, sizeof kPng - 1});
  const ImageFolder images(folder.path(), {.channels = 1});
  EXPECT_EQ(images.classes(), (std::vector<std::string>{"a", "b"}));
  EXPECT_EQ(column_of(images, "label"), (Integers{0, 1}));
  EXPECT_EQ(integers(images[1]["image"]), (Integers{1, 2, 3, 4, 5, 6, 7, 8, 9}));
}

}  // namespace
}  // namespace heddle::data
