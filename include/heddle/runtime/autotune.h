// Choosing among several ways to run an operation, by checking and timing them on its device.
// The mode, the policy and the decisions are the process's, and every function is thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <heddle/runtime/device.h>

namespace heddle::autotune {

enum class Mode : std::uint8_t {
  off,      ///< Every call runs its reference.
  cached,   ///< Stored decisions are used, and none is made. The default.
  explore,  ///< A call that has no decision makes and stores one, unless it is being captured.
};

/// That of `HEDDLE_AUTOTUNE`, until it is set.
Mode mode();
void set_mode(Mode mode);

/// How one decision is made, and how long it lasts.
struct Policy {
  /// Untimed runs of a candidate and of the reference, before their pairs.
  int warm_ups = 2;
  /// How often a candidate and the reference are timed, one after the other. At least 3.
  int pairs = 9;
  /// The most candidates that are tried besides the reference, the earliest first.
  int max_candidates = 16;
  /// Once this has passed, compiling included, no further check or pair starts.
  double budget_seconds = 10;
  /// The most workspace that a candidate other than the reference may have.
  std::int64_t max_workspace_bytes = std::int64_t{256} << 20;
  /// The share of the reference's time that a winner saves in the median pair.
  double min_gain = 0.05;
  /// The most that a winner's gains may scatter: half of their interquartile range.
  double max_spread = 0.03;
  /// A float may differ from the reference's by `absolute_tolerance`, plus this times the larger of
  /// its own size and its output's typical one. Where it is left out, it follows from the dtype.
  /// In place, the change is held to the same. A decision under looser tolerances counts as absent.
  std::optional<double> relative_tolerance = {};
  double absolute_tolerance = 0;
  /// A decision of this age counts as absent.
  double expiry_seconds = std::numeric_limits<double>::infinity();
};

Policy policy();
/// Throws `ValueError` for a value out of range.
void set_policy(const Policy& policy);

/// One way to run an operation.
struct Candidate {
  std::string name;
  /// Raise it when the candidate's code changes, which voids the operation's decisions.
  int revision = 1;
};

enum class Use : std::uint8_t {
  read,
  write,   ///< Its old content does not matter.
  update,  ///< It is read and written, or only a part of it is written.
};

struct Operand {
  /// Undefined for an absent one. It may overlap other operands.
  View view;
  Use use = Use::read;
  /// Stands for the shape in the key, so that a range of sizes can share one decision.
  std::optional<Shape> key_shape = {};
};

/// One call of an operation.
struct Call {
  /// All the memory that the candidates write, and all whose layout bears on their speed.
  std::vector<Operand> operands;
  /// Whatever else belongs in the key, such as flags, paddings or the length of a transform.
  std::vector<std::int64_t> attributes = {};
  /// Whether a candidate can run this call; by default all can. The reference is never asked.
  std::function<bool(std::size_t candidate)> suits = {};
  /// How much workspace a candidate needs for it; by default none.
  std::function<std::int64_t(std::size_t candidate)> workspace_bytes = {};
};

/// What to queue. While exploring, scratch memory of the same layout stands for what is written.
struct Launch {
  std::size_t candidate;
  const std::vector<Operand>& operands;
  /// Uninitialised u8, aligned to 256 bytes; undefined where the candidate needs none.
  AnyBuffer workspace;

  const View& view(std::size_t operand) const { return operands.at(operand).view; }
};

/// A tunable operation. Make it once, as it remembers its lookups; copies share them.
class Operation {
 public:
  /// The first candidate is the reference: it runs where there is no decision, and the others must
  /// give its results. Throws `ValueError` for no candidates, or for a name that is empty, repeated
  /// or not printable ASCII.
  Operation(std::string name, std::vector<Candidate> candidates);

  /// False where `run` is sure to take the reference. It costs two atomic loads, so a hot path can
  /// ask before it builds a `Call`.
  bool active() const;

  /// Has `launch` queue one candidate on the call's own operands, once. If it explores, it first
  /// waits for the stream and calls `launch` many times on scratch memory. So `launch` must queue
  /// only on `stream`, take its operands from its argument, and have no other effect. Throws
  /// `KernelError` if exploring finds that a candidate has written to a `Use::read` operand.
  void run(const Stream& stream, const Call& call,
           const std::function<void(const Launch&)>& launch) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// What became of a candidate.
enum class Verdict : std::uint8_t {
  reference,
  won,
  beaten,           ///< It could have won, but another gained more.
  small_gain,       ///< Below `Policy::min_gain`.
  unsteady,         ///< Above `Policy::max_spread`.
  wrong,            ///< Its results differ, or it wrote outside its outputs.
  failed,           ///< It threw, or could not be compiled.
  no_memory,        ///< It needs more than is free, or than `Policy::max_workspace_bytes`.
  unsuited,         ///< By `Call::suits`.
  not_tried,        ///< The policy's count or time ran out, or nothing could be tried.
  changed_results,  ///< It won, but `heddle tune` found that it changes a generation.
};

/// The enumerator's name.
std::string_view to_string(Verdict verdict);

struct Trial {
  Candidate candidate;
  Verdict verdict = Verdict::not_tried;
  std::string detail = {};
  /// The rest are 0 unless it was timed. `gain` and `spread` are shares of the reference's time.
  int pairs = 0;
  double seconds = 0;            ///< The median of one run.
  double reference_seconds = 0;  ///< The reference's in the same pairs; 0 in its own trial.
  double gain = 0;
  double spread = 0;
};

/// A decision and its grounds. Its key is the first four members and the trials' candidates.
struct Report {
  std::string operation;
  std::string device;  ///< The hardware, its driver and its capabilities.
  std::string build;   ///< Heddle's version, and a hash of the sources that shape its kernels.
  std::string call;    ///< Each operand's dtype, shape, strides and overlaps, and the attributes.
  /// A candidate's name; empty where the decision was put off to a later call.
  std::string winner;
  std::string reason;
  std::int64_t decided_at = 0;  ///< In seconds since 1970.
  std::vector<Trial> trials;    ///< One for each candidate, in order.
  /// Those of the policy under which it was made.
  std::optional<double> relative_tolerance = {};
  double absolute_tolerance = 0;

  /// Whether it was made by this build on a device like that one.
  bool applies_to(const Device& device) const;
  /// A heading, and a line for each candidate.
  std::string text() const;
};

/// Of every decision that this process has made, put off, loaded or found in the cache.
std::vector<Report> reports();

/// Writes decisions to a file that a like machine can load, leaving out those put off. Throws
/// `IoError`, or `ValueError` for one whose winner is neither its reference nor a trial that won
/// and for more than 64 MiB; either leaves a file at `path` as it was.
void save(const std::string& path, const std::vector<Report>& decisions = reports());

/// Adds a file's decisions to this process's, in place of those with the same keys, and gives them.
/// Throws `IoError`, `ValueError` for a damaged file or `UnsupportedError` for a later format, and
/// then adds none.
std::vector<Report> load(const std::string& path);

/// Returns to how the process began: forgets the mode, the policy and the decisions in memory, and
/// reads the settings and the cache again.
void reset();

/// Forgets the decisions in memory, and deletes those in the cache. Throws `IoError`.
void clear();

}  // namespace heddle::autotune
