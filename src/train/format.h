// The files of one checkpoint. docs/training.md describes them, and every version must stay
// readable: tests/train/fixtures has one of each.
#pragma once

#include <map>

#include <heddle/train/checkpointer.h>

namespace heddle::train {

using NamesByPart = std::map<std::string, std::vector<std::string>>;

class CheckpointWriter {
 public:
  explicit CheckpointWriter(std::string folder) : folder_(std::move(folder)) {}

  void write(const std::string& part, const State& state);
  /// `save_id` is the same in the parts that several ranks write together, and else empty.
  void finish(const std::string& save_id) const;

 private:
  std::string folder_;
  NamesByPart files_;
  NamesByPart orders_;  // Of the tensors, unless that is by name.
};

class CheckpointReader {
 public:
  /// Checks the version, and each file's size and hash.
  explicit CheckpointReader(std::string folder);

  std::vector<std::string> parts() const;
  State read(const std::string& part) const;
  /// Equal for the parts of one save, and for copies of one checkpoint.
  const std::string& save_id() const { return save_id_; }

 private:
  std::string save_id_;
  std::string folder_;
  NamesByPart files_;
  NamesByPart orders_;  // Of the tensors, unless that is by name.
};

}  // namespace heddle::train
