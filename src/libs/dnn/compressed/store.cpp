// Appending to a compressed cache.
#include "libs/dnn/compressed/lists.h"
#include "libs/map.h"

namespace heddle::dnn::compressed {

using namespace kernel;

namespace {

/// The row of the table that takes a token's, or a negative number.
Value destination(const libs::Inputs& inputs, const Token& token) {
  const Value position = token.position();
  if (inputs.has("page_table")) {
    const Value ratio = inputs.scalar("ratio");
    const Value ends = (position >= 0) & (position % ratio == ratio - 1);
    return select(ends, token.entry_row(position / ratio, ends), -1);
  }
  const Value end =
      inputs.array("offsets").load({inputs.array("sequences").load({token.row()}) + 1});
  const Value is_recent = (position >= 0) & (end - token.row() <= inputs.scalar("window"));
  return select(is_recent, token.ring_row(position), -1);
}

void store_rows(const Stream& stream, const View& table, const View& flags, const Keys& keys) {
  static libs::Map map("store_compressed", [](const libs::Inputs& inputs,
                                              const libs::Coordinates& at) {
    const Token token(inputs, at[0]);
    const Value row = destination(inputs, token);
    if_(row >= 0, [&] {
      inputs.array("table").store({row, at[1]}, inputs.array("local").load({at[0], at[1]}));
      if (inputs.has("flags"))
        inputs.array("flags").store({row}, token.admits("valid", token.row(), true), {at[1] == 0});
    });
  });
  libs::Arguments arguments;
  bind_keys(arguments, keys);
  map.launch(stream, keys.local.shape(), arguments.out("table", table).out("flags", flags));
}

}  // namespace

void store_recent(const Stream& stream, const View& ring, const View& ring_valid,
                  const Keys& keys) {
  store_rows(stream, ring, ring_valid,
             {.positions = keys.positions,
              .valid = keys.valid,
              .local = keys.local,
              .sequences = keys.sequences,
              .offsets = keys.offsets,
              .states = keys.states,
              .reach = keys.reach});
}

void store_entries(const Stream& stream, const View& entries, const View& entries_valid,
                   const Keys& keys) {
  store_rows(stream, entries, entries_valid,
             {.positions = keys.positions,
              .valid = keys.valid,
              .page_table = keys.page_table,
              .local = keys.local,
              .sequences = keys.sequences,
              .reach = keys.reach});
}

}  // namespace heddle::dnn::compressed
