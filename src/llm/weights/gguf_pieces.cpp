#include "llm/weights/gguf_pieces.h"

#include <heddle/tensor.h>

#include <numeric>

#include "base/fail.h"
#include "llm/parts/delta_net.h"

namespace heddle::llm {
namespace {

GgufPiece changed_values(GgufPiece piece, const std::function<Tensor(const Tensor&)>& change) {
  piece.make = [change, make = piece.make](const io::StoredTensor& all) {
    const io::StoredTensor own = make(all);
    return stored_copy(change(from_host(own.bytes.data(), own.dtype, own.shape).to(DType::f32)));
  };
  return piece;
}

/// The parts of a gated delta layer. A file has each key head's first value head, then each one's
/// second and so on, where transformers has all of a key head's together.
class DeltaPieces {
 public:
  DeltaPieces(std::string layer, Shape shape, const Config& config)
      : layer_(std::move(layer)), shape_(std::move(shape)), s_(config) {}

  std::vector<GgufPiece> of(std::string_view part) const {
    const std::int64_t keyed = 2 * s_.key_heads * s_.key_size;
    const Rows mixed{"in_proj_qkv.weight", keyed, s_.value_size};
    const Rows gates{"in_proj_z.weight", 0, s_.value_size};
    const Rows rates{"in_proj_b.weight", 0, 1};
    const Rows decays{"in_proj_a.weight", 0, 1};
    for (const Rows& rows : {mixed, gates, rates, decays, Rows{"dt_bias", 0, 1}}) {
      if (part == rows.name) return cut({rows});
    }
    if (part == "in_proj_qkvz.weight") return cut({mixed, gates});
    if (part == "in_proj_ba.weight") return cut({rates, decays});
    if (part == "A_log")
      return {changed_values(cut({{"A_log", 0, 1}})[0], [](const Tensor& a) { return log(-a); })};
    if (part != "conv1d.weight") return {};
    GgufPiece taps = cut({{"conv1d.weight", keyed, s_.value_size}})[0];
    taps.shape.insert(taps.shape.begin() + 1, 1);
    return {changed_values(taps, [](const Tensor& x) { return x.unsqueeze(1); })};
  }

 private:
  /// Some rows that keep their order, and then `each` for every value head.
  struct Rows {
    const char* name;
    std::int64_t kept;
    std::int64_t each;
  };

  std::vector<GgufPiece> cut(const std::vector<Rows>& parts) const {
    std::int64_t total = 0;
    for (const Rows& rows : parts) total += rows.kept + s_.heads * rows.each;
    HEDDLE_REQUIRE(shape_[0] == total, "it has {} rows, but the settings imply {}", shape_[0],
                   total);
    const std::int64_t shared = s_.heads / s_.key_heads;
    std::vector<GgufPiece> pieces;
    for (std::int64_t first = 0; const Rows& rows : parts) {
      std::vector<std::int64_t> order(rows.kept);
      std::iota(order.begin(), order.end(), first);
      for (std::int64_t i = 0; i < s_.heads * rows.each; ++i) {
        const std::int64_t head = i / rows.each;
        const std::int64_t stored = head % shared * s_.key_heads + head / shared;
        order.push_back(first + rows.kept + stored * rows.each + i % rows.each);
      }
      Shape shape = shape_;
      first += shape[0] = std::ssize(order);
      pieces.push_back(
          {layer_ + rows.name, shape, [order](const auto& all) { return pick_rows(all, order); }});
    }
    return pieces;
  }

  std::string layer_;
  Shape shape_;
  DeltaSettings s_;
};

}  // namespace

std::vector<GgufPiece> gguf_pieces(const std::string& name, const Shape& shape,
                                   const GgufArchitecture& architecture, const Config& config) {
  const GgufPiece whole{name, shape, [](const io::StoredTensor& all) { return all; }};
  std::vector<GgufPiece> pieces;
  const std::string_view delta = ".linear_attn.";
  if (const auto stack = split_expert_stack(name)) {
    for (std::int64_t i = 0;
         shape.size() == 3 && shape[0] == config.count("num_experts", 0) && i < shape[0]; ++i) {
      pieces.push_back({expert_weight_name(stack->first, i, stack->second),
                        {shape[1], shape[2]},
                        [i](const auto& all) { return select_first(all, i); }});
    }
  } else if (architecture.turns_neighbours && is_turned(name)) {
    pieces.push_back({name, shape, [size = config.size("head_dim")](const io::StoredTensor& all) {
                        return pick_rows(all, turned_rows(all.shape[0], size, true));
                      }});
  } else if (const std::size_t place = name.find(delta);
             architecture.is_hybrid && place != name.npos) {
    const std::size_t end = place + delta.size();
    pieces = DeltaPieces(name.substr(0, end), shape, config).of(name.substr(end));
  } else if (architecture.is_hybrid && name.ends_with("norm.weight") && shape.size() == 1) {
    // These norms scale by one plus transformers' weight.
    pieces.push_back(changed_values(whole, [](const Tensor& gain) { return gain - 1; }));
  }
  return pieces.empty() ? std::vector{whole} : pieces;
}

}  // namespace heddle::llm
