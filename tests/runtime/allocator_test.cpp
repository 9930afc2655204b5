// The caching allocator, on a driver that runs work as late as it may.
#include <algorithm>
#include <future>
#include <map>
#include <random>

#include "runtime/memory/allocation.h"
#include "runtime/scripted.h"

namespace heddle {
namespace {

using Allocator = Scripted;

TEST_F(Allocator, ReusesAtOnceOnOneStream) {
  AnyBuffer first = bytes(1000);
  void* address = first.address();
  stream.zero(first);
  const Event event = stream.record();
  first = {};
  EXPECT_EQ(bytes(1000).address(), address);
  EXPECT_FALSE(event.done());
}

TEST_F(Allocator, ReuseWaitsForAnotherStreamsRead) {
  const auto result = ints();
  void* address = nullptr;
  {
    const auto source = device.upload(Ints{1, 2, 3});
    address = source.address();
    other.copy(result, source);
  }
  const auto next = device.upload(Ints{7, 7, 7});
  stream.synchronize();
  EXPECT_THAT(result.download(), ElementsAre(1, 2, 3));
  EXPECT_EQ(ints().address(), address);
}

TEST_F(Allocator, AnotherStreamWaitsForABlocksEarlierHolder) {
  const auto result = ints();
  stream.copy(result, device.upload(Ints{1, 2, 3}));
  const auto reused = ints();
  other.write(reused, Ints{7, 7, 7}.data());
  other.synchronize();
  EXPECT_THAT(result.download(), ElementsAre(1, 2, 3));
  EXPECT_THAT(reused.download(), ElementsAre(7, 7, 7));
}

TEST_F(Allocator, SplitsAndCoalesces) {
  device.memory_guard().set_budget(4096 * kMiB);
  bytes(48 * kMiB);
  {
    const AnyBuffer parts[] = {bytes(16 * kMiB), bytes(20 * kMiB), bytes(12 * kMiB)};
    EXPECT_EQ(device.memory_stats().allocated_bytes, 48 * kMiB);
  }
  bytes(48 * kMiB);
  EXPECT_EQ(driver->allocations, 1);
  bytes(100);
  EXPECT_EQ(driver->allocations, 2) << "a small block has a segment of its own kind";
}

TEST_F(Allocator, KeepsBuffersApartWhereTheDriverAsks) {
  driver->suballocation = false;
  const AnyBuffer a = bytes(100);
  bytes(100);
  bytes(100);
  EXPECT_EQ(driver->allocations, 2);
}

TEST_F(Allocator, DropsCachedBlocksBeforeFailing) {
  driver->capacity = 64 * kMiB;
  other.zero(bytes(20 * kMiB));
  other.allocate(DType::u8, 40 * kMiB);
  const AnyBuffer large = bytes(60 * kMiB);
  EXPECT_THAT([&] { bytes(5 * kMiB); }, fails_with<OutOfMemoryError>("5242880 more bytes"));
  EXPECT_EQ(bytes(3 * kMiB).size(), 3 * kMiB) << "less than a whole segment is still usable";
}

TEST_F(Allocator, CountsHitsAndPeaks) {
  bytes(20 * kMiB);
  const AnyBuffer kept = bytes(2 * kMiB + 1);
  MemoryStats stats = device.memory_stats();
  EXPECT_THAT((std::array{stats.allocations, stats.cache_misses, stats.cache_hits, stats.frees}),
              ElementsAre(2, 1, 1, 1));
  EXPECT_EQ(stats.overhead_bytes, 255);
  EXPECT_EQ(stats.cached_bytes, 18 * kMiB - 256);
  EXPECT_EQ(stats.peak_allocated_bytes, 20 * kMiB);
  bytes(40 * kMiB);
  device.empty_cache();
  EXPECT_EQ(device.memory_stats().peak_reserved_bytes, 60 * kMiB);
  device.reset_peak();
  stats = device.memory_stats();
  EXPECT_EQ(stats.peak_allocated_bytes, kept.bytes());
  EXPECT_EQ(stats.peak_reserved_bytes, 20 * kMiB);
}

TEST_F(Allocator, SmallBuffersPinNoLargeSegment) {
  bytes(8 * kMiB);
  const AnyBuffer small = bytes(100);
  device.empty_cache();
  EXPECT_EQ(driver->held_bytes, 2 * kMiB);
}

TEST_F(Allocator, ASegmentThatIsMuchOfTheBudgetGoesOnlyToItsLike) {
  device.memory_guard().set_budget(100 * kMiB);
  bytes(60 * kMiB);
  const AnyBuffer kept = bytes(2 * kMiB);
  EXPECT_EQ(bytes(50 * kMiB).size(), 50 * kMiB);
  EXPECT_EQ(driver->allocations, 2);
}

TEST_F(Allocator, ComesDownToALoweredBudget) {
  AnyBuffer large = bytes(20 * kMiB);
  device.memory_guard().set_budget(17 * kMiB);
  large = {};
  const AnyBuffer kept = bytes(16 * kMiB);
  EXPECT_EQ(driver->held_bytes, 16 * kMiB);
}

TEST_F(Allocator, TakesAnyBlockThatFitsBeforeFailing) {
  device.memory_guard().set_budget(100 * kMiB);
  bytes(100 * kMiB);
  const AnyBuffer most = bytes(76 * kMiB);
  const AnyBuffer rest[] = {bytes(4), bytes(10 * kMiB)};
  EXPECT_EQ(driver->allocations, 1);
}

TEST_F(Allocator, RequestsThatKeepGrowingLeaveNoTrailOfSegments) {
  driver->capacity = 1024 * kMiB;
  AnyBuffer growing;
  for (std::int64_t size = 10; size <= 80; size += 2) growing = bytes(size * kMiB);
  const MemoryStats stats = device.memory_stats();
  EXPECT_LE(stats.peak_reserved_bytes, 2 * stats.peak_allocated_bytes + (256 + 80) * kMiB);
}

TEST_F(Allocator, SmallGraphsAndPassingStreamsKeepLittle) {
  std::vector<Graph> graphs;
  std::vector<AnyBuffer> left;
  for (int i = 0; i < 32; ++i) {
    graphs.push_back(Graph::capture(stream, [&] { return bytes(12); }));
    left.push_back(Stream(device).allocate(DType::u8, 4));
  }
  EXPECT_LE(driver->held_bytes, 4 * kMiB);
}

TEST_F(Allocator, WhatOutlivesItsGraphOrStreamGoesBackWhenItIsDropped) {
  const auto two = [](const Stream& on) {
    return std::vector{on.allocate(DType::u8, 4), on.allocate(DType::u8, 20 * kMiB)};
  };
  std::vector<AnyBuffer> of_graph;
  Graph::capture(stream, [&] { of_graph = two(stream); });
  std::vector<AnyBuffer> of_stream = two(Stream(device));
  of_graph.pop_back();
  of_stream.pop_back();
  EXPECT_LT(driver->held_bytes, kMiB);
}

TEST_F(Allocator, CachedBlocksGiveWayToTheDriversOwnNeeds) {
  driver->capacity = 64 * kMiB;
  driver->own_bytes = 8 * kMiB;
  const auto x = ints();
  const std::function<void()> needs[] = {[&] { Stream{device}; }, [&] { program(); },
                                         [&] { Graph::capture(stream, [&] { stream.zero(x); }); }};
  for (const auto& need : needs) {
    bytes(60 * kMiB);
    need();
    const AnyBuffer held = bytes(60 * kMiB);
    EXPECT_THAT(need, fails_with<OutOfMemoryError>("no room; 62914816 bytes of a budget"));
  }
}

TEST_F(Allocator, WaitsForMemoryThatAnotherThreadIsWaitingFor) {
  device.memory_guard().set_budget(10 * kMiB);
  other.zero(bytes(8 * kMiB));
  std::int64_t got = 0;
  driver->before_wait = [&] {
    got = std::async(std::launch::async, [&] { return bytes(4 * kMiB).size(); }).get();
  };
  device.empty_cache();
  EXPECT_EQ(got, 4 * kMiB);
}

/// What the allocator must do, whichever blocks it chooses: each buffer holds what was last written
/// to it, in the order of the streams, and the books follow from the sizes of the live buffers.
class AllocatorModel : public Scripted, public testing::WithParamInterface<int> {
 protected:
  struct Live {
    AnyBuffer buffer;
    Stream stream;  ///< The one that last wrote it.
    std::uint8_t content;
    Stream home;  ///< The one that it was allocated for.
  };
  struct Read {
    Readback readback;
    std::uint8_t content;
  };

  const Stream& any_stream() { return streams[random() % streams.size()]; }
  auto any_buffer() { return std::next(live.begin(), random() % live.size()); }

  /// The ends, which are where a neighbour would overlap.
  static std::vector<AnyBuffer> ends(const AnyBuffer& buffer) {
    return {buffer.slice(0, 1), buffer.slice(buffer.size() - 1, 1)};
  }

  /// Between a stream's buffers that share a segment.
  std::int64_t widest_gap(const Stream& home) const {
    std::int64_t widest = 0;
    runtime::Range last;
    for (const auto& [start, entry] : live) {
      const runtime::Range range = runtime::range_of(entry.buffer);
      const std::int64_t end = range.memory == last.memory ? last.offset + last.bytes : 0;
      if (entry.home == home) widest = std::max(widest, range.offset - (end + 255) / 256 * 256);
      last = range;
    }
    return widest;
  }

  void allocate() {
    const Stream& chosen = any_stream();
    const std::int64_t size = 1 + random() % (1 << random() % 25);
    AnyBuffer buffer;
    try {
      buffer = chosen.allocate(DType::u8, size);
    } catch (const OutOfMemoryError& error) {
      ++failures;
      ASSERT_EQ(error.requested_bytes(), size);
      ASSERT_GT(driver->held_bytes + size + 255, budget) << "it would have fitted";
      ASSERT_EQ(error.used_bytes(), padded) << "something dropped was not waited for";
      ASSERT_LT(widest_gap(chosen), size) << "a free block would have served";
      return;
    }
    char* start = static_cast<char*>(buffer.address());
    ASSERT_TRUE(runtime::is_aligned(buffer, 256));
    const auto next = live.lower_bound(start);
    ASSERT_TRUE(next == live.end() || start + size <= next->first);
    ASSERT_TRUE(next == live.begin() ||
                std::prev(next)->first + std::prev(next)->second.buffer.bytes() <= start);
    // Its first user need not be the stream that it was allocated for.
    const Live entry{buffer, any_stream(), static_cast<std::uint8_t>(random()), chosen};
    for (const AnyBuffer& end : ends(buffer)) entry.stream.write(end, &entry.content);
    live.emplace(start, entry);
    ++allocations;
    padded += (size + 255) / 256 * 256;
    peak = std::max(peak, total += size);
    ASSERT_LE(padded, budget);
  }

  /// Queues a read on some stream, and drops the buffer without waiting.
  void read_and_drop() {
    const auto victim = any_buffer();
    const auto& [buffer, writer, content, home] = victim->second;
    const Stream& reader = any_stream();
    reader.wait(writer.record());
    reads.push_back({reader.read_async(ends(buffer)), content});
    total -= buffer.bytes();
    padded -= (buffer.bytes() + 255) / 256 * 256;
    live.erase(victim);
  }

  void check_reads() {
    // The newest first, so that the others run as late as they can.
    for (; !reads.empty(); reads.pop_back()) {
      for (const std::size_t end : {0, 1})
        ASSERT_THAT(reads.back().readback.get<std::uint8_t>(end),
                    ElementsAre(reads.back().content));
    }
  }

  void check_books() const {
    const MemoryStats stats = device.memory_stats();
    ASSERT_EQ(stats.allocated_bytes, total);
    ASSERT_EQ(stats.peak_allocated_bytes, peak);
    ASSERT_EQ(stats.reserved_bytes, driver->held_bytes);
    ASSERT_LE(stats.peak_reserved_bytes, budget);
    ASSERT_GE(stats.used_bytes, padded);
    ASSERT_GE(stats.cached_bytes, 0);
    ASSERT_EQ(stats.reserved_bytes,
              stats.allocated_bytes + stats.overhead_bytes + stats.cached_bytes);
    ASSERT_EQ(stats.allocations, allocations);
    ASSERT_EQ(stats.cache_misses, driver->allocations);
    ASSERT_EQ(stats.allocations - stats.frees, std::ssize(live));
    ASSERT_EQ(stats.failures, failures);
  }

  std::mt19937 random{static_cast<unsigned>(GetParam())};
  const std::int64_t budget = (GetParam() % 2 == 0 ? 1024 : 24) * kMiB;
  std::vector<Stream> streams{stream, other, Stream(device)};
  std::map<char*, Live> live;
  std::vector<Read> reads;
  std::int64_t total = 0;
  std::int64_t padded = 0;
  std::int64_t peak = 0;
  std::int64_t allocations = 0;
  std::int64_t failures = 0;
};

TEST_P(AllocatorModel, HoldsOverRandomWork) {
  device.memory_guard().set_budget(budget);
  for (int step = 0; step < 3000 && !HasFailure(); ++step) {
    if (live.size() > random() % 64) {
      read_and_drop();
    } else {
      allocate();
    }
    if (random() % 50 == 0) check_reads();
    if (random() % 100 == 0) any_stream().synchronize();
    if (random() % 300 == 0) device.empty_cache();
    check_books();
  }
  while (!live.empty()) read_and_drop();
  check_reads();
  EXPECT_EQ(failures > 0, budget < 100 * kMiB);
  device.empty_cache();
  EXPECT_EQ(driver->held_bytes, 0);
  EXPECT_EQ(device.memory_stats().pinned_bytes, 0);
}
INSTANTIATE_TEST_SUITE_P(, AllocatorModel, testing::Range(0, 6));

}  // namespace
}  // namespace heddle
