#include <heddle/train/checkpointer.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>

#include "base/fail.h"
#include "base/hash.h"
#include "dist/agreement.h"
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
  Run(const std::string& path, const CheckpointerOptions& options)
      : group(options.group),
        folder(path, group ? group->rank() : 0, group ? group->size() : 1),
        keep(options.keep) {}

  /// The number of the latest checkpoint that any rank has, after `check`.
  std::int64_t agree_on_latest(const char* operation, const std::function<void()>& check) const {
    std::int64_t latest = 0;
    const auto all =
        dist::together(group, operation, fmt::format("a Checkpointer's {}", operation), [&] {
          check();
          return std::to_string(folder.latest_in_sight());
        });
    for (const std::string& number : all)
      latest = std::max<std::int64_t>(latest, std::stoll(number));
    return latest;
  }

  /// No rank commits a checkpoint before all have prepared it, but some may be killed in between.
  void catch_up(std::int64_t latest) const {
    if (folder.latest() < latest && folder.is_prepared(latest)) folder.commit(latest);
  }

  void write(const std::string& place, const State& own, const std::string& save_id) const;
  State load(const std::string& checkpoint, const CheckpointReader& reader);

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

  std::optional<dist::Group> group;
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
    : run_(std::make_unique<Run>(folder, options)) {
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
  if (const auto& owners = optimizer.shard_over()) {
    const auto saves = [&](int rank) {
      return std::ranges::count(run_->group->world_ranks(), rank) > 0;
    };
    HEDDLE_REQUIRE(
        run_->group && std::ranges::all_of(owners->world_ranks(), saves),
        "track: {} is sharded, so all its ranks must save; give the Checkpointer their group",
        io::quote(name));
  }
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

void Checkpointer::Run::write(const std::string& place, const State& own,
                              const std::string& save_id) const {
  CheckpointWriter writer(place);
  std::vector<Device> devices{Device("cpu")};
  std::set<const tensors::Storage*> saved;
  const auto add = [&](const std::string& name, const State& state) {
    for (const auto& named : state.tensors)
      saved.insert(tensors::region_of(named.second).storage.get());
    writer.write(name, state);
  };
  for (const Part& part : parts) {
    const State state = part.save();
    note_devices(devices, state.tensors);
    add(part.name, state);
  }
  add(kOwn, own);
  require_parameters_saved(saved);
  // A step that failed on the device must not be saved as if it had run.
  for (const Device& device : devices) device.stream().synchronize();
  writer.write(kRandom, random_state(devices));
  writer.finish(save_id);
}

std::string Checkpointer::save(const State& own) {
  runtime::require_no_capture("save", "call it between replays");
  Run& run = *run_;
  RunFolder& folder = run.folder;
  const auto require_own_run = [&] {
    HEDDLE_REQUIRE(folder.latest_in_sight() <= run.known_latest,
                   "save: {} holds a run that saving would replace; restore its latest checkpoint, "
                   "or use another folder",
                   folder.path());
  };
  const std::int64_t latest = run.agree_on_latest("save", [&] {
    folder.require_same_ranks("save");
    require_own_run();
    folder.claim();
    require_own_run();
  });
  const std::int64_t number = latest + 1;
  const std::string save_id = dist::together(run.group, "save", "the naming of a checkpoint",
                                             [&] { return run.group ? random_id() : ""; })[0];
  dist::all_do(run.group, "save", "the writing of a checkpoint", [&] {
    run.catch_up(latest);
    folder.prepare(number, [&](const std::string& place) { run.write(place, own, save_id); });
  });
  run.known_latest = number;
  std::string path;
  dist::all_do(run.group, "save", "the end of a save", [&] {
    path = folder.commit(number);
    folder.keep_latest(run.keep, std::exchange(run.origin, number));
  });
  return path;
}

std::optional<State> Checkpointer::restore() {
  Run& run = *run_;
  const std::int64_t latest =
      run.agree_on_latest("restore", [&] { run.folder.require_same_ranks("restore"); });
  if (latest == 0) return std::nullopt;
  dist::all_do(run.group, "restore", "the search for a checkpoint", [&] {
    run.catch_up(latest);
    HEDDLE_REQUIRE(run.folder.latest() == latest,
                   "restore: {} lacks checkpoint {}, which another rank has; give each rank the "
                   "disk that it had, or restore an earlier one by its path",
                   run.folder.path(), latest);
  });
  return restore(checkpoints().back());
}

State Checkpointer::restore(const std::string& checkpoint) {
  runtime::require_no_capture("restore", "call it between replays");
  Run& run = *run_;
  std::optional<CheckpointReader> reader;
  const std::int64_t latest = run.agree_on_latest("restore", [&] {
    reader.emplace(checkpoint);
    io::reading(checkpoint, [&] { run.require_same_parts(reader->parts()); });
  });
  const std::filesystem::path name =
      (std::filesystem::path(checkpoint) / "").parent_path().filename();
  dist::require_same(
      run.group, "restore", "their checkpoints",
      {fmt::format("{} of the save {}", name.string(), io::quote(reader->save_id()))});
  State own;
  dist::all_do(run.group, "restore", "the loading of a checkpoint",
               [&] { own = run.load(checkpoint, *reader); });
  std::error_code ignored;
  if (std::filesystem::equivalent(checkpoint + "/..", run.folder.path(), ignored))
    run.known_latest = latest;
  return own;
}

State Checkpointer::Run::load(const std::string& checkpoint, const CheckpointReader& reader) {
  const auto give = [&](const std::string& name, const std::function<void(const State&)>& take) {
    io::reading(fmt::format("{}: {}", checkpoint, name), [&] { take(reader.read(name)); });
  };
  std::vector<Device> devices{Device("cpu")};
  for (const Part& part : parts) {
    give(part.name, part.load);
    note_devices(devices, part.save().tensors);
  }
  give(kRandom, [&](const State& state) { set_random_state(devices, state); });
  for (const auto& [number, path] : folder.list()) {
    std::error_code ignored;
    if (std::filesystem::equivalent(checkpoint, path, ignored)) origin = number;
  }
  return reader.read(kOwn);
}

std::vector<std::string> Checkpointer::checkpoints() const {
  std::vector<std::string> paths;
  for (const auto& numbered : run_->folder.list()) paths.push_back(numbered.second);
  return paths;
}

}  // namespace heddle::train
