cmake_minimum_required(VERSION 3.22)

file(STRINGS pyproject.toml version REGEX "^version = " LIMIT_COUNT 1)
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version}")
project(Caravan VERSION ${version} LANGUAGES CXX)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS pyproject.toml)

option(CARAVAN_RUNTIME "Build the trainer and the probe, which need PyTorch" ON)
set(CARAVAN_MPI ON CACHE STRING "Run ranks as MPI processes, not as threads of one process: ON, OFF or AUTO")
option(CARAVAN_PYTHON_MODULE "Build the native part of the Python package" ON)
option(CARAVAN_TESTS "Build the tests" OFF)
option(CARAVAN_GPU_TESTS "Build the tests and the benchmark of a GPU, even without the other tests" OFF)
option(CARAVAN_WERROR "Treat warnings as errors" OFF)
option(CARAVAN_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(CARAVAN_FUZZ "Build the libFuzzer targets, which need clang" OFF)
option(CARAVAN_FETCH "Download the C++ libraries that are not installed" OFF)
set(CARAVAN_PYTHON ${PROJECT_SOURCE_DIR}/.venv/bin/python CACHE FILEPATH "The Python that has PyTorch and transformers")

include(cmake/Toolchain.cmake)
include(cmake/Module.cmake)
include(cmake/Dependencies.cmake)
if(CARAVAN_RUNTIME)
  include(cmake/Torch.cmake)
  include(cmake/Mpi.cmake)
endif()

add_subdirectory(src)

if(CARAVAN_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(tests/fuzz)
  add_subdirectory(bench/accuracy)
endif()

if(CARAVAN_RUNTIME AND (CARAVAN_TESTS OR CARAVAN_GPU_TESTS))
  add_subdirectory(tests/gpu)
endif()

if(CARAVAN_PYTHON_MODULE)
  add_subdirectory(python/native)
endif()

include(cmake/Install.cmake)
