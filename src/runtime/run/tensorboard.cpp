// An event file is a series of TFRecords, each an `Event` of TensorBoard's compat/proto/event.proto. The few fields
// that scalars need are encoded here, which spares the build a dependency on protobuf.
#include "runtime/run/tensorboard.h"

#include <fmt/core.h>

#include <bit>
#include <cstdint>
#include <cstring>
#include <fstream>

#include "runtime/run/run_record.h"

namespace caravan::run {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "events.out.tfevents.";

// The first byte of a field: its number times 8, plus its wire type.
constexpr char kEventWallTime = 0x09;
constexpr char kEventStep = 0x10;
constexpr char kEventFileVersion = 0x1a;
constexpr char kEventSummary = 0x2a;
constexpr char kEventSessionLog = 0x3a;
constexpr char kSummaryValue = 0x0a;
constexpr char kValueTag = 0x0a;
constexpr char kValueFloat = 0x15;
constexpr std::string_view kSessionStart = "\x08\x01";

/// A record is a length, its checksum, the event and its checksum. `record` puts an event's step after its time.
constexpr std::size_t kHeadBytes = 8 + 4;
constexpr std::size_t kStepOffset = 1 + 8 + 1;

template <typename T>
std::string bytes_of(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7U) bytes += static_cast<char>(value | 0x80U);
  return bytes + static_cast<char>(value);
}

std::uint64_t read_varint(std::string_view bytes) {
  std::uint64_t value = 0;
  for (unsigned i = 0; i < bytes.size() && i < 9; ++i) {
    const std::uint64_t byte = static_cast<unsigned char>(bytes[i]);
    value |= (byte & 0x7fU) << (7 * i);
    if (byte < 0x80) break;
  }
  return value;
}

std::string nested(char field, std::string_view bytes) { return field + varint(bytes.size()) + std::string(bytes); }

/// CRC-32C, masked as TFRecord asks.
std::string checksum(std::string_view bytes) {
  std::uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1U) ^ (0x82f63b78U * (crc & 1U));
  }
  return bytes_of<std::uint32_t>(std::rotr(~crc, 15) + 0xa282ead8U);
}

std::string record(int step, const std::string& content) {
  const std::string event = kEventWallTime + bytes_of(unix_time().value()) + kEventStep + varint(step) + content;
  const std::string length = bytes_of<std::uint64_t>(event.size());
  return length + checksum(length) + event + checksum(event);
}

/// Also cuts off a record that a crash left unfinished.
void cut(const fs::path& path, std::uint64_t first_step) {
  constexpr std::uint64_t kLongest = 1U << 16U;
  std::ifstream file(path, std::ios::binary);
  std::uintmax_t kept = 0;
  for (std::string head(kHeadBytes, '\0'), rest; file.read(head.data(), kHeadBytes); kept += kHeadBytes + rest.size()) {
    std::uint64_t length = 0;
    std::memcpy(&length, head.data(), sizeof length);
    if (length <= kStepOffset || length > kLongest) break;
    rest.resize(length + 4);
    if (!file.read(rest.data(), std::ssize(rest))) break;
    if (read_varint(std::string_view(rest).substr(kStepOffset)) >= first_step) break;
  }
  if (kept < fs::file_size(path)) fs::resize_file(path, kept);
}

/// TensorBoard reads the files in the order of their names, so these hold a count, and no node's clock.
fs::path next_file(const fs::path& folder, int first_step) {
  fs::create_directories(folder);
  for (int n = 1;; ++n) {
    fs::path path = folder / fmt::format("{}{:010}.caravan", kPrefix, n);
    if (!fs::exists(path)) return path;
    cut(path, first_step);
  }
}

}  // namespace

TensorBoard::TensorBoard(const fs::path& folder, int first_step) : file_(next_file(folder, first_step)) {
  // The second record tells a TensorBoard that is already running to forget the steps that were cut.
  file_.add(record(0, nested(kEventFileVersion, "brain.Event:2")) +
            record(first_step, nested(kEventSessionLog, kSessionStart)));
}

void TensorBoard::add(int step, const Scalars& scalars) {
  std::string summary;
  for (const auto& [tag, value] : scalars)
    summary += nested(kSummaryValue, nested(kValueTag, tag) + kValueFloat + bytes_of(static_cast<float>(value)));
  file_.add(record(step, nested(kEventSummary, summary)));
}

}  // namespace caravan::run
