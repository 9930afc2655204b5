#include <heddle/io.h>
#include <httplib.h>

#include <future>
#include <mutex>
#include <thread>

#include "base/files.h"
#include "base/hash.h"
#include "support/errors.h"
#include "support/files.h"

namespace heddle::io {
namespace {

using test::fails_with;
using test::ScopedVariable;
using testing::Each;
using testing::Field;

// A million letters, whose SHA-256 is one of the standard's own examples.
const std::string kWeights(1'000'000, 'a');
const std::string kWeightsHash = "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0";

/// A server on a loopback port that notes each request.
class Server {
 public:
  struct Seen {
    std::string path;
    std::string authorization;
    std::string range;
  };

  explicit Server(const httplib::Server::Handler& handler) {
    server_.Get(".*", [=, this](const httplib::Request& request, httplib::Response& response) {
      const std::lock_guard lock(mutex_);
      seen_.push_back({request.path, request.get_header_value("Authorization"),
                       request.get_header_value("Range")});
      handler(request, response);
    });
    server_.set_tcp_nodelay(true);
    url_ = "http://127.0.0.1:" + std::to_string(server_.bind_to_any_port("127.0.0.1"));
    thread_ = std::thread([this] { server_.listen_after_bind(); });
    while (!server_.is_running()) std::this_thread::yield();
  }

  ~Server() {
    server_.stop();
    thread_.join();
  }

  const std::string& url() const { return url_; }

  std::vector<Seen> take_requests() {
    const std::lock_guard lock(mutex_);
    return std::exchange(seen_, {});
  }

 private:
  httplib::Server server_;
  std::string url_;
  std::thread thread_;
  std::mutex mutex_;
  std::vector<Seen> seen_;
};

/// A hub with the model "org/model", which redirects to a second server for the weights.
class Hub : public testing::Test {
 protected:
  void answer(const httplib::Request& request, httplib::Response& response) {
    std::string file;
    for (const std::string& revision : {std::string("main"), commit}) {
      const std::string prefix = "/org/model/resolve/" + revision + "/";
      if (request.path.starts_with(prefix)) file = request.path.substr(prefix.size());
    }
    if (is_down || !files.contains(file)) {
      response.status = is_down ? 503 : 404;
      return;
    }
    response.set_header("X-Repo-Commit", commit);
    if (files[file] == kWeights) {
      response.set_header("X-Linked-Etag", '"' + kWeightsHash + '"');
      response.set_header("X-Linked-Size", std::to_string(kWeights.size()));
      response.set_redirect(storage.url() + "/weights");
    } else {
      response.set_header("ETag", "W/\"" + content_hash(files[file]) + '"');
      response.set_content(files[file], "application/octet-stream");
    }
  }

  void send_weights(httplib::Response& response) {
    response.set_content_provider(
        stored.size(), "application/octet-stream",
        [this](std::size_t offset, std::size_t length, httplib::DataSink& sink) {
          if (offset >= break_at) return false;
          return sink.write(stored.data() + offset, std::min(length, break_at - offset));
        });
  }

  std::string cached(const std::string& path) const {
    return home.path("hub/models--org--model/" + path);
  }

  std::map<std::string, std::string> files{
      {"config.json", "{}"}, {"tokenizer.json", "[1]"}, {"model.safetensors", kWeights}};
  std::string commit = std::string(40, '1');
  std::string stored = kWeights;
  std::size_t break_at = kWeights.size();
  bool is_down = false;

  Server storage{[this](const auto&, auto& response) { send_weights(response); }};
  Server hub{[this](const auto& request, auto& response) { answer(request, response); }};
  test::TemporaryFolder home;
  ScopedVariable settings[8] = {{"HF_HOME", home.path()}, {"HF_ENDPOINT", hub.url() + "/"},
                                {"HF_HUB_CACHE", {}},     {"HUGGINGFACE_HUB_CACHE", {}},
                                {"HF_TOKEN", {}},         {"HF_TOKEN_PATH", {}},
                                {"HF_HUB_OFFLINE", {}},   {"no_proxy", "127.0.0.1"}};
};

TEST_F(Hub, FillsTheStandardCacheAndThenAsksOnce) {
  DownloadProgress last;
  const std::string folder =
      resolve_model("org/model", {.on_progress = [&](const auto& now) { last = now; }});
  EXPECT_EQ(folder, cached("snapshots/" + commit));
  EXPECT_EQ(read_file(cached("refs/main")), commit);
  EXPECT_EQ(read_file(folder + "/tokenizer.json"), "[1]");
  EXPECT_TRUE(read_file(folder + "/model.safetensors") == kWeights);
  EXPECT_EQ(std::filesystem::read_symlink(folder + "/model.safetensors"),
            "../../blobs/" + kWeightsHash);
  EXPECT_EQ(last.file, "model.safetensors");
  EXPECT_EQ(last.done_bytes, std::ssize(kWeights));

  hub.take_requests();
  EXPECT_EQ(resolve_model("org/model"), folder);
  EXPECT_EQ(hub.take_requests().size(), 1);
  EXPECT_EQ(resolve_model("org/model", {.revision = commit}), folder);
  EXPECT_EQ(resolve_model(folder), folder);
  EXPECT_TRUE(hub.take_requests().empty());
}

TEST_F(Hub, FetchesTheTemplateForTools) {
  const std::string name = "additional_chat_templates/tool_use.jinja";
  files[name] = "tools";
  EXPECT_EQ(read_file(resolve_model("org/model") + "/" + name), "tools");
}

TEST_F(Hub, FetchesTheShardsThatTheIndexNames) {
  files.erase("model.safetensors");
  files["model.safetensors.index.json"] = R"({"weight_map":{"a":"one.bin","b":"sub/two.bin"}})";
  files["one.bin"] = "1";
  EXPECT_THAT([] { resolve_model("org/model"); }, fails_with("has no sub/two.bin"));
  commit = std::string(40, '2');
  files["sub/two.bin"] = "2";
  EXPECT_EQ(read_file(resolve_model("org/model") + "/sub/two.bin"), "2");
}

TEST_F(Hub, KeepsTheTokenFromOtherServers) {
  home.write("token", "hf_example\n");
  resolve_model("org/model");
  EXPECT_THAT(hub.take_requests(), Each(Field(&Server::Seen::authorization, "Bearer hf_example")));
  EXPECT_THAT(storage.take_requests(),
              testing::ElementsAre(Field(&Server::Seen::authorization, "")));
  const ScopedVariable broken("HF_TOKEN", "two\r\nlines");
  EXPECT_THAT([] { resolve_model("org/model"); }, fails_with("check HF_TOKEN"));
}

TEST_F(Hub, AnInterruptedDownloadIsNotWholeAndResumes) {
  break_at = 300'000;
  EXPECT_THAT([] { resolve_model("org/model"); }, fails_with<IoError>("the download failed"));
  {
    const ScopedVariable offline("HF_HUB_OFFLINE", "1");
    EXPECT_THAT([&] { resolve_model("org/model", {.revision = commit}); },
                fails_with("no whole copy"));
  }
  storage.take_requests();
  break_at = kWeights.size();
  EXPECT_TRUE(read_file(resolve_model("org/model") + "/model.safetensors") == kWeights);
  EXPECT_THAT(storage.take_requests(),
              testing::ElementsAre(Field(&Server::Seen::range, "bytes=300000-")));
}

TEST_F(Hub, RefusesWrongBytes) {
  stored[5] = 'b';
  EXPECT_THAT([] { resolve_model("org/model"); }, fails_with("SHA-256"));
  stored = kWeights.substr(1);
  EXPECT_THROW(resolve_model("org/model"), IoError);
  EXPECT_FALSE(std::filesystem::exists(cached("blobs/" + kWeightsHash)));
}

TEST_F(Hub, ReplacesADamagedPartialFile) {
  home.write("hub/models--org--model/blobs/" + kWeightsHash + ".incomplete", "damaged");
  EXPECT_TRUE(read_file(resolve_model("org/model") + "/model.safetensors") == kWeights);
}

TEST_F(Hub, ANewCommitReusesUnchangedFiles) {
  const std::string first = resolve_model("org/model");
  commit = std::string(40, '2');
  files["config.json"] = "{ }";
  EXPECT_EQ(read_file(resolve_model("org/model") + "/config.json"), "{ }");
  EXPECT_EQ(read_file(first + "/config.json"), "{}");
  EXPECT_EQ(storage.take_requests().size(), 1);
}

TEST_F(Hub, FallsBackToTheCache) {
  const std::string folder = resolve_model("org/model");
  is_down = true;
  EXPECT_EQ(resolve_model("org/model"), folder);
  hub.take_requests();
  const ScopedVariable offline("HF_HUB_OFFLINE", "1");
  EXPECT_EQ(resolve_model("org/model"), folder);
  EXPECT_THAT([] { resolve_model("org/other"); }, fails_with("HF_HUB_OFFLINE"));
  EXPECT_TRUE(hub.take_requests().empty());
}

TEST_F(Hub, TwoCallersDownloadOnce) {
  auto other = std::async(std::launch::async, [] { return resolve_model("org/model"); });
  const std::string folder = resolve_model("org/model");
  EXPECT_EQ(other.get(), folder);
  EXPECT_EQ(storage.take_requests().size(), 1);
}

TEST_F(Hub, NamesWhatIsMissing) {
  EXPECT_THAT([] { resolve_model("org/other"); },
              fails_with<IoError>("'org/other' is not a local folder"));
  EXPECT_THAT([&] { resolve_model(home.path("absent")); }, fails_with("there is no folder"));
  EXPECT_THAT([&] { resolve_model(home.path()); }, fails_with("has no config.json"));
  EXPECT_THAT([] { resolve_model("org/model", {.revision = "../up"}); },
              fails_with("not a branch"));
  files.erase("model.safetensors");
  EXPECT_THAT([] { resolve_model("org/model"); }, fails_with("no safetensors weights"));
}

}  // namespace
}  // namespace heddle::io
