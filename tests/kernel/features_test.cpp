// The operations that need a `Feature`. They run where a device has it, and assemble for GPUs that
// do.
#include "common.h"
#include "support/compile_only.h"

namespace heddle::kernel {
namespace {

using test::counting;
using test::tabulate;
using test::zeros;

/// Expects `kernel` to leave `expected` in a buffer of zeros. `launch` is given that buffer.
void expect_where(Feature feature, const std::vector<float>& expected,
                  const std::function<void(const Device&, const Buffer<float>&)>& launch) {
  const auto run = [&](const Device& device) {
    const auto out = zeros<float>(device, static_cast<int>(expected.size()));
    launch(device, out);
    return out.download();
  };
  bool tested = false;
  for (const std::string& name : test::compile_only_names()) {
    const auto compiler = test::compile_only_device(name);
    if (!compiler || !compiler->target().has(feature)) continue;
    run(*compiler);
    tested = true;
  }
  for (const Device& device : test::devices()) {
    if (!device.target().has(feature)) continue;
    EXPECT_EQ(run(device), expected) << "on " << device.name();
    tested = true;
  }
  if (!tested) GTEST_SKIP() << "no device has " << to_string(feature) << ", and NVRTC is absent";
}

// Small integers, whose products are exact in every type.
double a_at(int i) { return i * 7 % 11 - 5; }
double b_at(int i) { return i * 5 % 13 - 6; }

/// a[m, k] times the transpose of b[n, k].
std::vector<float> product(int m, int n, int k) {
  return tabulate<float>(m * n, [=](int i) {
    double sum = 0;
    for (int j = 0; j < k; ++j) sum += a_at(i / n * k + j) * b_at(i % n * k + j);
    return sum;
  });
}

/// Fills a tile from a row-major matrix, or from its transpose.
void fill(const SharedTile& tile, const In<Dynamic>& source, bool transposed = false) {
  const int rows = tile.layout().rows;
  const int columns = tile.layout().columns;
  for (auto i : range(thread_index(), rows * columns, block_size())) {
    tile.memory()[tile.index(i / columns, i % columns)] =
        source[transposed ? i % columns * rows + i / columns : i];
  }
}

TEST(Features, WgmmaTakesOtherDtypesFromRegisters) {
  for (const DType dtype : {DType::f32, DType::i8, DType::f8_e4m3}) {
    const int depth = 32 / size_of(dtype);
    const Kernel kernel{
        "other_dtypes", {.block = 128}, [=](In<float> a, In<float> b, Out<float> out) {
          const SharedTile a_tile({dtype, 64, depth, 32});
          const SharedTile b_tile({dtype, 8, depth, 32});
          for (const auto& [tile, source] : {std::pair{a_tile, a}, {b_tile, b}}) {
            for (auto i : range(thread_index(), tile.layout().rows * depth, block_size()))
              tile.memory()[tile.index(i / depth, i % depth)] = cast(source[i], dtype);
          }
          fence_async();
          barrier();
          const Value place = a_tile.index(subgroup_index() * 16 + lane_index() % 16,
                                           lane_index() / 16 * (depth / 2));
          const Value left = load_matrices(a_tile.memory(), place, 4);
          const Accumulator sums(8, dtype == DType::i8 ? DType::i32 : DType::f32);
          sums.fence();
          sums.wgmma(std::vector{left}, b_tile, false);
          Accumulator::commit();
          sums.wait();
          for (int i = 0; i < sums.size(); ++i)
            out.store(Accumulator::row(i) * 8 + Accumulator::column(i),
                      cast(sums.get(i), DType::f32));
        }};
    expect_where(Feature::warpgroup_matrix, product(64, 8, depth),
                 [&](const Device& device, const auto& out) {
                   kernel.launch(device.stream(), {.blocks = 1},
                                 device.upload(tabulate<float>(64 * depth, a_at)),
                                 device.upload(tabulate<float>(8 * depth, b_at)), out);
                 });
  }
}

TEST(Features, MmaMultipliesLoadedMatrices) {
  const Kernel kernel{
      "mma", {.block = 32}, [](In<BFloat16> a, In<BFloat16> b, Out<float> out) {
        const SharedTile a_tile({DType::bf16, 16, 16, 32});
        const SharedTile b_tile({DType::bf16, 16, 8, 0});
        fill(a_tile, a);
        fill(b_tile, b, true);
        barrier();
        const auto t = lane_index();
        const Value left = load_matrices(a_tile.memory(), a_tile.index(t % 16, t / 16 * 8), 4);
        const Value right = load_matrices(b_tile.memory(), b_tile.index(t % 16, 0), 2, true);
        const Value sums = mma(left, right, constant({DType::f32, 4}, 0));
        out.store(t * 2, slice_lanes(sums, 0, 2));
        out.store(t * 2 + 64, slice_lanes(sums, 2, 2));
      }};
  expect_where(
      Feature::subgroup_matrix, product(16, 8, 16), [&](const Device& device, const auto& out) {
        kernel.launch(device.stream(), {.blocks = 1}, device.upload(tabulate<BFloat16>(256, a_at)),
                      device.upload(tabulate<BFloat16>(128, b_at)), out);
      });
}

TEST(Features, MmaMultipliesDoubles) {
  const Kernel kernel{"mma_f64", {.block = 32}, [](In<double> a, In<double> b, Out<float> out) {
                        const auto t = lane_index();
                        out.store(t * 2,
                                  cast(mma(a[t], b[t], constant({DType::f64, 2}, 0)), DType::f32));
                      }};
  expect_where(
      Feature::subgroup_matrix, product(8, 8, 4), [&](const Device& device, const auto& out) {
        kernel.launch(device.stream(), {.blocks = 1}, device.upload(tabulate<double>(32, a_at)),
                      device.upload(tabulate<double>(32, b_at)), out);
      });
}

TEST(Features, AsyncCopiesFillWithZerosWhereInvalid) {
  for (const int count : {1, 2, 4}) {
    const Kernel kernel{"copy_async", {.block = 32}, [=](In<float> x, Out<float> out) {
                          const Shared<float> staged(32 * count);
                          const auto t = thread_index();
                          copy_async(staged, t * count, x, t * count, 4 * count, t % 3 != 0);
                          copy_commit();
                          copy_wait();
                          barrier();
                          out.store((31 - t) * count, staged.load((31 - t) * count, count));
                        }};
    expect_where(Feature::async_copy,
                 tabulate<float>(32 * count, [=](int i) { return i / count % 3 != 0 ? i : 0; }),
                 [&](const Device& device, const auto& out) {
                   kernel.launch(device.stream(), {.blocks = 1},
                                 device.upload(counting<float>(32 * count)), out);
                 });
  }
}

TEST(Features, NamedBarriersJoinAPartOfABlock) {
  const Kernel kernel{"named", {.block = 96}, [](Out<float> out) {
                        const Shared<float> passed(32);
                        const auto t = lane_index();
                        if_(subgroup_index() == 2, [&] {
                          passed[t] = cast<float>(t);
                          named_barrier_arrive(1, 64);
                        });
                        if_(subgroup_index() == 0, [&] {
                          named_barrier(1, 64);
                          out[t] = passed[t];
                        });
                      }};
  expect_where(Feature::named_barriers, counting<float>(32),
               [&](const Device& device, const auto& out) {
                 kernel.launch(device.stream(), {.blocks = 1}, out);
               });
}

TEST(Features, TensorCopiesAgreeWithTheTilesIndexUnderEachSwizzle) {
  constexpr int kRows = 20;
  constexpr int kColumns = 72;
  // The tile starts at [8, 16] and hangs over both far edges. Each element gains its own place.
  const Kernel kernel{"tensor_copy", {.block = 64}, [](TensorMap source, OutTensorMap destination) {
                        const SharedTile tile(source.layout());
                        const MBarrier full;
                        const auto first = thread_index() == 0;
                        if_(first, [&] { full.init(1); });
                        barrier();
                        if_(first, [&] {
                          full.arrive_expecting(tile.layout().bytes());
                          source.load(tile, {8, 16}, full);
                        });
                        full.wait(0);
                        for (auto row : range(16))
                          tile.memory()[tile.index(row, thread_index())] +=
                              cast<float>((row * 64 + thread_index()) * 2048);
                        fence_async();
                        barrier();
                        if_(first, [&] {
                          destination.store(tile, {8, 16});
                          tensor_store_commit();
                          tensor_store_wait();
                        });
                      }};
  const auto expected = tabulate<float>(kRows * kColumns, [](int i) {
    const int row = i / kColumns - 8;
    const int column = i % kColumns - 16;
    return row < 0 || column < 0 ? 0 : i + (row * 64 + column) * 2048;
  });
  for (const int swizzle : {0, 32, 64, 128}) {
    SCOPED_TRACE(swizzle);
    const TileLayout layout{DType::f32, 16, 64, swizzle};
    expect_where(Feature::tensor_copy, expected, [&](const Device& device, const auto& out) {
      const View source(device.upload(counting<float>(kRows * kColumns)), {kRows, kColumns});
      kernel.launch(device.stream(), {.blocks = 1}, {source, layout},
                    {View(out, {kRows, kColumns}), layout});
    });
  }
}

TEST(Features, ATilesRowsRunThroughTheAxesOfItsBox) {
  const TileLayout layout{DType::f32, 8, 4, 0};
  const Kernel kernel{"box_copy", {.block = 32}, [](TensorMap source, Out<float> out) {
                        const SharedTile tile(source.layout());
                        const MBarrier full;
                        if_(thread_index() == 0, [&] { full.init(1); });
                        barrier();
                        if_(thread_index() == 0, [&] {
                          full.arrive_expecting(tile.layout().bytes());
                          source.load(tile, {1, -1, 0}, full);
                        });
                        full.wait(0);
                        out[thread_index()] = tile.memory()[thread_index()];
                      }};
  const auto expected = tabulate<float>(32, [](int i) {
    const int row = i / 4 % 4 - 1;
    return row < 0 ? 0 : ((1 + i / 16) * 5 + row) * 4 + i % 4;
  });
  expect_where(Feature::tensor_copy, expected, [&](const Device& device, const auto& out) {
    const View source(device.upload(counting<float>(60)), {3, 5, 4});
    const auto launch = [&](const Shape& box) {
      kernel.launch(device.stream(), {.blocks = 1}, {source, layout, false, box}, out);
    };
    const auto refusal = fails_with<ValueError>("is not 8 rows");
    EXPECT_THAT([&] { launch({2, 3}); }, refusal);
    EXPECT_THAT([&] { launch({2, 2, 2}); }, refusal);
    launch({2, 4});
  });
}

void expect_wgmma(int swizzle, Transposed transposed, bool from_registers) {
  SCOPED_TRACE(testing::Message() << "swizzle " << swizzle << ", transposed " << transposed.a
                                  << transposed.b);
  constexpr int kN = 128;
  constexpr int kK = 64;
  const Kernel kernel{
      "wgmma", {.block = 128}, [=](In<BFloat16> a, In<BFloat16> b, Out<float> out) {
        const SharedTile a_tile({DType::bf16, 64, kK, swizzle});
        const SharedTile b_tile(
            {DType::bf16, transposed.b ? kK : kN, transposed.b ? kN : kK, swizzle});
        fill(a_tile, a, transposed.a);
        fill(b_tile, b, transposed.b);
        fence_async();
        barrier();
        std::vector<Value> fragments;
        for (int k = 0; from_registers && k < kK; k += 16) {
          fragments.push_back(load_matrices(
              a_tile.memory(),
              a_tile.index(subgroup_index() * 16 + lane_index() % 16, k + lane_index() / 16 * 8),
              4));
        }
        const Accumulator sums(kN);
        sums.fence();
        if (from_registers) {
          sums.wgmma(fragments, b_tile, false, transposed.b);
        } else {
          sums.wgmma(a_tile, b_tile, false, transposed);
        }
        Accumulator::commit();
        sums.wait();
        for (int i = 0; i < sums.size(); ++i)
          out.store(Accumulator::row(i) * kN + Accumulator::column(i), sums.get(i));
      }};
  expect_where(Feature::warpgroup_matrix, product(64, kN, kK),
               [&](const Device& device, const auto& out) {
                 kernel.launch(device.stream(), {.blocks = 1},
                               device.upload(tabulate<BFloat16>(64 * kK, a_at)),
                               device.upload(tabulate<BFloat16>(kN * kK, b_at)), out);
               });
}

TEST(Features, WgmmaMultipliesTiles) {
  for (const int swizzle : {32, 64, 128}) {
    expect_wgmma(swizzle, {}, false);
    expect_wgmma(swizzle, {true, true}, false);
  }
}

TEST(Features, WgmmaTakesItsLeftOperandFromRegisters) {
  expect_wgmma(128, {}, true);
  expect_wgmma(128, {.b = true}, true);
}

TEST(Features, TheBlocksOfAClusterWaitForOneAnother) {
  const Kernel kernel{"cluster", {.block = 1, .cluster = 2}, [](InOut<float> out) {
                        const MBarrier greeted;
                        greeted.init(1);
                        out[block_index()] = cast<float>(block_index() * 10 + cluster_rank());
                        cluster_barrier();
                        out[4 + block_index()] = out[block_index() ^ 1];
                        greeted.arrive_in(cluster_rank() ^ 1);
                        greeted.wait(0);
                        cluster_barrier();
                      }};
  expect_where(Feature::clusters, {0, 11, 20, 31, 11, 0, 31, 20},
               [&](const Device& device, const auto& out) {
                 kernel.launch(device.stream(), {.blocks = 4}, out);
               });
}

TEST(Features, BlocksSendValuesToOneAnother) {
  const Kernel kernel{"send", {.block = 1, .cluster = 2}, [](Out<float> out) {
                        const Shared<float> inbox(1);
                        const MBarrier arrived;
                        arrived.init(1);
                        arrived.arrive_expecting(4);
                        cluster_barrier();
                        arrived.send(cluster_rank() ^ 1, inbox, 0, cast<float>(block_index() + 10));
                        arrived.wait(0);
                        out[block_index()] = inbox[0];
                      }};
  expect_where(Feature::clusters, {11, 10, 13, 12}, [&](const Device& device, const auto& out) {
    kernel.launch(device.stream(), {.blocks = 4}, out);
  });
}

}  // namespace
}  // namespace heddle::kernel
