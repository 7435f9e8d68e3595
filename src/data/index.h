#pragma once

#include <algorithm>
#include <vector>

#include "data/mapped_file.h"

namespace caravan::data {

/// Megatron's codes for the types of token ids. 6 and 7 are floating-point.
enum class IdType { Uint8 = 1, Int8 = 2, Int16 = 3, Int32 = 4, Int64 = 5, Uint16 = 8 };

/// Calls `use` with a value of that type.
template <typename Use>
auto with_type(IdType type, Use use) {
  if (type == IdType::Uint8) return use(std::uint8_t{});
  if (type == IdType::Int8) return use(std::int8_t{});
  if (type == IdType::Int16) return use(std::int16_t{});
  if (type == IdType::Uint16) return use(std::uint16_t{});
  if (type == IdType::Int32) return use(std::int32_t{});
  return use(std::int64_t{});
}

/// A .idx file, as Megatron-LM's megatron/core/datasets/indexed_dataset.py defines it: a header, each sequence's length
/// and byte offset, and the sequence with which each document starts.
class Index {
 public:
  /// Checks every entry, against the others and against the size of `tokens`.
  Index(const std::string& path, const MappedFile& tokens);

  IdType type() const { return type_; }
  std::int64_t tokens() const { return tokens_; }
  /// The file lists their bounds.
  std::int64_t documents() const { return std::max<std::int64_t>(1, documents_ - 1); }
  void remember_contents() { file_.remember_contents(); }

  /// Where some of the first documents after `token` start, in order; none if it is in the last.
  std::vector<std::int64_t> starts_after(std::int64_t token) const;

 private:
  void read_header();
  void check_sequences(const MappedFile& tokens);
  void check_documents() const;
  std::int64_t start_of(std::int64_t document) const;
  std::int64_t offset_entry(std::int64_t sequence) const;
  std::int64_t document_entry(std::int64_t document) const;

  MappedFile file_;
  IdType type_ = IdType::Uint8;
  std::int64_t width_ = 1;
  std::int64_t sequences_ = 0;
  std::int64_t documents_ = 0;
  std::int64_t tokens_ = 0;
};

}  // namespace caravan::data
