// A batch of products on a CPU. A task packs its factors as the dtype of the sums, and multiplies
// them by register tiles. Its loops end where the matrices do, so small ones cost little.
#include "libs/blas/batch.h"
#include "libs/serial.h"

namespace heddle::blas {

using namespace kernel;

namespace {

// The packed factors and the sums are each a square of this side: 16 KiB of f32.
constexpr int kSide = 64;
// Eight vectors of sums hide the latency of two multiply-adds a cycle.
constexpr int kRegisterRows = 4;
constexpr int kRegisterVectors = 2;

class Task {
 public:
  explicit Task(const libs::Inputs& inputs) : tile_(BatchTile::of_block(inputs, kSide)) {}

  void run() const {
    const Value rows = padded(tile_.rows, kRegisterRows);
    const Value columns = padded(tile_.columns, kRegisterVectors * lanes_);
    each_vector(rows, columns, [&](const Value& row, const Value& column) {
      sums_.store(row * kSide + column, constant({dtype_, lanes_}, 0));
    });
    for (const Value start : range(0, tile_.k, kSide)) {
      const Value depth = cast(min(tile_.k - start, kSide), DType::i32);
      each_vector(rows, depth, [&](const Value& row, const Value& at) {
        left_.store(row * kSide + at, tile_.a.load(tile_.first_row + row, start + at, lanes_,
                                                   inside(at, depth) & (row < tile_.rows)));
      });
      each_vector(depth, columns, [&](const Value& at, const Value& column) {
        right_.store(at * kSide + column, tile_.b.load(start + at, tile_.first_column + column,
                                                       lanes_, inside(column, tile_.columns)));
      });
      for (const Value row : range(0, rows, kRegisterRows)) {
        for (const Value column : range(0, columns, kRegisterVectors * lanes_))
          add_products(row, column, depth);
      }
    }
    each_vector(tile_.rows, tile_.columns, [&](const Value& row, const Value& column) {
      tile_.out.store(tile_.first_row + row, tile_.first_column + column,
                      sums_.load(row * kSide + column, lanes_), inside(column, tile_.columns));
    });
  }

 private:
  static Value padded(const Value& size, int step) { return (size + (step - 1)) / step * step; }
  Value inside(const Value& first, const Value& end) const {
    return first + iota(DType::i32, lanes_) < end;
  }
  Shared<Dynamic> square() const {
    return {dtype_, kSide * kSide, {.alignment = libs::kCacheLine}};
  }

  template <class Body>
  void each_vector(const Value& rows, const Value& columns, const Body& body) const {
    for (const Value row : range(rows)) {
      for (const Value column : range(0, columns, lanes_)) body(row, column);
    }
  }

  void add_products(const Value& row, const Value& column, const Value& depth) const {
    const Registers sums({dtype_, lanes_}, kRegisterRows * kRegisterVectors);
    const auto place = [&](int i) {
      return (row + i / kRegisterVectors) * kSide + column + i % kRegisterVectors * lanes_;
    };
    for (int i = 0; i < sums.size(); ++i) sums.set(i, sums_.load(place(i), lanes_));
    for (const Value at : range(depth)) {
      for (int i = 0; i < sums.size(); ++i) {
        const Value a = left_[(row + i / kRegisterVectors) * kSide + at];
        const Value b = right_.load(at * kSide + column + i % kRegisterVectors * lanes_, lanes_);
        sums.set(i, sums.get(i) + a * b);
      }
    }
    for (int i = 0; i < sums.size(); ++i) sums_.store(place(i), sums.get(i));
  }

  const BatchTile tile_;
  const DType dtype_ = tile_.out.sum_dtype();
  const int lanes_ = target().vector_bytes / size_of(dtype_);
  const Shared<Dynamic> left_ = square();
  const Shared<Dynamic> right_ = square();
  const Shared<Dynamic> sums_ = square();
};

void trace_batched(const libs::NoConfig& /*config*/, const libs::Inputs& inputs) {
  Task(inputs).run();
}

}  // namespace

void batched_cpu(const Stream& stream, const Batch& batch) {
  static libs::Family<> family("gemm_batched_cpu", trace_batched);
  family.launch(stream, {}, {.block = 1}, {.blocks = batch.count_tiles(kSide)},
                batch.arguments(kSide));
}

}  // namespace heddle::blas
