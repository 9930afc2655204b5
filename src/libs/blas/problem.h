// A checked product, and the schedules that can run it.
#pragma once

#include <functional>
#include <optional>

#include <heddle/blas.h>
#include <heddle/runtime/autotune.h>

#include "ir/operations.h"

namespace heddle::blas {

struct BoundTail;

/// The axis that a grouped product's offsets cut.
enum class Grouping : std::uint8_t { none, rows, depth };

/// K may be 0. Unless it is grouped, the three matrices have the same leading axes.
struct Problem {
  View out;
  View a;
  /// With `weights`, it has a shape and no memory to speak of.
  View b;
  Fusion fusion;
  Options options;
  /// It follows the bias, and excludes the rest of the fusion.
  const BoundTail* tail = nullptr;
  Grouping grouping = Grouping::none;
  View offsets;
  std::optional<QuantizedWeights> weights;
  /// Past 1, `out` has a further first axis, for the sums over each part of K.
  int parts = 1;
  /// f32 [M, N]: the fusion's low-rank product, for a schedule that does not multiply that itself.
  View addend;

  std::int64_t m() const { return a.size(-2); }
  std::int64_t n() const { return b.size(-1); }
  std::int64_t k() const { return a.size(-1); }
  /// How many matrices `out` has.
  std::int64_t matrices() const {
    return element_count({out.shape().begin(), out.shape().end() - 2});
  }
  DType sum_dtype() const { return ir::sum_dtype(a.dtype()); }
  /// The left (0) or the right (1) of `fusion.halves`.
  View half(int part) const { return fusion.halves.narrow(1, part * n() / 2, n() / 2); }
  /// Whether the epilogue works on pairs of columns.
  bool paired() const { return fusion.swiglu || fusion.heads.angles.defined(); }
};

/// Throws `ValueError` unless the fusion and `out` fit `a` and `b`, which have been checked.
void check_fusion(std::string_view operation, const Stream& stream, const Problem& problem);
/// Throws `ValueError` unless `gemm` takes the dtypes; and the options too.
void check_dtypes(std::string_view operation, DType a, DType b, DType out);
void check_factors(std::string_view operation, const Stream& stream, const Problem& problem);

/// Chooses a schedule, and queues the work.
void run(std::string_view operation, const Stream& stream, Problem problem);

/// The most rows of `a` for which reading `b` once a row beats tiling.
inline constexpr std::int64_t kMatvecRows = 4;

// Matrix-vector schedules take one product of floats, and every fusion. M is at most `kMatvecRows`,
// K is at least 1, and `b` is quantised or has contiguous columns. They also take any M of
// `ExpertRows`.
void matvec_gpu(const Stream& stream, const Problem& problem);
void matvec_cpu(const Stream& stream, const Problem& problem);
/// The same on the tensor cores, for `a` of f16 or bf16 and weights that are not NF4.
void matvec_quantized(const Stream& stream, const Problem& problem);
/// Like the first two, for contiguous rows of `b`, and without the norm.
void matvec_across(const Stream& stream, const Problem& problem);

/// A tiled schedule, with choices for the autotuner. It does not take the norm. Candidate 0 is its
/// own heuristic. Raise a candidate's revision with any change to what it launches.
struct TunedSchedule {
  const char* name;
  std::vector<autotune::Candidate> (*candidates)();
  /// Whether the candidate can run the problem, and would do so unlike candidate 0.
  bool (*offers)(const Target& target, const Problem& problem, std::size_t candidate);
  void (*run)(const Stream& stream, const Problem& problem, std::size_t candidate);
};
extern const TunedSchedule kCpuSchedule;
extern const TunedSchedule kPlainSchedule;
extern const TunedSchedule kGeneralSchedule;
extern const TunedSchedule kHopperSchedule;
extern const TunedSchedule kQuantizedSchedule;

/// Runs the schedule's candidate that the autotuner chooses.
void run_tuned(const TunedSchedule& schedule, const Stream& stream, const Problem& problem);

/// How many parts to cut K into, so that `tiles` of `steps` each fill `slots` resident blocks. A
/// part's own cost, of being stored and summed, counts as `overhead` steps.
int choose_parts(const Problem& problem, std::int64_t tiles, std::int64_t steps, std::int64_t slots,
                 std::int64_t overhead);

/// Calls `launch` with the problem. Past one part, or for a paired epilogue unless `takes_pairs`,
/// it gets a problem that only stores the parts' sums, and this then adds those up and finishes.
void run_in_parts(const Stream& stream, const Problem& problem, int parts,
                  const std::function<void(const Problem&)>& launch, bool takes_pairs = false);

/// Applies the problem's epilogue to the total of `sums` [parts, ..., M, N].
void run_epilogue(const Stream& stream, const Problem& problem, const View& sums);

}  // namespace heddle::blas
