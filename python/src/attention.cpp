// Attention, dense, paged and linear.
#include "operators.h"

namespace heddle::python {
namespace {

using Scale = std::optional<double>;
using Window = std::optional<std::int64_t>;

}  // namespace

Schedule parse_schedule(std::string_view name) {
  using enum Schedule;
  for (const Schedule schedule : {automatic, hopper, general, plain}) {
    if (to_string(schedule) == name) return schedule;
  }
  throw ValueError("the schedule must be automatic, hopper, general or plain, not " +
                   std::string(name));
}

void bind_attention(Operators& bind) {
  const auto none = nb::none();
  bind.layer(
      "scaled_dot_product_attention",
      [](Self query, Self key, Self value, Optional mask, double dropout, bool causal, Scale scale,
         bool enable_gqa, Window window, bool lower_right, Optional sinks, Optional query_offsets,
         Optional key_offsets, bool deterministic, std::string_view schedule) {
        return scaled_dot_product_attention(
            query, key, value,
            {or_undefined(mask), dropout, causal, scale, enable_gqa, window, lower_right,
             or_undefined(sinks), or_undefined(query_offsets), or_undefined(key_offsets),
             deterministic, parse_schedule(schedule)});
      },
      "query"_a, "key"_a, "value"_a, "attn_mask"_a = none, "dropout_p"_a = 0.0,
      "is_causal"_a = false, nb::kw_only(), "scale"_a = none, "enable_gqa"_a = false,
      "window"_a = none, "lower_right"_a = false, "sinks"_a = none, "query_offsets"_a = none,
      "key_offsets"_a = none, "deterministic"_a = false, "schedule"_a = "automatic");
  bind.layer(
      "paged_attention",
      [](Self queries, Self cache, Self page_table, Self sequences, Self positions, Scale scale,
         Window window, bool validate, std::string_view schedule) {
        return paged_attention(queries, {cache, page_table, sequences, positions},
                               {scale, window, validate, parse_schedule(schedule)});
      },
      "queries"_a, "cache"_a, "page_table"_a, "sequences"_a, "positions"_a, nb::kw_only(),
      "scale"_a = none, "window"_a = none, "validate"_a = true, "schedule"_a = "automatic");
  bind.layer(
      "latent_attention",
      [](Self queries, Self cache, Self page_table, Self sequences, Self positions,
         std::int64_t value_size, Scale scale, Window window, bool validate,
         std::string_view schedule) {
        return latent_attention(queries, {cache, page_table, sequences, positions}, value_size,
                                {scale, window, validate, parse_schedule(schedule)});
      },
      "queries"_a, "cache"_a, "page_table"_a, "sequences"_a, "positions"_a, "value_size"_a,
      nb::kw_only(), "scale"_a = none, "window"_a = none, "validate"_a = true,
      "schedule"_a = "automatic");
  bind.layer(
      "gated_delta",
      [](Self query, Self key, Self value, Self log_decay, Self rate, Optional initial_state,
         Optional offsets, bool normalize, Scale scale, std::string_view schedule) {
        const auto [output, final_state] =
            gated_delta(query, key, value, log_decay, rate,
                        {or_undefined(initial_state), or_undefined(offsets), normalize, scale,
                         parse_schedule(schedule)});
        return std::pair(output, final_state);
      },
      "query"_a, "key"_a, "value"_a, "log_decay"_a, "rate"_a, nb::kw_only(),
      "initial_state"_a = none, "offsets"_a = none, "normalize"_a = false, "scale"_a = none,
      "schedule"_a = "automatic");
  bind.layer(
      "cache_slots",
      [](Self cache, Self page_table, Self sequences, Self positions) {
        return cache_slots({cache, page_table, sequences, positions});
      },
      "cache"_a, "page_table"_a, "sequences"_a, "positions"_a);
}

}  // namespace heddle::python
