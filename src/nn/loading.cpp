// Filling a module's tensors from other tensors or from files.
#include <heddle/nn/module.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/fail.h"
#include "io/quote.h"
#include "nn/stored.h"
#include "nn/ties.h"

namespace heddle::nn {
namespace {

struct Offer {
  std::string name;  ///< Before renaming.
  DType dtype;
  Shape shape;
};

struct Plan {
  LoadReport report;
  /// Each tensor to fill, under the name of the offer to fill it from.
  NamedTensors copies;
};

void require_none(const std::vector<std::string>& names, std::string_view problem) {
  if (names.empty()) return;
  fail("load_state_dict: {} is {}{}", io::quote(names[0]), problem,
       names.size() > 1 ? fmt::format(" (and {} more)", names.size() - 1) : "");
}

std::map<std::string, Offer> by_new_name(const std::vector<Offer>& offers,
                                         const LoadOptions& options) {
  std::map<std::string, Offer> named;
  for (const Offer& offer : offers) {
    if (options.filter && !options.filter(offer.name)) continue;
    const auto [place, is_new] =
        named.emplace(options.rename ? options.rename(offer.name) : offer.name, offer);
    HEDDLE_REQUIRE(is_new, "load_state_dict: both {} and {} are given for {}",
                   io::quote(place->second.name), io::quote(offer.name), io::quote(place->first));
  }
  return named;
}

/// Why the offer does not suit; empty if it does.
std::string mismatch(const Offer& offer, const Tensor& tensor, bool casts) {
  if (offer.shape != tensor.shape()) {
    return fmt::format("has the shape {}, but the module needs {}", to_string(offer.shape),
                       to_string(tensor.shape()));
  }
  const auto kind = [](DType dtype) { return is_complex(dtype) ? 2 : int{is_floating(dtype)}; };
  if (offer.dtype == tensor.dtype() || (casts && kind(offer.dtype) <= kind(tensor.dtype())))
    return "";
  return fmt::format("holds {}, but the module needs {}", offer.dtype, tensor.dtype());
}

Plan plan_load(const NamedTensors& own, const std::vector<Offer>& offers,
               const LoadOptions& options) {
  auto given = by_new_name(offers, options);
  Plan plan;
  std::set<Elements> offered;
  std::map<Elements, std::size_t> places;
  for (const auto& [name, tensor] : own) {
    const auto found = given.extract(name);
    if (!found) continue;
    offered.insert(elements_of(tensor));
    if (const std::string why = mismatch(found.mapped(), tensor, options.cast); !why.empty()) {
      HEDDLE_REQUIRE(options.skip_mismatched, "load_state_dict: {} {}", io::quote(name), why);
      plan.report.mismatched_keys.push_back(name);
      continue;
    }
    const auto [place, is_new] = places.try_emplace(elements_of(tensor), plan.copies.size());
    if (is_new) plan.copies.emplace_back();
    plan.copies[place->second] = {found.mapped().name, tensor};
    plan.report.applied_keys.push_back(name);
  }
  for (const auto& [name, tensor] : own) {
    if (!offered.contains(elements_of(tensor))) plan.report.missing_keys.push_back(name);
  }
  for (const auto& unused : given) plan.report.unexpected_keys.push_back(unused.first);
  if (options.strict) {
    require_none(plan.report.missing_keys, "missing");
    require_none(plan.report.unexpected_keys, "not in the module");
  }
  return plan;
}

}  // namespace

void copy_stored(const Tensor& tensor, const io::StoredTensor& stored) {
  if (stored.dtype == tensor.dtype()) {
    tensor.copy_from_host(stored.bytes.data());
    return;
  }
  const auto convert = [&](const Tensor& part, std::int64_t first) {
    part.copy_(from_host(stored.bytes.data() + first * size_of(stored.dtype), stored.dtype,
                         part.shape(), {.device = tensor.device()}));
  };
  if (!tensor.is_contiguous()) {
    convert(tensor, 0);
    return;
  }
  // In pieces, so that the device never holds a large tensor in both dtypes.
  constexpr std::int64_t kPiece = 1 << 22;
  const Tensor flat = tensor.view({tensor.numel()});
  for (std::int64_t first = 0; first < flat.numel(); first += kPiece) {
    convert(flat.narrow(0, first, std::min(kPiece, flat.numel() - first)), first);
  }
}

LoadReport Module::load_state_dict(const NamedTensors& state, const LoadOptions& options) {
  std::map<std::string, Tensor> sources;
  std::vector<Offer> offers;
  for (const auto& [name, tensor] : state) {
    sources[name] = tensor.detach();
    offers.push_back({name, tensor.dtype(), tensor.shape()});
  }
  const Plan plan = plan_load(state_dict(), offers, options);
  // The state may be the module's own under other names.
  std::set<const tensors::Storage*> written;
  for (const auto& copy : plan.copies)
    written.insert(tensors::region_of(copy.second).storage.get());
  for (const auto& copy : plan.copies) {
    Tensor& source = sources.at(copy.first);
    if (written.contains(tensors::region_of(source).storage.get())) source = source.clone();
  }
  for (const auto& [name, tensor] : plan.copies) tensor.copy_(sources.at(name));
  return plan.report;
}

LoadReport Module::load_state_dict(const io::Checkpoint& checkpoint, const LoadOptions& options) {
  std::vector<Offer> offers;
  for (const std::string& name : checkpoint.names())
    offers.push_back({name, checkpoint.info(name).dtype, checkpoint.info(name).shape});
  const Plan plan = plan_load(state_dict(), offers, options);
  // A compressed tensor shows its damage only when it is read, which must come before any change.
  for (const auto& copy : plan.copies) checkpoint.at(copy.first);
  for (const auto& [name, tensor] : plan.copies) copy_stored(tensor, checkpoint.at(name));
  return plan.report;
}

}  // namespace heddle::nn
