// The IR: structured SSA. operations.def says what each operation means.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <heddle/ir/operations.h>

namespace heddle::ir {

using ValueId = std::int32_t;

/// What a value stands for. Only `data` is carried by regions or computed on.
enum class Kind : std::uint8_t { data, global, shared, registers, tensor_map, local };

struct ValueInfo {
  Type type;  ///< For memory, registers and tensor maps, that of an element.
  Kind kind = Kind::data;
};

struct Node;

/// Straight-line code. It sees its arguments, and whatever was defined before it further out.
struct Region {
  std::vector<ValueId> arguments;
  std::vector<Node> nodes;
  std::vector<ValueId> yields;
};

struct Node {
  Op op;
  std::vector<ValueId> operands;
  std::vector<std::int64_t> attributes;
  std::vector<ValueId> results;
  std::vector<Region> regions;
  Location location;  ///< For messages; never a part of generated code.

  ValueId result() const { return results.at(0); }
};

/// A scalar (`data`), a buffer (`global`) or a tensor map. Buffers may overlap one another.
struct Parameter {
  ValueId value;
  bool writable = false;
  bool aligned = false;  ///< The buffer starts at a multiple of 16 bytes.
  bool small = false;    ///< The buffer has fewer than 2^31 elements, so offsets fit 32 bits.
  int argument = 0;      ///< For messages: which of the user's arguments it is, or is a part of.
};

/// An array in a block's shared memory. Its content starts undefined.
struct SharedArray {
  static constexpr std::int64_t kDynamic = -1;

  ValueId value;
  std::int64_t count;  ///< `kDynamic` for the one array, at most, that a launch gives a size to.
  int alignment = 16;
  Location location{};
};

/// An array that each thread has to itself, aligned to 16 bytes. Its content starts undefined.
struct LocalArray {
  ValueId value;
  std::int64_t count;
  Location location{};
};

struct Kernel {
  std::string name;  ///< Any text; `symbol_name` makes an identifier of it.
  std::array<int, 3> block{1, 1, 1};
  int cluster = 1;          ///< Blocks a cluster, along x.
  int resident_blocks = 0;  ///< Blocks that should fit on one processor at once; 0 for no wish.
  std::vector<Parameter> parameters;
  std::vector<SharedArray> shared;
  std::vector<LocalArray> local;
  std::vector<std::string> messages;  ///< Formats for `print` and `assert_`, with a {} a value.
  std::vector<ValueInfo> values;      ///< Indexed by `ValueId`.
  Region body;

  ValueId add_value(Type type, Kind kind = Kind::data) {
    values.push_back({type, kind});
    return static_cast<ValueId>(values.size() - 1);
  }
  Type type(ValueId value) const { return values.at(value).type; }
  Kind kind(ValueId value) const { return values.at(value).kind; }
  int block_threads() const { return block[0] * block[1] * block[2]; }
};

/// Calls `visit` on each node in order, a node before those in its regions.
void walk(const Region& region, const std::function<void(const Node&)>& visit);

/// Whether `op` occurs in `region` at any depth.
bool contains(const Region& region, Op op);

/// Where the arrays lie in shared memory. The dynamic one comes last.
struct SharedLayout {
  std::vector<std::int64_t> offsets;  ///< In bytes, in the order of `Kernel::shared`.
  std::int64_t static_bytes = 0;      ///< Also the offset of the dynamic array.
};
SharedLayout shared_layout(const Kernel& kernel);

/// The kernel's name as an identifier that no language reserves.
std::string symbol_name(const Kernel& kernel);

/// The kernel as text, for people.
std::string to_string(const Kernel& kernel);

}  // namespace heddle::ir
