#include "data/blame.h"

#include <exception>

#include "base/fail.h"
#include "runtime/program.h"

namespace heddle::data {

std::string name_sample(const Source& source, std::int64_t index) {
  const std::string origin = source.origin(index);
  return fmt::format("sample {}{}", index, origin.empty() ? "" : " (" + origin + ")");
}

void blame(std::string_view operation, std::string_view subject) {
  const auto message = [&](const std::exception& error) {
    return fmt::format("{}: {}: {}", operation, subject, error.what());
  };
  try {
    throw;
  } catch (const runtime::StreamCaptured&) {
    throw;
  } catch (const IndexError& error) {
    std::throw_with_nested(IndexError(message(error)));
  } catch (const ValueError& error) {
    std::throw_with_nested(ValueError(message(error)));
  } catch (const UnsupportedError& error) {
    std::throw_with_nested(UnsupportedError(message(error)));
  } catch (const IoError& error) {
    std::throw_with_nested(IoError(message(error)));
  } catch (const OutOfMemoryError& error) {
    std::throw_with_nested(OutOfMemoryError(
        message(error),
        {error.requested_bytes(), error.used_bytes(), error.budget_bytes(), error.free_bytes()}));
  } catch (const DeviceError& error) {
    std::throw_with_nested(DeviceError(message(error)));
  } catch (const std::exception& error) {
    std::throw_with_nested(Error(message(error)));
  }
}

}  // namespace heddle::data
