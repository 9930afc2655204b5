// Lesson 5: a matrix product, first by hand and then on whatever matrix units the device has.
#include <heddle/kernel.h>

#include <cstdio>

using namespace heddle;
using namespace heddle::kernel;

// One thread for each element of c. A block copies a square of a and one of b to shared memory, and
// each element that it fetched is then used sixteen times.
void by_hand(InView<Half, 2> a, InView<Half, 2> b, OutView<float, 2> c) {
  constexpr int kSide = 16;
  Shared<float> left(kSide * kSide);
  Shared<float> right(kSide * kSide);
  auto x = thread_index(0);
  auto y = thread_index(1);
  auto column = global_index(0);
  auto row = global_index(1);

  Var<float> sum = 0.0f;
  for (auto k : range(0, a.size(1), kSide)) {
    left[y * kSide + x] = cast<float>(a.load_or({row, k + x}, 0));
    right[y * kSide + x] = cast<float>(b.load_or({k + y, column}, 0));
    barrier();
    for (int i = 0; i < kSide; ++i) sum += left[y * kSide + i] * right[i * kSide + x];  // Unrolled.
    barrier();  // No one overwrites a square that another is still reading.
  }
  if_(c.contains({row, column}), [&] { c(row, column) = sum; });
}

// The same plan, with the block as the unit. It becomes wgmma on Hopper, mma on other GPUs from
// Ampere on, and plain arithmetic elsewhere.
constexpr int kTile = 64;

void with_tiles(InView<Half, 2> a, InView<Half, 2> b, OutView<float, 2> c) {
  constexpr int kDepth = 32;
  SharedTile left = make_shared_tile(DType::f16, kTile, kDepth);
  SharedTile right = make_shared_tile(DType::f16, kDepth, kTile);
  auto row = block_index(1) * kTile;
  auto column = block_index(0) * kTile;

  Tile sums(kTile, kTile);
  for (auto k : range(0, a.size(1), kDepth)) {
    load_tile(left, a, row, k);
    load_tile(right, b, k, column);
    sums.add_product(left, right);  // It has both barriers.
  }
  sums.store(c, row, column);
}

// No size is a multiple of a tile's. The elements are small integers, so every sum is exact.
constexpr int kM = 100;
constexpr int kN = 70;
constexpr int kK = 50;

int element(int row, int column) { return (row * 7 + column * 3) % 11 - 5; }

View make_matrix(const Device& device, int rows, int columns) {
  std::vector<Half> values(static_cast<std::size_t>(rows) * columns);
  for (int i = 0; i < rows * columns; ++i)
    values[i] = Half(static_cast<float>(element(i / columns, i % columns)));
  return {device.upload(values), {rows, columns}};
}

int count_wrong(const std::vector<float>& c) {
  int wrong = 0;
  for (int i = 0; i < kM * kN; ++i) {
    int sum = 0;
    for (int k = 0; k < kK; ++k) sum += element(i / kN, k) * element(k, i % kN);
    wrong += c[i] != static_cast<float>(sum) ? 1 : 0;
  }
  return wrong;
}

int main() {
  const Device device = Device::best();
  const View a = make_matrix(device, kM, kK);
  const View b = make_matrix(device, kK, kN);
  const Buffer<float> c = device.allocate<float>(std::int64_t{kM} * kN);

  const Kernel first{"by_hand", {.block = {16, 16}}, by_hand};
  first.launch(device.stream(), {.threads = {kN, kM}}, a, b, View(c, {kM, kN}));
  std::printf("by hand: %d wrong\n", count_wrong(c.download()));

  device.stream().zero(c);
  const Kernel second{"with_tiles", {.block = 128}, with_tiles};
  second.launch(device.stream(), {.blocks = {(kN + kTile - 1) / kTile, (kM + kTile - 1) / kTile}},
                a, b, View(c, {kM, kN}));
  std::printf("with tiles: %d wrong\n", count_wrong(c.download()));

  // The code for any target can be read, with no such device present.
  const std::string ptx = second.source(named_target("sm_90a"), Language::ptx);
  std::printf("sm_90a uses wgmma: %s\n", ptx.find("wgmma.mma") != std::string::npos ? "yes" : "no");
}
