#include <heddle/train/checkpointer.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>

#include "base/fail.h"
#include "io/json.h"
#include "io/quote.h"
#include "runtime/no_capture.h"
#include "tensor/storage.h"
#include "train/folder.h"
#include "train/format.h"
#include "train/parts.h"

namespace heddle::train {
namespace {

// No tracked name can be these.
constexpr const char* kOwn = "run.own";
constexpr const char* kRandom = "run.random";

}  // namespace

struct Checkpointer::Run {
  Run(const std::string& path, int keep) : folder(path), keep(keep) {}

  void check_name(const std::string& name) const {
    HEDDLE_REQUIRE(
        !name.empty() && name.size() <= 64 &&
            name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string::npos,
        "track: a name has 1 to 64 lower-case letters, digits and underscores, unlike {}",
        io::quote(name));
    HEDDLE_REQUIRE(std::ranges::count(parts, name, &Part::name) == 0, "track: the name {} is taken",
                   io::quote(name));
  }

  void require_same_parts(const std::vector<std::string>& saved) const {
    std::vector<std::string> wanted{kOwn, kRandom};
    for (const Part& part : parts) wanted.push_back(part.name);
    for (const std::string& name : wanted)
      HEDDLE_REQUIRE(std::ranges::count(saved, name) > 0, "it has no part {}", io::quote(name));
    for (const std::string& name : saved) {
      HEDDLE_REQUIRE(std::ranges::count(wanted, name) > 0,
                     "its part {} is not tracked, and would be lost; to take only weights, load "
                     "their file into the module",
                     io::quote(name));
    }
  }

  void require_parameters_saved(const std::set<const tensors::Storage*>& saved) const {
    for (const optim::Optimizer* optimizer : optimizers) {
      for (const optim::ParameterGroup& group : optimizer->groups()) {
        for (const Tensor& own : group.parameters) {
          HEDDLE_REQUIRE(
              !own.requires_grad() || saved.contains(tensors::region_of(own).storage.get()),
              "save: an optimizer steps a parameter of shape {} that would not be saved; "
              "track it, or its module",
              to_string(own.shape()));
        }
      }
    }
  }

  RunFolder folder;
  int keep;
  std::vector<Part> parts;
  std::vector<const optim::Optimizer*> optimizers;
  /// The folder's latest checkpoint, as this run knows it. Saving may remove that one and older
  /// ones.
  std::int64_t known_latest = 0;
  /// The one that it has saved or restored last. That outlasts the next save, as later ones may be
  /// damaged.
  std::int64_t origin = 0;
};

Checkpointer::Checkpointer(const std::string& folder, const CheckpointerOptions& options)
    : run_(std::make_unique<Run>(folder, options.keep)) {
  HEDDLE_REQUIRE(options.keep >= 2, "Checkpointer: it keeps 2 checkpoints or more, not {}",
                 options.keep);
}

Checkpointer::Checkpointer(Checkpointer&&) noexcept = default;
Checkpointer& Checkpointer::operator=(Checkpointer&&) noexcept = default;
Checkpointer::~Checkpointer() = default;

Checkpointer& Checkpointer::track(const std::string& name, std::function<State()> save,
                                  std::function<void(const State&)> load) {
  run_->check_name(name);
  HEDDLE_REQUIRE(save && load, "track: a function of {} is empty", io::quote(name));
  run_->parts.push_back({name, std::move(save), std::move(load)});
  return *this;
}

Checkpointer& Checkpointer::track(const std::string& name, nn::Module& module) {
  run_->check_name(name);
  std::ranges::move(parts_of(name, module), std::back_inserter(run_->parts));
  return *this;
}

Checkpointer& Checkpointer::track(const std::string& name, Tensor& tensor) {
  run_->check_name(name);
  std::ranges::move(parts_of(name, tensor), std::back_inserter(run_->parts));
  return *this;
}

Checkpointer& Checkpointer::track(const std::string& name, optim::Optimizer& optimizer) {
  track<optim::Optimizer>(name, optimizer);
  run_->optimizers.push_back(&optimizer);
  return *this;
}

Checkpointer& Checkpointer::track(const std::string& name, const Generator& generator) {
  return track(
      name, [generator] { return State{{{"value", generator.get_state()}}}; },
      [generator](const State& state) { generator.set_state(only_value(state)); });
}

const Tensor& Checkpointer::only_value(const State& state) {
  HEDDLE_REQUIRE(state.tensors.size() == 1 && state.tensors[0].first == "value",
                 "it was saved by another kind of part");
  return state.tensors[0].second;
}

std::string Checkpointer::save(const State& own) {
  runtime::require_no_capture("save", "call it between replays");
  RunFolder& folder = run_->folder;
  const auto require_own_run = [&] {
    HEDDLE_REQUIRE(folder.latest() <= run_->known_latest,
                   "save: {} holds a run that saving would replace; restore its latest checkpoint, "
                   "or use another folder",
                   folder.path());
  };
  require_own_run();
  folder.claim();
  require_own_run();
  std::string path = folder.add([&](const std::string& place) {
    CheckpointWriter writer(place);
    std::vector<Device> devices{Device("cpu")};
    std::set<const tensors::Storage*> saved;
    const auto write = [&](const std::string& name, const State& state) {
      for (const auto& named : state.tensors)
        saved.insert(tensors::region_of(named.second).storage.get());
      writer.write(name, state);
    };
    for (const Part& part : run_->parts) {
      const State state = part.save();
      note_devices(devices, state.tensors);
      write(part.name, state);
    }
    write(kOwn, own);
    run_->require_parameters_saved(saved);
    // A step that failed on the device must not be saved as if it had run.
    for (const Device& device : devices) device.stream().synchronize();
    writer.write(kRandom, random_state(devices));
    writer.finish();
  });
  run_->known_latest = folder.latest();
  folder.keep_latest(run_->keep, std::exchange(run_->origin, run_->known_latest));
  return path;
}

std::optional<State> Checkpointer::restore() {
  const std::vector<std::string> all = checkpoints();
  if (all.empty()) return std::nullopt;
  return restore(all.back());
}

State Checkpointer::restore(const std::string& checkpoint) {
  runtime::require_no_capture("restore", "call it between replays");
  const std::int64_t latest = run_->folder.latest();
  const CheckpointReader reader(checkpoint);
  io::reading(checkpoint, [&] { run_->require_same_parts(reader.parts()); });
  const auto load = [&](const std::string& name, const std::function<void(const State&)>& take) {
    io::reading(fmt::format("{}: {}", checkpoint, name), [&] { take(reader.read(name)); });
  };
  std::vector<Device> devices{Device("cpu")};
  for (const Part& part : run_->parts) {
    load(part.name, part.load);
    note_devices(devices, part.save().tensors);
  }
  load(kRandom, [&](const State& state) { set_random_state(devices, state); });
  std::error_code ignored;
  if (std::filesystem::equivalent(checkpoint + "/..", run_->folder.path(), ignored))
    run_->known_latest = latest;
  for (const auto& [number, path] : run_->folder.list()) {
    if (std::filesystem::equivalent(checkpoint, path, ignored)) run_->origin = number;
  }
  return reader.read(kOwn);
}

std::vector<std::string> Checkpointer::checkpoints() const {
  std::vector<std::string> paths;
  for (const auto& numbered : run_->folder.list()) paths.push_back(numbered.second);
  return paths;
}

}  // namespace heddle::train
