// Trains a small GPT on the bytes of a text, and prints each step's loss:
// `example_gpt TEXT STEPS RUN_FOLDER [FIRST_WEIGHTS]`. Stop it at any time; it resumes by itself.
#include <heddle/data.h>
#include <heddle/nn.h>
#include <heddle/optim.h>
#include <heddle/train.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>

using namespace heddle;

namespace {

constexpr std::int64_t kBytes = 256;
constexpr std::int64_t kContext = 64;
constexpr std::int64_t kWidth = 64;
constexpr std::int64_t kWarmup = 10;

class Gpt : public nn::Layer {
 public:
  Gpt() {
    const nn::TransformerOptions block{.feedforward_width = 4 * kWidth,
                                       .dropout = 0,
                                       .activation = nn::GELU(),
                                       .batch_first = true,
                                       .norm_first = true};
    for (int i = 0; i < 2; ++i) blocks_->append(nn::TransformerEncoderLayer(kWidth, 4, block));
    for (const auto& table : {tokens_, places_}) nn::init::normal_(table->weight(), 0, 0.02);
  }

  Tensor forward(const Tensor& ids) const override {
    Tensor x = tokens_->forward(ids) + places_->weight().narrow(0, 0, ids.size(1));
    for (const auto& block : *blocks_) x = block->forward(x, {.causal = true});
    return linear(norm_->forward(x), tokens_->weight());
  }

 private:
  using Blocks = nn::ModuleList<nn::TransformerEncoderLayer>;
  std::shared_ptr<nn::Embedding> tokens_ = register_module("tokens", nn::Embedding(kBytes, kWidth));
  std::shared_ptr<nn::Embedding> places_ =
      register_module("places", nn::Embedding(kContext, kWidth));
  std::shared_ptr<Blocks> blocks_ = register_module("blocks", Blocks());
  std::shared_ptr<nn::LayerNorm> norm_ = register_module("norm", nn::LayerNorm({kWidth}));
};

/// Each row is a context, and the byte after it.
Tensor read_windows(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw IoError("cannot read " + path);
  const std::string text(std::istreambuf_iterator<char>(file), {});
  const Shape shape{std::ssize(text) / (kContext + 1), kContext + 1};
  return from_host(text.data(), DType::u8, shape, {.dtype = DType::i64});
}

void run(const std::vector<std::string>& arguments) {
  const Device device = Device::best();
  const std::int64_t steps = std::strtoll(arguments[1].c_str(), nullptr, 10);
  if (std::to_string(steps) != arguments[1]) throw ValueError("STEPS must be a whole number");
  data::Loader loader(data::TensorDataset{{"window", read_windows(arguments[0])}},
                      {.batch_size = 16, .shuffle = true, .drop_last = true, .device = device});
  Gpt model;
  model.to(device);
  if (arguments.size() > 3) model.load_state_dict(io::Checkpoint::open(arguments[3]));
  optim::Optimizer optimizer(model.parameters(), optim::AdamW{.lr = 3e-3});

  std::int64_t step = 0;
  train::Checkpointer checkpoints(arguments[2]);
  checkpoints.track("model", model).track("optimizer", optimizer);
  checkpoints.track("loader", loader).track("step", step);
  checkpoints.restore();
  // After the restore, so that a run can be made longer.
  const auto falling = optim::LrSchedule::cosine(std::max<std::int64_t>(steps - kWarmup, 1), 0.1);
  optimizer.set_options({.schedule = falling.with_warmup(kWarmup), .max_grad_norm = 1});

  train::Progress progress("gpt", steps, step);
  while (step < steps) {
    for (const data::Batch& batch : loader) {
      const Tensor windows = batch["window"].tensor();
      const Tensor loss = cross_entropy(model(windows.slice(1, 0, -1)).flatten(0, 1),
                                        windows.slice(1, 1).flatten());
      loss.backward();
      optimizer.step();
      optimizer.zero_grad();
      std::printf("%lld %.6f\n", static_cast<long long>(++step), loss.item<double>());
      progress.advance();
      if (step % 50 == 0 || step == steps) checkpoints.save();
      if (step == steps) break;
    }
  }
}

}  // namespace

int main(int count, char** arguments) try {
  if (count < 4 || count > 5)
    throw ValueError("usage: example_gpt TEXT STEPS RUN_FOLDER [FIRST_WEIGHTS]");
  run({arguments + 1, arguments + count});
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
