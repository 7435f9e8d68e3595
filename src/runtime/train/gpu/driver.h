#pragma once

#include <string>

#include "runtime/kernels/gpu/launch.h"
#include "runtime/train/gpu/nccl.h"

namespace caravan::train::gpu {

struct Properties {
  std::string name;
  /// Differs between the GPUs of a host, however they are numbered for each process.
  std::string address;
  bool has_bf16 = false;
};

/// All that the trainer asks of GPUs beyond ATen and c10. It comes from a module that only a run on a GPU loads:
/// module.cpp, or the tests' emulated GPU.
class Driver : public kernels::gpu::Launcher {
 public:
  virtual int device_count() const = 0;
  /// It leaves the GPU unopened.
  virtual Properties properties(int index) const = 0;
  /// Makes it the calling thread's device. The first time, it compiles and loads the kernels.
  virtual at::Device open(int index) = 0;

  virtual std::size_t memory(at::Device device) const = 0;
  /// What this process's tensors hold, and the most that they have held.
  struct Held {
    std::size_t now = 0;
    std::size_t peak = 0;
  };
  virtual Held held(at::Device device) const = 0;
  virtual void forget_peak(at::Device device) = 0;

  /// The calling thread's.
  virtual Nccl::Queue native_stream(at::Device device) const = 0;
  /// Null if PyTorch brings none.
  virtual const Nccl* nccl() const = 0;
  virtual bool emulated() const { return false; }
};

/// Whether this process can see a GPU, whatever PyTorch is here. It loads none of PyTorch's libraries.
bool gpu_present();

/// Loads PyTorch's GPU libraries, or the emulated GPU that CARAVAN_GPU names. Call it before any tensor is made.
/// It is bad input if there is no GPU to use.
Driver& load_driver();

/// Has the libraries use only kernels that repeat bit for bit. Caravan's own always do.
void require_determinism();

}  // namespace caravan::train::gpu
