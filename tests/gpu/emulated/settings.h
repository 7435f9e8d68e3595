#pragma once

#include <c10/util/Exception.h>

#include <cstdlib>
#include <string>

// The emulated GPU is PyTorch's PrivateUse1 device. It does each piece of work at once, on the calling thread, and
// then asks whether a real GPU, which does it later, could have gone wrong. docs/gpu.md lists what it checks.
namespace caravan::emulated {

inline constexpr int kMostDevices = 8;

/// The compute capability that decides which kernels the libraries have.
inline int sm() {
  const char* const value = std::getenv("CARAVAN_EMULATED_SM");
  return value != nullptr ? std::atoi(value) : 90;
}

/// In a dry run work is checked and counted, but not done, so that a layer can have its real size.
inline bool dry() {
  static const bool value = std::getenv("CARAVAN_EMULATED_DRY") != nullptr;
  return value;
}

template <typename... Words>
void require(bool condition, const Words&... words) {
  if (!condition) throw c10::Error(c10::str("emulated GPU: ", words...));
}

}  // namespace caravan::emulated
