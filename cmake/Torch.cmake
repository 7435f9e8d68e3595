# Imports LibTorch from an installed PyTorch as the target Torch::cpu.
# find_package(Torch) is avoided because a CUDA build of PyTorch makes it demand the CUDA toolkit.
execute_process(
  COMMAND ${CARAVAN_PYTHON} -c
          "import torch; print(torch.__path__[0], torch.__version__, int(torch.compiled_with_cxx11_abi()), sep=';')"
  OUTPUT_VARIABLE torch_facts OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "${CARAVAN_PYTHON} cannot import torch. Install PyTorch for it (in a checkout, scripts/setup "
                      "does), name another Python with -DCARAVAN_PYTHON, or build the planner alone with "
                      "-DCARAVAN_RUNTIME=OFF.")
endif()
list(POP_FRONT torch_facts torch_root torch_version torch_cxx11_abi)
if(NOT torch_cxx11_abi)
  message(FATAL_ERROR "PyTorch ${torch_version} uses the pre-C++11 ABI, which the system's libraries do not. "
                      "Install PyTorch 2.7 or later.")
endif()
message(STATUS "PyTorch ${torch_version}: ${torch_root}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${torch_root}/version.py)

# Conda keeps the libraries and headers in the environment's prefix, pip inside the package.
set(torch_prefixes ${torch_root} ${torch_root}/../../../..)
find_library(torch_cpu torch_cpu PATHS ${torch_prefixes} PATH_SUFFIXES lib NO_DEFAULT_PATH NO_CACHE REQUIRED)
find_library(torch_c10 c10 PATHS ${torch_prefixes} PATH_SUFFIXES lib NO_DEFAULT_PATH NO_CACHE REQUIRED)
find_path(torch_include ATen/ATen.h PATHS ${torch_prefixes} PATH_SUFFIXES include NO_DEFAULT_PATH NO_CACHE REQUIRED)

add_library(Torch::cpu INTERFACE IMPORTED)
# PyTorch ships its own copy of fmt's headers; -idirafter keeps the system's in front of it.
target_compile_options(Torch::cpu INTERFACE "SHELL:-idirafter ${torch_include}")
# at::parallel_for is inline OpenMP: without the flag it would run on one thread.
target_compile_options(Torch::cpu INTERFACE -fopenmp)
target_link_libraries(Torch::cpu INTERFACE ${torch_cpu} ${torch_c10} -fopenmp)

# Torch::gpu is the same PyTorch's CUDA or ROCm half, with the vendor's runtime and NCCL or RCCL as it brings them.
# Torch::rtc is their compiler of kernels. Without them, `no_gpu_because` says why.
option(CARAVAN_GPU "Build --device cuda, if PyTorch has CUDA or ROCm" ON)
find_library(torch_gpu NAMES torch_cuda torch_hip PATHS ${torch_prefixes} PATH_SUFFIXES lib NO_DEFAULT_PATH NO_CACHE)

# Wheels hold only the versioned file, which find_library would miss.
function(caravan_find_beside_torch result)
  set(patterns "")
  foreach(name ${ARGN})
    foreach(folder lib ../nvidia/*/lib ../_rocm_sdk_*/lib ../../../../lib)
      list(APPEND patterns ${torch_root}/${folder}/lib${name}.so*)
    endforeach()
  endforeach()
  file(GLOB found ${patterns})
  list(POP_FRONT found first)
  set(${result} "${first}" PARENT_SCOPE)
endfunction()
caravan_find_beside_torch(gpu_runtime cudart amdhip64)
caravan_find_beside_torch(gpu_collectives nccl rccl)
caravan_find_beside_torch(gpu_compiler nvrtc hiprtc)
caravan_find_beside_torch(gpu_compiler_builtins nvrtc-builtins)

set(no_gpu_because "")
if(NOT CARAVAN_GPU)
  set(no_gpu_because "it was configured with CARAVAN_GPU=OFF")
elseif(NOT torch_gpu)
  set(no_gpu_because "PyTorch ${torch_version} has neither CUDA nor ROCm")
elseif(torch_version VERSION_LESS 2.10)
  set(no_gpu_because "it needs PyTorch 2.10 or later, not ${torch_version}")
elseif(NOT gpu_runtime)
  set(no_gpu_because "neither libcudart nor libamdhip64 lies beside PyTorch")
elseif(NOT gpu_compiler)
  set(no_gpu_because "neither libnvrtc nor libhiprtc lies beside PyTorch")
else()
  add_library(Torch::rtc INTERFACE IMPORTED)
  # NVRTC opens its builtins by name, for us and for cuDNN. Without a toolkit it finds them only if they are loaded.
  target_link_libraries(Torch::rtc INTERFACE ${gpu_compiler} ${gpu_compiler_builtins})
  target_link_options(Torch::rtc INTERFACE LINKER:--no-as-needed)
  add_library(Torch::gpu INTERFACE IMPORTED)
  # Nothing names a symbol of torch_cuda: loading it is what registers its kernels.
  target_link_libraries(Torch::gpu INTERFACE -Wl,--no-as-needed ${torch_gpu} ${gpu_runtime} ${gpu_collectives} Torch::cpu)
  if(gpu_collectives)
    target_compile_definitions(Torch::gpu INTERFACE CARAVAN_NCCL)
  endif()
  if(torch_gpu MATCHES "torch_hip[^/]*$")
    target_compile_definitions(Torch::rtc INTERFACE CARAVAN_HIP)
  endif()
endif()
