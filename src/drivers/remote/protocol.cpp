#include "drivers/remote/protocol.h"

#include "base/fail.h"
#include "ir/encoding.h"
#include "runtime/driver.h"

namespace heddle::drivers::remote {

Problem Problem::of(const std::exception& error) {
  constexpr std::size_t kLongestMessage = 64 << 10;
  Kind kind = Kind::device;
  if (dynamic_cast<const ValueError*>(&error)) kind = Kind::value;
  if (dynamic_cast<const UnsupportedError*>(&error)) kind = Kind::unsupported;
  if (dynamic_cast<const OutOfMemoryError*>(&error)) kind = Kind::out_of_memory;
  if (dynamic_cast<const KernelError*>(&error)) kind = Kind::kernel;
  if (dynamic_cast<const runtime::Fault*>(&error)) kind = Kind::fault;
  return {kind, std::string(std::string_view(error.what()).substr(0, kLongestMessage))};
}

Problem Problem::read(Reader& reader) {
  return {reader.choice("an error's class", Kind::device), std::string(reader.text())};
}

void Problem::raise() const {
  switch (kind) {
    case Kind::value:
      throw ValueError(message);
    case Kind::unsupported:
      throw UnsupportedError(message);
    case Kind::out_of_memory:
      throw OutOfMemoryError(message);
    case Kind::kernel:
      throw KernelError(message);
    case Kind::fault:
      throw runtime::Fault(message);
    default:
      throw DeviceError(message);
  }
}

std::string Greeting::encode() const {
  return Writer()(kProtocolName, kProtocolVersion, ir::encoding_version(), token, device,
                  timeout_seconds)
      .bytes();
}

Greeting Greeting::decode(std::string_view frame) {
  Reader reader("greeting", frame);
  HEDDLE_REQUIRE(reader.text() == kProtocolName, "greeting: it is not Heddle's");
  const int protocol = reader.number<int>();
  HEDDLE_REQUIRE(protocol == kProtocolVersion,
                 "the client speaks version {} of the protocol and the worker {}; run the same "
                 "release of Heddle on both",
                 protocol, kProtocolVersion);
  const std::string_view encoding = reader.text(64);
  HEDDLE_REQUIRE(encoding == ir::encoding_version(),
                 "the client has version {:?} of the IR and the worker {:?}; run the same release "
                 "of Heddle on both",
                 encoding, ir::encoding_version());
  Greeting greeting{std::string(reader.text()), std::string(reader.text()),
                    static_cast<int>(reader.number("the time-out", 1, kLongestTimeout))};
  reader.end();
  return greeting;
}

}  // namespace heddle::drivers::remote
