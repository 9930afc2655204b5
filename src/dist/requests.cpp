#include "dist/requests.h"

#include "base/fail.h"
#include "tensor/checks.h"

namespace heddle::dist {
namespace {

std::string form_text(DType dtype, const Shape& shape) {
  return fmt::format("{} {}", dtype, to_string(shape));
}

std::string form_text(const char* operation, const Tensor& tensor) {
  HEDDLE_REQUIRE(tensor.defined(), "{}: a tensor is missing", operation);
  return form_text(tensor.dtype(), tensor.shape());
}

std::string reduction_text(const char* operation, const Tensor& tensor, Reduce how) {
  const std::string form = form_text(operation, tensor);
  const char* name = std::array{"sum", "prod", "min", "max", "mean"}.at(static_cast<int>(how));
  const DType dtype = tensor.dtype();
  HEDDLE_REQUIRE(is_complex(dtype) ? how == Reduce::sum || how == Reduce::mean
                                   : how != Reduce::mean || is_floating(dtype),
                 "{}: there is no {} of {}", operation, name, dtype);
  return fmt::format("{}({}) of {}", operation, name, form);
}

void require_alike(const char* operation, const Tensor& a, const Tensor& b) {
  HEDDLE_REQUIRE(a.defined() && b.defined(), "{}: a tensor is missing", operation);
  HEDDLE_REQUIRE(a.dtype() == b.dtype(), "{}: the tensors hold {} and {}, and must hold one dtype",
                 operation, a.dtype(), b.dtype());
  tensors::require_same_device(operation, a, b);
}

Shape with_rows(Shape shape, std::int64_t rows) {
  shape[0] = rows;
  return shape;
}

/// What passes between two ranks, in words that both would choose.
std::string traffic(bool is_lower, const std::string& sent, const std::string& received) {
  return fmt::format("up {}, down {}", is_lower ? sent : received, is_lower ? received : sent);
}

}  // namespace

void Requests::require_rank(const char* operation, int rank) const {
  HEDDLE_REQUIRE(rank >= 0 && rank < size_, "{}: there is no rank {} in a group of {}", operation,
                 rank, size_);
}

void Requests::require_whole(const char* operation, const Tensor& whole, const Tensor& part) const {
  require_alike(operation, whole, part);
  Shape stacked = part.shape();
  stacked.insert(stacked.begin(), size_);
  const bool is_joined =
      part.dim() > 0 && whole.shape() == with_rows(part.shape(), part.size(0) * size_);
  HEDDLE_REQUIRE(is_joined || whole.shape() == stacked,
                 "{}: {} is not {} parts of {}, stacked or joined on the first axis", operation,
                 to_string(whole.shape()), size_, to_string(part.shape()));
}

Request Requests::broadcast(const Tensor& tensor, int root) const {
  require_rank("broadcast", root);
  Request request{"broadcast",
                  fmt::format("broadcast of {} from rank {}", form_text("broadcast", tensor), root),
                  {.kind = Collective::broadcast, .root = root}};
  (rank_ == root ? request.input : request.output) = tensor;
  return request;
}

Request Requests::all_reduce(const Tensor& tensor, Reduce how) const {
  return {"all_reduce",
          reduction_text("all_reduce", tensor, how),
          {Collective::all_reduce, how},
          tensor,
          tensor};
}

Request Requests::reduce(const Tensor& tensor, int root, Reduce how) const {
  require_rank("reduce", root);
  return {"reduce",
          fmt::format("{} to rank {}", reduction_text("reduce", tensor, how), root),
          {Collective::reduce, how, root},
          tensor,
          rank_ == root ? tensor : Tensor()};
}

Request Requests::all_gather(const Tensor& whole, const Tensor& part) const {
  require_whole("all_gather", whole, part);
  return {"all_gather",
          "all_gather of " + form_text("all_gather", part),
          {Collective::all_gather},
          part,
          whole};
}

Request Requests::reduce_scatter(const Tensor& part, const Tensor& whole, Reduce how) const {
  require_whole("reduce_scatter", whole, part);
  return {"reduce_scatter",
          reduction_text("reduce_scatter", part, how) + " for each rank",
          {Collective::reduce_scatter, how},
          whole,
          part};
}

Request Requests::gather(const Tensor& whole, const Tensor& part, int root) const {
  require_rank("gather", root);
  if (rank_ == root) require_whole("gather", whole, part);
  return {"gather",
          fmt::format("gather of {} to rank {}", form_text("gather", part), root),
          {.kind = Collective::gather, .root = root},
          part,
          rank_ == root ? whole : Tensor()};
}

Request Requests::scatter(const Tensor& part, const Tensor& whole, int root) const {
  require_rank("scatter", root);
  if (rank_ == root) require_whole("scatter", whole, part);
  return {"scatter",
          fmt::format("scatter of {} from rank {}", form_text("scatter", part), root),
          {.kind = Collective::scatter, .root = root},
          rank_ == root ? whole : Tensor(),
          part};
}

Shape Requests::shares(const char* name, const Tensor& tensor, const Shape& rows) const {
  HEDDLE_REQUIRE(tensor.dim() > 0, "all_to_all: the {} has no axis to divide", name);
  const std::int64_t total = tensor.size(0);
  if (rows.empty()) {
    HEDDLE_REQUIRE(total % size_ == 0, "all_to_all: the {}'s {} rows are not {} equal shares", name,
                   total, size_);
    return Shape(size_, total / size_);
  }
  std::int64_t left = total;
  for (const std::int64_t share : rows) left = share < 0 || share > left ? -1 : left - share;
  HEDDLE_REQUIRE(std::ssize(rows) == size_ && left == 0,
                 "all_to_all: {} does not divide the {}'s {} rows among {} ranks", to_string(rows),
                 name, total, size_);
  return rows;
}

Request Requests::all_to_all(const Tensor& output, const Tensor& input, const Shape& output_rows,
                             const Shape& input_rows) const {
  require_alike("all_to_all", output, input);
  const Shape sent = shares("input", input, input_rows);
  const Shape received = shares("output", output, output_rows);
  const Shape row = with_rows(input.shape(), 1);
  HEDDLE_REQUIRE(row == with_rows(output.shape(), 1),
                 "all_to_all: the rows of {} are not those of {}", to_string(output.shape()),
                 to_string(input.shape()));
  HEDDLE_REQUIRE(sent[rank_] == received[rank_],
                 "all_to_all: rank {} sends itself {} rows, but expects {}", rank_, sent[rank_],
                 received[rank_]);
  Request request{"all_to_all",
                  fmt::format("all_to_all of {}, sending rows {} and receiving {}",
                              form_text("all_to_all", input), to_string(sent), to_string(received)),
                  {Collective::all_to_all},
                  input,
                  output,
                  std::map<int, std::string>()};
  const std::int64_t row_bytes = element_count(row) * size_of(input.dtype());
  for (int rank = 0; rank < size_; ++rank) {
    request.transfer.sent_bytes.push_back(sent[rank] * row_bytes);
    request.transfer.received_bytes.push_back(received[rank] * row_bytes);
    (*request.keys)[rank] =
        "all_to_all " + traffic(rank_ < rank, form_text(input.dtype(), with_rows(row, sent[rank])),
                                form_text(input.dtype(), with_rows(row, received[rank])));
  }
  return request;
}

Request Requests::send_recv(const Tensor& sent, std::optional<int> destination,
                            const Tensor& received, std::optional<int> source) const {
  const char* operation = !source ? "send" : !destination ? "recv" : "send_recv";
  const std::string out = destination ? form_text(operation, sent) : "";
  const std::string in = source ? form_text(operation, received) : "";
  if (destination && source) tensors::require_same_device(operation, sent, received);
  HEDDLE_REQUIRE((destination == rank_) == (source == rank_) && (source != rank_ || in == out),
                 "{}: rank {} can send to itself only what it receives from itself in that call",
                 operation, rank_);
  Request request{
      operation,
      fmt::format("{}{}{}",
                  destination ? fmt::format("send of {} to rank {}", out, *destination) : "",
                  destination && source ? " with " : "",
                  source ? fmt::format("recv of {} from rank {}", in, *source) : ""),
      {.kind = Collective::send_recv, .destination = destination, .source = source},
      destination ? sent : Tensor(),
      source ? received : Tensor(),
      std::map<int, std::string>()};
  if (!destination || !source)
    request.advice = "; calls run in order, so ranks that send and receive at once need send_recv";
  for (const std::optional<int> rank : {destination, source}) {
    if (!rank) continue;
    require_rank(operation, *rank);
    (*request.keys)[*rank] =
        traffic(rank_ < rank, rank == destination ? out : "", rank == source ? in : "");
  }
  return request;
}

}  // namespace heddle::dist
