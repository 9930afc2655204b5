// Tokens, TLS and limits. Every connection here is to the test's own worker.
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "drivers/remote/served.h"
#include "drivers/remote/transport.h"
#include "ir/encoding.h"

namespace heddle {
namespace {

using testing::HasSubstr;
using testing::Not;
namespace remote = drivers::remote;

constexpr char kOtherToken[] = "a-token-for-tests-0123456780";

using Tokens = Served;

TEST_F(Tokens, AreNeededOnBothSides) {
  serve();
  const test::ScopedVariable none("HEDDLE_REMOTE_TOKEN", std::nullopt);
  EXPECT_THAT([] { Worker(); }, fails_with<ValueError>("worker: a token is needed"));
  EXPECT_THAT([] { Worker({.token = "short"}); }, fails_with<ValueError>("16 to 1024"));
  EXPECT_THAT([&] { open(); }, fails_with<DeviceError>("a token is needed"));
}

TEST_F(Tokens, MustMatchWholeAndAreNeverShown) {
  serve();
  const std::string token = kToken;
  for (const std::string& wrong : {std::string(kOtherToken), token + "0", token.substr(0, 20)}) {
    const test::ScopedVariable setting("HEDDLE_REMOTE_TOKEN", wrong);
    EXPECT_THAT([&] { open(); }, testing::ThrowsMessage<DeviceError>(testing::EndsWith(
                                     "/cpu: the worker refused: the token is wrong")));
    // A stranger learns nothing of the devices.
    EXPECT_THAT([&] { Device(worker->address() + "/cuda"); }, fails_with("the token is wrong"));
  }
  const std::string place = worker->address().substr(std::size("remote://") - 1);
  for (const std::string& name :
       {"remote://" + token + '@' + place + "/cpu", worker->address() + "/cpu?token=" + token}) {
    EXPECT_THAT([&] { Device{name}; }, testing::ThrowsMessage<DeviceError>(testing::AllOf(
                                           HasSubstr("a token goes in"), Not(HasSubstr(token)))));
  }
  open();
  worker.reset();
  EXPECT_THAT(log(), HasSubstr("was refused: the token is wrong"));
  EXPECT_THAT(log(), HasSubstr("opened cpu"));
  EXPECT_THAT(log(), Not(HasSubstr("for-tests")));
}

TEST_F(Tokens, ComeFromFilesAsEditorsSaveThem) {
  const test::TemporaryFolder folder;
  serve({.token_file = folder.write("unix", std::string(kOtherToken) + "\n")});
  const test::ScopedVariable file(
      "HEDDLE_REMOTE_TOKEN_FILE",
      folder.write("windows", "\xef\xbb\xbf" + std::string(kOtherToken) + " \r\n"));
  EXPECT_THAT([&] { open(); }, fails_with<DeviceError>("are both set"));
  const test::ScopedVariable none("HEDDLE_REMOTE_TOKEN", std::nullopt);
  EXPECT_THAT(open().upload(Ints{1}).download(), ElementsAre(1));
  EXPECT_THAT([&] { Worker({.token_file = folder.path("absent")}); },
              fails_with<IoError>("cannot read the token's file: No such file"));
  EXPECT_THAT([&] { Worker({.token_file = folder.write("empty", "\n")}); },
              fails_with<ValueError>("must be one word"));
  EXPECT_THAT([] { Worker({.token_file = "/dev/zero"}); }, fails_with("must be one word"));
  EXPECT_THAT([&] { Worker({.token_file = folder.path()}); }, fails_with<IoError>("directory"));
}

class Tls : public Served {
 protected:
  /// Writes a self-signed certificate for `names`, and its key, and gives a worker's options.
  WorkerOptions certified(const std::string& file, const char* names, int days = 1) const {
    const std::shared_ptr<EVP_PKEY> key(EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"),
                                        EVP_PKEY_free);
    const std::shared_ptr<X509> owner(X509_new(), X509_free);
    X509* certificate = owner.get();
    X509_set_version(certificate, X509_VERSION_3);
    X509_time_adj_ex(X509_getm_notBefore(certificate), -2, 0, nullptr);
    X509_time_adj_ex(X509_getm_notAfter(certificate), days, 0, nullptr);
    X509_NAME* subject = X509_get_subject_name(certificate);
    X509_NAME_add_entry_by_txt(subject, "O", MBSTRING_ASC,
                               reinterpret_cast<const unsigned char*>(file.c_str()), -1, -1, 0);
    X509_set_issuer_name(certificate, subject);
    X509_set_pubkey(certificate, key.get());
    X509_EXTENSION* extension = X509V3_EXT_conf_nid(nullptr, nullptr, NID_subject_alt_name, names);
    X509_add_ext(certificate, extension, -1);
    X509_EXTENSION_free(extension);
    X509_sign(certificate, key.get(), nullptr);

    WorkerOptions options{.certificate_file = folder.path(file + ".crt"),
                          .key_file = folder.path(file + ".key")};
    const auto create = [](const std::string& path) {
      return std::shared_ptr<BIO>(BIO_new_file(path.c_str(), "w"), BIO_free);
    };
    PEM_write_bio_X509(create(options.certificate_file).get(), certificate);
    PEM_write_bio_PrivateKey(create(options.key_file).get(), key.get(), nullptr, nullptr, 0,
                             nullptr, nullptr);
    return options;
  }

  test::ScopedVariable trusting(const std::string& file) const {
    return {"HEDDLE_REMOTE_CA_FILE", folder.path(file + ".crt")};
  }
  std::string at(const std::string& host) const {
    return "remote://" + host + ':' + std::to_string(worker->port());
  }

  const test::TemporaryFolder folder;
};

TEST_F(Tls, CarriesWorkToAHostThatTheCertificateNames) {
  serve(certified("own", "DNS:localhost,IP:127.0.0.1"));
  const auto trust = trusting("own");
  for (const char* host : {"127.0.0.1", "localhost"}) {
    const Device device = open(at(host));
    const auto x = device.upload(Ints(kMiB, 1));
    add_one().launch(device.stream(), {.threads = x.size()}, x);
    EXPECT_TRUE(x.download() == Ints(kMiB, 2));
  }
}

TEST_F(Tls, ACertificateMustBeTrustedCurrentAndForThatHost) {
  const auto refused = [&](const std::string& host, const std::string& cause) {
    EXPECT_THAT([&] { open(at(host)); },
                fails_with<DeviceError>("certificate is refused: " + cause));
    EXPECT_EQ(log(), "");  // No greeting came, and so no token.
  };
  const auto trust = trusting("own");
  serve(certified("own", "DNS:elsewhere.invalid"));
  refused("127.0.0.1", "IP address mismatch");
  refused("localhost", "hostname mismatch");
  serve(certified("other", "IP:127.0.0.1"));
  refused("127.0.0.1", "self-signed");
  serve(certified("own", "IP:127.0.0.1", -1));
  refused("127.0.0.1", "certificate has expired");

  serve(certified("own", "IP:127.0.0.1"));
  const test::ScopedVariable the_systems("HEDDLE_REMOTE_CA_FILE", std::nullopt);
  const test::ScopedVariable tls("HEDDLE_REMOTE_TLS", "1");
  refused("127.0.0.1", "self-signed");
}

TEST_F(Tls, OnOneSideAloneIsExplained) {
  serve(certified("own", "IP:127.0.0.1"));
  EXPECT_THAT([&] { open(); }, fails_with<DeviceError>("set HEDDLE_REMOTE_CA_FILE"));
  serve();
  const auto trust = trusting("own");
  EXPECT_THAT([&] { open(); }, fails_with<DeviceError>("was the worker given a certificate?"));
}

/// 0.0.0.0 is not loopback, yet a connection to it reaches only this test's worker on 127.0.0.1.
TEST_F(Tls, IsNeededOffLoopback) {
  serve();
  // The port is taken, so this could not listen even if it tried.
  EXPECT_THAT([&] { Worker({.host = "0.0.0.0", .port = worker->port()}); },
              fails_with<ValueError>("0.0.0.0 is not loopback, so it needs TLS"));
  EXPECT_THAT([&] { open(at("0.0.0.0")); }, fails_with<DeviceError>("TLS handshake failed"));
  const test::ScopedVariable plain("HEDDLE_REMOTE_TLS", "0");
  EXPECT_THAT([&] { open(at("0.0.0.0")); }, fails_with<DeviceError>("plain text is refused"));
  EXPECT_EQ(log(), "");
}

TEST_F(Tls, UnfitFilesAreNamed) {
  const std::string certificate = certified("own", "IP:127.0.0.1").certificate_file;
  const std::string key = certified("other", "IP:127.0.0.1").key_file;
  EXPECT_THAT([&] { Worker({.certificate_file = certificate}); }, fails_with("needs both"));
  EXPECT_THAT([&] { Worker({.certificate_file = certificate, .key_file = key}); },
              fails_with<ValueError>("other.key\" is not the unencrypted key"));
  EXPECT_THAT([&] { Worker({.certificate_file = key, .key_file = key}); },
              fails_with<ValueError>("is no certificate"));
  serve();
  const test::ScopedVariable trust("HEDDLE_REMOTE_CA_FILE", key);
  EXPECT_THAT([&] { open(); }, fails_with<DeviceError>("cannot read certificates"));
}

using Strangers = Served;

TEST_F(Strangers, OfAnotherVersionAreToldSo) {
  serve();
  const auto answer_to = [&](const ir::Writer& greeting) {
    const test::Socket socket = test::Socket::connect(worker->port());
    socket.send(greeting.bytes());
    const std::string answer = socket.receive().value_or("");
    EXPECT_FALSE(socket.receive());
    return answer;
  };
  EXPECT_THAT(answer_to(ir::Writer()(remote::kProtocolName, 999, "fields to come")),
              HasSubstr("the client speaks version 999 of the protocol and the worker " +
                        std::to_string(remote::kProtocolVersion)));
  EXPECT_THAT(answer_to(ir::Writer()(remote::kProtocolName, remote::kProtocolVersion, "0.old")),
              HasSubstr("version \"0.old\" of the IR and the worker \"" + ir::encoding_version()));
}

TEST_F(Strangers, GetOneSmallFrameAndLittleTime) {
  serve({.timeout_seconds = 1});
  const test::Socket large = test::Socket::connect(worker->port());
  large.send(remote::Greeting{kToken, std::string(remote::kLargestGreeting, 'x'), 30}.encode());
  EXPECT_FALSE(large.receive());

  const test::Socket eager = test::Socket::connect(worker->port());
  eager.send(ir::Writer()(remote::Request::allocate, 1, 1024).bytes());
  eager.send(remote::Greeting{kToken, "cpu", 30}.encode());
  EXPECT_THAT(eager.receive().value_or(""), HasSubstr("it is not Heddle's"));
  EXPECT_FALSE(eager.receive());

  const test::Socket slow = test::Socket::connect(worker->port());
  slow.send_bytes("\x10");
  EXPECT_FALSE(slow.receive());
  EXPECT_THAT(log(), Not(HasSubstr("opened")));
}

TEST_F(Strangers, CannotCrowdOutAClient) {
  serve();
  std::vector<test::Socket> idle;
  idle.reserve(remote::kMostStrangers);
  for (std::size_t i = 0; i < remote::kMostStrangers; ++i)
    idle.push_back(test::Socket::connect(worker->port()));
  EXPECT_THAT(open().upload(Ints{1}).download(), ElementsAre(1));
  // The oldest made room, and the next is still there.
  for (int i = 0; i < 2; ++i) idle[i].send(remote::Greeting{kToken, "cpu", 30}.encode());
  EXPECT_FALSE(idle[0].receive());
  EXPECT_TRUE(idle[1].receive());
}

TEST_F(Strangers, CannotFillTheLog) {
  serve();
  for (int i = 0; i < 100; ++i) {
    const test::Socket socket = test::Socket::connect(worker->port());
    socket.send(remote::Greeting{kOtherToken, "cpu", 30}.encode());
    EXPECT_THAT(socket.receive().value_or(""), HasSubstr("the token is wrong"));
  }
  EXPECT_THAT(log(), HasSubstr("no more are logged this minute"));
  EXPECT_LT(std::ranges::count(log(), '\n'), 100);
}

using WorkerLimits = Served;

TEST_F(WorkerLimits, EachClientHasItsOwnMemory) {
  serve({.client_memory_bytes = 8 * kMiB});
  const test::Relay relay(worker->port());
  const Device first = open();
  const Device second = open(relay.address());
  EXPECT_EQ(first.memory_info().total_bytes, 8 * kMiB);
  // The worker's limit holds whatever the client allows itself.
  first.memory_guard().set_budget(1000 * kMiB);
  AnyBuffer held = first.allocate<std::uint8_t>(6 * kMiB);
  EXPECT_THROW(first.allocate<std::uint8_t>(6 * kMiB), OutOfMemoryError);
  const AnyBuffer others = second.allocate<std::uint8_t>(6 * kMiB);
  EXPECT_EQ(worker->stats().memory_bytes, 12 * kMiB);
  held = {};
  first.empty_cache();
  EXPECT_EQ(first.memory_info().free_bytes, 8 * kMiB);
  EXPECT_EQ(worker->stats().memory_bytes, 6 * kMiB);
}

TEST_F(WorkerLimits, ClientsAndStreamsAreCounted) {
  serve({.max_clients = 1});
  {
    const test::Relay relay(worker->port());
    const Device first = open(relay.address());
    EXPECT_THAT([&] { open(); }, fails_with<DeviceError>("its limit of 1 clients"));
    std::vector<Stream> streams;
    while (streams.size() < 255) streams.emplace_back(first);
    EXPECT_THAT([&] { Stream{first}; }, fails_with<DeviceError>("at most 256 streams"));
    streams.pop_back();
    EXPECT_NO_THROW(Stream{first});
  }
  EXPECT_TRUE(all_is_freed());
  EXPECT_NO_THROW(open());
}

TEST_F(WorkerLimits, UnfitOptionsAreRefused) {
  serve();
  EXPECT_THAT([&] { Worker({.port = worker->port()}); }, fails_with<IoError>("cannot listen on"));
  EXPECT_THAT([] { Worker({.port = 65536}); }, fails_with<ValueError>("the port 65536"));
  EXPECT_THAT([] { Worker({.client_memory_bytes = 0}); }, fails_with<ValueError>("memory"));
  EXPECT_THAT([] { Worker({.max_clients = 0}); }, fails_with<ValueError>("at least one"));
  EXPECT_THAT([] { Worker({.timeout_seconds = 0}); }, fails_with<ValueError>("time-out"));
  EXPECT_THAT([&] { Worker({.devices = {open()}}); }, fails_with<ValueError>("another worker's"));
}

}  // namespace
}  // namespace heddle
