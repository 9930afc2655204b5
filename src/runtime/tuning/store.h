// The process's mode, policy and decisions.
#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include <heddle/runtime/autotune.h>

namespace heddle::autotune {

/// Rises with every change to the store, so that what was looked up can be kept until then.
inline std::atomic<std::uint64_t> store_generation = 1;

/// In seconds since 1970.
double present_time();

/// What is known about one key.
struct Choice {
  std::size_t candidate = 0;
  /// When it stops holding; minus infinity where there is no decision.
  double expires_at = -std::numeric_limits<double>::infinity();
  bool may_explore = false;
  std::int64_t max_workspace_bytes = 0;

  /// It reads the clock only under a policy with an expiry.
  bool holds() const;
};

/// The settings, the named file and each decision of the cache are read when they are first needed.
class Store {
 public:
  struct Contents {
    std::optional<Mode> mode;
    Policy policy;
    bool named_file_read = false;
    bool whole_cache_read = false;
    bool cache_swept = false;
    bool uses_cache = true;
    std::map<std::string, bool> has_cached_winner;  ///< By operation.
    std::map<std::string, Report> reports;          ///< By key.
    /// How many calls have wanted each decision that is being put off.
    std::map<std::string, std::uint64_t> requests;
  };

  /// Never destroyed.
  static Store& instance();

  Mode mode();
  void set_mode(Mode mode);
  Policy policy();
  void set_policy(const Policy& policy);

  /// Whether a call of the operation might run anything but its reference.
  bool concerns(const std::string& operation);
  /// These two take the call's `blank_report`.
  Choice choose(const Report& blank, const Call& call);
  /// Whether to explore now. It is not, where another process has decided meanwhile, and ever more
  /// rarely where the decision keeps being put off.
  bool should_explore(const Report& blank, const Call& call);

  std::vector<Report> reports();
  /// Keeps a new report in memory, and a decision in the cache too. Whether that has it now.
  bool record(const Report& report);
  /// To memory alone.
  void add(const std::vector<Report>& decisions);
  void clear();
  Contents exchange(Contents contents);

 private:
  // These need the lock.
  Mode current_mode();
  void read_named_file();
  Choice choice_of(const Report& report, const Call& call) const;
  Choice choice_in_memory(const std::string& key, const Call& call) const;
  /// Takes the cache's decision into memory, if it holds.
  Choice choice_in_cache(const Report& blank, const Call& call);

  std::mutex mutex_;
  Contents contents_;
};

}  // namespace heddle::autotune
