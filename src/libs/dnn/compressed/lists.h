// A query's keys, as a kernel sees them.
#pragma once

#include "libs/dnn/compressed/compressed.h"
#include "libs/family.h"

namespace heddle::dnn::compressed {

/// Adds each array under its member's name, and the reach.
void bind_keys(libs::Arguments& arguments, const Keys& keys);

/// One row of the tokens.
class Token {
 public:
  Token(const libs::Inputs& inputs, const kernel::Value& row);

  const kernel::Value& row() const { return row_; }
  const kernel::Value& position() const { return position_; }
  /// How many earlier rows its sequence has among the local ones.
  kernel::Value earlier() const;
  /// The row of the ring for a position of its sequence.
  kernel::Value ring_row(const kernel::Value& position) const;
  /// The row of one of its sequence's entries, where `when` says that it has that one.
  kernel::Value entry_row(const kernel::Value& entry, const kernel::Value& when) const;
  /// `when`, unless the flags of that name exist and hide the row.
  kernel::Value admits(std::string_view flags, const kernel::Value& row,
                       const kernel::Value& when) const;

 private:
  kernel::Value sequence() const { return inputs_.array("sequences").load({row_}); }

  const libs::Inputs& inputs_;
  kernel::Value row_;
  kernel::Value position_;
};

/// Cuts a query's entries, local rows and ring into steps of `size` slots, in that order. A step's
/// rows all lie in one table. All values are i32.
class KeyList {
 public:
  KeyList(const libs::Inputs& inputs, const kernel::Value& query, int size);

  const kernel::Value& steps() const { return tables_.back().end; }
  /// The slots of a step past these are empty.
  kernel::Value filled(const kernel::Value& step) const;
  /// The row in a slot of a step, or -1. The step may be past the last.
  kernel::Value row(const kernel::Value& step, const kernel::Value& slot) const;
  /// Traces `use` for each table, and runs it for the step's.
  void with_table(const kernel::Value& step,
                  const std::function<void(const libs::Array&)>& use) const;
  /// Where the step's table starts in the keys' gradient.
  kernel::Value gradient_start(const kernel::Value& step) const;

 private:
  struct Table {
    std::string_view name;
    kernel::Value count;
    // Steps.
    kernel::Value begin;
    kernel::Value end;
  };

  void add(std::string_view name, const kernel::Value& count);
  kernel::Value seen_entries() const;
  kernel::Value find(const Table& table, const kernel::Value& slot) const;

  const libs::Inputs& inputs_;
  int size_;
  Token token_;
  kernel::Value looks_;
  std::vector<Table> tables_;
};

}  // namespace heddle::dnn::compressed
