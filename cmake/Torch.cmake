# Imports LibTorch from an installed PyTorch as the target Torch::cpu.
# find_package(Torch) is avoided because a CUDA build of PyTorch makes it demand the CUDA toolkit.
set(CARAVAN_PYTHON ${PROJECT_SOURCE_DIR}/.venv/bin/python CACHE FILEPATH "A Python that can import torch")

execute_process(
  COMMAND ${CARAVAN_PYTHON} -c
          "import torch; print(torch.__path__[0], torch.__version__, int(torch.compiled_with_cxx11_abi()), sep=';')"
  OUTPUT_VARIABLE torch_facts OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "${CARAVAN_PYTHON} cannot import torch. Run scripts/setup, name another Python with "
                      "-DCARAVAN_PYTHON, or build the planner alone with -DCARAVAN_RUNTIME=OFF.")
endif()
list(POP_FRONT torch_facts torch_root torch_version torch_cxx11_abi)
if(NOT torch_cxx11_abi)
  message(FATAL_ERROR "PyTorch ${torch_version} uses the pre-C++11 ABI, which the system's libraries do not. "
                      "Install PyTorch 2.7 or later.")
endif()
message(STATUS "PyTorch ${torch_version}: ${torch_root}")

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
