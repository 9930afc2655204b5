#include "server/messages.h"

#include <heddle/data/images.h>
#include <openssl/evp.h>

#include <algorithm>

#include "base/text.h"
#include "io/quote.h"
#include "llm/reply/spelled_tools.h"

namespace heddle::server {
namespace {

constexpr std::size_t kMaxImages = 64;

std::string decode_base64(std::string_view text) {
  const std::unique_ptr<EVP_ENCODE_CTX, void (*)(EVP_ENCODE_CTX*)> decoder(EVP_ENCODE_CTX_new(),
                                                                           EVP_ENCODE_CTX_free);
  if (!decoder) throw std::bad_alloc();
  EVP_DecodeInit(decoder.get());
  std::string bytes(text.size() / 4 * 3 + 3, '\0');
  auto* out = reinterpret_cast<unsigned char*>(bytes.data());
  int most = 0;
  int last = 0;
  // OpenSSL takes a dash for the end of the data.
  HEDDLE_REQUIRE(text.find('-') == text.npos &&
                     EVP_DecodeUpdate(decoder.get(), out, &most,
                                      reinterpret_cast<const unsigned char*>(text.data()),
                                      static_cast<int>(text.size())) >= 0 &&
                     EVP_DecodeFinal(decoder.get(), out + most, &last) >= 0,
                 "the data is not base64");
  bytes.resize(most + last);
  return bytes;
}

std::string read_data_url(std::string_view url) {
  const std::string head = lowered(url.substr(0, std::min<std::size_t>(url.find(','), 256)));
  HEDDLE_REQUIRE(head.starts_with("data:") && head.ends_with(";base64") && url.size() > head.size(),
                 "this server fetches nothing, so send the image as data:image/png;base64,...");
  return decode_base64(url.substr(head.size() + 1));
}

class ConversationReader {
 public:
  ConversationReader(const llm::reply::Format& format, std::int64_t max_pixels,
                     const RequireWanted& require_wanted)
      : format_(format), pixels_left_(max_pixels), require_wanted_(require_wanted) {}

  void add(Fields& message) {
    std::string role = message.required_text("role");
    if (role == "developer") role = "system";
    if (role != "system" && role != "user" && role != "assistant" && role != "tool")
      message.reject("role", "must be system, developer, user, assistant or tool");
    Json entry{{"role", role}, {"content", read_content(message, role == "assistant")}};
    if (const auto name = message.text("name")) entry["name"] = *name;
    if (role == "tool") entry["tool_call_id"] = usable_id(message.required_text("tool_call_id"));
    for (const char* key : {"reasoning", "reasoning_content"}) {
      if (const auto reasoning = message.text(key)) entry["reasoning_content"] = *reasoning;
    }
    for (Fields& call : message.objects("tool_calls"))
      entry["tool_calls"].push_back(read_call(call));
    // Clients send messages back with members of their own, so only these are refused.
    for (const char* key : {"audio", "function_call"}) {
      if (message.find(key)) message.reject(key, "is not supported", "unsupported_parameter");
    }
    Json& messages = conversation.messages;
    if (role == "system" && messages.size() == 1 && messages[0]["role"] == role) {
      llm::reply::append_content(messages[0]["content"], "\n\n");
      llm::reply::append_content(messages[0]["content"], entry["content"]);
    } else {
      messages.push_back(std::move(entry));
    }
  }

  Conversation conversation;

 private:
  /// Most templates take only a string, so there are parts only where there is an image.
  Json read_content(Fields& message, bool is_optional) {
    const Json* content = message.find("content");
    if (content == nullptr && is_optional) return "";
    if (content == nullptr || !content->is_array()) return message.required_text("content");
    const std::size_t earlier_images = conversation.images.size();
    Json parts = Json::array();
    std::string joined;
    for (Fields& part : message.objects("content")) {
      const std::string& type = part.required_text("type");
      if (type == "text" || type == "refusal") {
        const std::string& text = part.required_text(type.c_str());
        joined += (parts.empty() ? "" : "\n") + text;
        parts.push_back({{"type", "text"}, {"text", text}});
      } else if (type == "image_url") {
        add_image(part.required_object("image_url"));
        parts.push_back({{"type", "image"}});
      } else {
        part.reject("type", "must be text or image_url, not " + io::quote(type),
                    "unsupported_value");
      }
    }
    return conversation.images.size() > earlier_images ? std::move(parts) : Json(std::move(joined));
  }

  void add_image(Fields source) {
    require_wanted_();
    source.allow_only("detail", {"auto", "low", "high", "original"});
    const std::string& url = source.required_text("url");
    const Tensor image = blaming(source.path_of("url"), [&] {
      HEDDLE_REQUIRE(conversation.images.size() < kMaxImages && pixels_left_ > 0,
                     "the request has too many images");
      return data::decode_image(read_data_url(url), {.max_pixels = pixels_left_});
    });
    pixels_left_ -= image.shape()[1] * image.shape()[2];
    conversation.images.push_back(image);
  }

  Json read_call(Fields& call) const {
    call.allow_only("type", {"function"});
    Fields function = call.required_object("function");
    const std::string text = function.text("arguments").value_or("");
    Json arguments = blaming(function.path_of("arguments"), [&] {
      return io::parse_ordered_json(text.empty() ? "{}" : text, kMaxRequestDepth);
    });
    if (!arguments.is_object()) function.reject("arguments", "must hold a JSON object");
    return {{"id", usable_id(call.required_text("id"))},
            {"type", "function"},
            {"function",
             {{"name", function.required_text("name")}, {"arguments", std::move(arguments)}}}};
  }

  /// Mistral's templates refuse the ids that other models' calls have.
  std::string usable_id(const std::string& id) const {
    if (!format_.is_mistral()) return id;
    const std::string made = format_.call_id(std::hash<std::string>()(id));
    return id.size() == made.size() ? id : made;
  }

  const llm::reply::Format& format_;
  std::int64_t pixels_left_;
  const RequireWanted& require_wanted_;
};

}  // namespace

Conversation read_conversation(Fields& request, const llm::reply::Format& format,
                               std::int64_t max_pixels, const RequireWanted& require_wanted) {
  ConversationReader reader(format, max_pixels, require_wanted);
  for (Fields& message : request.objects("messages")) reader.add(message);
  if (reader.conversation.messages.empty())
    request.reject("messages", "must hold a message", "missing_required_parameter");
  return std::move(reader.conversation);
}

}  // namespace heddle::server
