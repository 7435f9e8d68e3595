#pragma once

#include <array>
#include <cstddef>

// The part of NCCL's C interface that the trainer uses; RCCL has the same. nccl.h itself needs the CUDA toolkit's
// headers, which PyTorch's wheels lack. tests/worker/test_device.py compares this file with it.
namespace caravan::train::gpu {

struct Nccl {
  using Comm = void*;
  using Queue = void*;
  struct UniqueId {
    std::array<char, 128> bytes;
  };
  enum Result : int { Success = 0, InProgress = 7 };
  enum Type : int { Uint8 = 1, Float16 = 6, Float32 = 7, Bfloat16 = 9 };
  enum Operation : int { Sum = 0 };

  const char* (*get_error_string)(Result);
  Result (*get_unique_id)(UniqueId*);
  Result (*comm_init_rank)(Comm*, int, UniqueId, int);
  Result (*comm_abort)(Comm);
  Result (*comm_get_async_error)(Comm, Result*);
  Result (*group_start)();
  Result (*group_end)();
  Result (*send)(const void*, std::size_t, Type, int, Comm, Queue);
  Result (*recv)(void*, std::size_t, Type, int, Comm, Queue);
  Result (*reduce)(const void*, void*, std::size_t, Type, Operation, int, Comm, Queue);
  Result (*broadcast)(const void*, void*, std::size_t, Type, int, Comm, Queue);
  Result (*all_reduce)(const void*, void*, std::size_t, Type, Operation, Comm, Queue);
  Result (*reduce_scatter)(const void*, void*, std::size_t, Type, Operation, Comm, Queue);
  Result (*all_gather)(const void*, void*, std::size_t, Type, Comm, Queue);
};

}  // namespace caravan::train::gpu
