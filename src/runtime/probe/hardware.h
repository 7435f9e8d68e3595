#pragma once

#include <cstdint>

#include "base/units.h"
#include "runtime/train/backend.h"

// Tests of one rank's device for errors that nothing reports. With `spoil`, each flips one bit of what it is about to
// check, to show that it would notice.
namespace caravan::probe {

struct MemoryErrors {
  /// Of eight bytes each, summed over the patterns.
  std::int64_t words = 0;
  /// Of the first wrong word: where it is in the tested memory, and the bits that differ.
  std::int64_t offset = 0;
  std::uint64_t bits = 0;
};

/// Fills `size` with each of several patterns, and only then reads it back, so that no cache can answer.
MemoryErrors test_memory(const train::Backend& backend, Bytes size, std::uint64_t seed, bool spoil);

struct GemmErrors {
  int gemms = 0;
  /// GEMMs of small integers, which leave no room for rounding, that missed their checksum.
  int wrong = 0;
  /// Of GEMMs that use every bit. Sound devices of one kind give the same for the same seed.
  std::uint64_t digest = 0;
};

/// Multiplies with the trainer's kernels: in fp32, and on a GPU also in bf16, which takes other units of the chip.
GemmErrors test_gemms(const train::Backend& backend, std::uint64_t seed, bool spoil);

}  // namespace caravan::probe
