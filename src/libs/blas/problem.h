// A checked `gemm` call, and the schedules that can run it.
#pragma once

#include <heddle/blas.h>
#include <heddle/runtime/autotune.h>

namespace heddle::blas {

struct BoundTail;

/// M and N are at least 1; K may be 0.
struct Problem {
  View out;
  View a;
  View b;
  Fusion fusion;
  /// It follows the bias, and excludes the rest of the fusion.
  const BoundTail* tail = nullptr;

  std::int64_t m() const { return a.size(0); }
  std::int64_t n() const { return b.size(1); }
  std::int64_t k() const { return a.size(1); }
  /// Whether the epilogue works on pairs of columns.
  bool paired() const { return fusion.swiglu || fusion.heads.angles.defined(); }
};

/// The most rows of `a` for which reading `b` once a row beats tiling.
inline constexpr std::int64_t kMatvecRows = 4;

// Matrix-vector schedules take every fusion. M is at most `kMatvecRows`, K is at least 1, and the
// columns of `b` are contiguous.
void matvec_gpu(const Stream& stream, const Problem& problem);
void matvec_cpu(const Stream& stream, const Problem& problem);

// Tiled schedules take neither the norm nor a paired epilogue, which run apart.
bool suits_hopper(const Target& target, const Problem& problem);

/// A tiled schedule with choices for the autotuner. Candidate 0 is its own heuristic. Raise a
/// candidate's revision with any change to what it launches.
struct TunedSchedule {
  std::vector<autotune::Candidate> (*candidates)();
  /// Whether the candidate can run the problem, and would do so unlike candidate 0.
  bool (*offers)(const Target& target, const Problem& problem, std::size_t candidate);
  void (*run)(const Stream& stream, const Problem& problem, std::size_t candidate);
};
extern const TunedSchedule kCpuSchedule;
extern const TunedSchedule kGeneralSchedule;
extern const TunedSchedule kHopperSchedule;

/// These run the schedule's candidate that the autotuner chooses.
void gemm_cpu(const Stream& stream, const Problem& problem);
void gemm_general(const Stream& stream, const Problem& problem);
void gemm_hopper(const Stream& stream, const Problem& problem);

/// Applies the problem's epilogue to `sums`, an f32 [M, N] product.
void run_epilogue(const Stream& stream, const Problem& problem, const View& sums);

}  // namespace heddle::blas
