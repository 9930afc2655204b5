// The bound on the folder's size, and clearing it.
#include <random>

#include "runtime/cache/cache_fixture.h"

namespace heddle::test {
namespace {

using Eviction = WithCache;

TEST_F(Eviction, TheLeastRecentlyUsedGoFirst) {
  const ScopedVariable limit("HEDDLE_CACHE_LIMIT", "35000");
  for (const char* source : {"a", "b", "c"}) compiles(source, 10'000);
  EXPECT_FALSE(compiles("a", 10'000));
  EXPECT_TRUE(compiles("d", 10'000));
  for (const char* source : {"a", "c", "d"}) EXPECT_FALSE(compiles(source, 10'000)) << source;
  EXPECT_TRUE(compiles("b", 10'000));
}

TEST_F(Eviction, TheFolderNeverPassesItsLimit) {
  const ScopedVariable limit("HEDDLE_CACHE_LIMIT", "64K");
  std::mt19937 random(1);  // NOLINT(cert-msc51-cpp)
  for (int step = 0; step < 400; ++step) {
    const std::size_t number = random() % 60;
    compiles(std::to_string(number), number * 100);
    ASSERT_FALSE(compiles(std::to_string(number), number * 100));
    std::int64_t bytes = 0;
    for (const std::string& path : files_in(entries))
      bytes += static_cast<std::int64_t>(fs::file_size(path));
    ASSERT_LE(bytes, 64 << 10);
    ASSERT_EQ(kernel_cache_info().bytes, bytes);
    // The folder's own count of its bytes may be damaged too.
    if (step % 50 == 49) folder.write("cache/kernels/.usage", step % 100 == 49 ? "" : "12 monkeys");
  }
  EXPECT_GT(kernel_cache_info().bytes, 48 << 10);
}

TEST_F(Eviction, ALoweredLimitHoldsFromTheNextStore) {
  for (const char* source : {"a", "b", "c"}) compiles(source, 10'000);
  const ScopedVariable limit("HEDDLE_CACHE_LIMIT", "15K");
  compiles("d", 10'000);
  EXPECT_EQ(kernel_cache_info().entries, 1);
}

TEST_F(Eviction, AnEntryOverTheLimitEvictsNothing) {
  const ScopedVariable limit("HEDDLE_CACHE_LIMIT", "1K");
  compiles();
  EXPECT_TRUE(compiles("large", 2000));
  EXPECT_TRUE(compiles("large", 2000));
  EXPECT_FALSE(compiles());
}

TEST_F(Eviction, OnlyEntriesAreEvictedOrCleared) {
  compiles();
  const std::string others[] = {folder.write("cache/tuning/" + std::string(32, 'a'), "decision"),
                                folder.write("cache/kernels/notes.tmp", std::string(5000, 'n'))};
  const ScopedVariable limit("HEDDLE_CACHE_LIMIT", "3K");
  for (const char* source : {"a", "b", "c", "d"}) compiles(source, 1000);
  EXPECT_EQ(clear_kernel_cache(), 2);
  EXPECT_EQ(kernel_cache_info().entries, 0);
  EXPECT_TRUE(compiles("d", 1000));
  for (const std::string& path : others) EXPECT_TRUE(fs::exists(path)) << path;
}

TEST_F(Eviction, TheLimitIsASizeWithAUnit) {
  const auto limit = [](const char* text) {
    const ScopedVariable variable("HEDDLE_CACHE_LIMIT", text);
    return kernel_cache_info().limit_bytes;
  };
  EXPECT_EQ(limit("0"), 0);
  EXPECT_EQ(limit("500m"), 500 << 20);
  EXPECT_EQ(limit("3 GiB"), std::int64_t{3} << 30);
  EXPECT_EQ(limit("2KB"), 2048);
  for (const char* text : {"-1", "1.5G", "G", "lots", "5iB", "99999999T", "99999999999999999999"})
    EXPECT_THAT([&] { limit(text); }, fails_with<ValueError>("HEDDLE_CACHE_LIMIT")) << text;
}

}  // namespace
}  // namespace heddle::test
