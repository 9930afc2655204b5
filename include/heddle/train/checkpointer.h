#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <heddle/dist/group.h>
#include <heddle/nn/module.h>
#include <heddle/optim/optimizer.h>

namespace heddle::train {

/// What one part of a run saves.
struct State {
  NamedTensors tensors = {};
  /// JSON text, which comes back as it was given; or empty.
  std::string json = {};
};

/// Such as a scaler or a loader.
template <class T>
concept Stateful = requires(T& part, const NamedTensors& state) {
  { part.state_dict() } -> std::same_as<NamedTensors>;
  part.load_state_dict(state);
};

struct CheckpointerOptions {
  /// How many of the latest checkpoints stay: 2 or more.
  int keep = 2;
  /// With a group, all its ranks call `save` and `restore` together. Each keeps its own state in a
  /// folder of its own, so they need not share a disk. A checkpoint counts once all have written
  /// theirs, and an error on one is an error on all.
  std::optional<dist::Group> group = {};
};

/// Saves a run into numbered folders, and resumes it. docs/training.md has the format.
///
///     Checkpointer checkpoints("run");
///     checkpoints.track("model", model).track("optimizer", optimizer).track("loader", loader);
///     checkpoints.restore();
///     ...
///     checkpoints.save();
///
/// Besides the parts that it tracks, a checkpoint holds the state of `Generator::of` for "cpu" and
/// for each device that a part's tensors are on.
class Checkpointer {
 public:
  /// The folder is made at the first save.
  explicit Checkpointer(const std::string& folder, const CheckpointerOptions& options = {});
  Checkpointer(Checkpointer&&) noexcept;
  Checkpointer& operator=(Checkpointer&&) noexcept;
  ~Checkpointer();

  // A part must outlive this object. Its name is new, and has only lower-case ASCII letters, digits
  // and underscores.

  /// Its tensors, each in its own dtype, and its parameters' gradients and `requires_grad`.
  Checkpointer& track(const std::string& name, nn::Module& module);
  /// The same for the leaf that the variable holds at each save or restore.
  Checkpointer& track(const std::string& name, Tensor& tensor);
  /// A save is refused unless it holds each parameter that this steps. A sharded one needs a
  /// `group`.
  Checkpointer& track(const std::string& name, optim::Optimizer& optimizer);
  Checkpointer& track(const std::string& name, const Generator& generator);
  template <Stateful T>
    requires(!std::derived_from<T, nn::Module>)
  Checkpointer& track(const std::string& name, T& part) {
    return track(
        name, [&part] { return State{part.state_dict()}; },
        [&part](const State& state) { part.load_state_dict(state.tensors); });
  }
  /// A counter, say.
  template <Number T>
  Checkpointer& track(const std::string& name, T& number) {
    return track(
        name, [&number] { return State{{{"value", tensor({number})}}}; },
        [&number](const State& state) { number = only_value(state).item<T>(); });
  }
  /// `load` is given tensors on "cpu", in the order that `save` gave them.
  Checkpointer& track(const std::string& name, std::function<State()> save,
                      std::function<void(const State&)> load);

  /// Waits for the devices, writes a checkpoint with the caller's `own` state, and gives its path.
  /// It gets its name only once it is whole and on the disk; then the oldest are removed. Throws
  /// `IoError`, as for a full disk or another run that saves there, and leaves the others whole.
  /// Throws `ValueError` where the folder holds a run that this object has not restored, or
  /// that has gone on since.
  std::string save(const State& own = {});

  /// Loads the latest checkpoint, and gives the caller's own state; nothing if there is none.
  /// Throws `ValueError` where another number of ranks has saved it.
  std::optional<State> restore();
  /// Every file is checked before any part changes. Where a part then refuses its state, the error
  /// names it, and those tracked before it have been loaded.
  State restore(const std::string& checkpoint);

  /// Their paths on this rank, the oldest first.
  std::vector<std::string> checkpoints() const;

 private:
  struct Run;
  static const Tensor& only_value(const State& state);

  std::unique_ptr<Run> run_;
};

}  // namespace heddle::train
