# All that tests a GPU, real or emulated. scripts/gpu-check builds it without the other tests.
find_package(GTest REQUIRED)

# The emulated GPU, and the same with Caravan's kernels under ASan and UBSan. A check of a real GPU can do without.
find_path(boost_include boost/context/fiber.hpp)
find_library(boost_context boost_context)
if(boost_include AND boost_context)
  file(GLOB sources CONFIGURE_DEPENDS emulated/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/kernels\\.cpp$")
  add_library(emulated_gpu OBJECT ${sources})
  target_include_directories(emulated_gpu PUBLIC ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
  target_compile_options(emulated_gpu PRIVATE -O1)
  target_link_libraries(emulated_gpu PUBLIC Torch::cpu fmt::fmt)
  foreach(name emulated emulated-asan)
    add_library(caravan_gpu_${name} MODULE emulated/kernels.cpp)
    target_include_directories(caravan_gpu_${name} SYSTEM PRIVATE ${boost_include})
    target_compile_options(caravan_gpu_${name} PRIVATE -fno-strict-aliasing -Wno-unknown-pragmas)
    target_link_libraries(caravan_gpu_${name} PRIVATE emulated_gpu ${boost_context})
  endforeach()
  target_compile_options(caravan_gpu_emulated-asan PRIVATE -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_link_options(caravan_gpu_emulated-asan PRIVATE -fsanitize=address,undefined)
elseif(CARAVAN_TESTS)
  message(FATAL_ERROR "The emulated GPU needs Boost.Context (Debian's libboost-context-dev, conda-forge's libboost-devel).")
endif()

add_executable(gpu-layer ${PROJECT_SOURCE_DIR}/bench/gpu_layer.cpp)
target_link_libraries(gpu-layer PRIVATE caravan_runtime_train caravan_estimate)

file(GLOB sources CONFIGURE_DEPENDS *.cpp ../kernels/*.cpp)
list(FILTER sources EXCLUDE REGEX "/compiler_test\\.cpp$")
# It lies beside the programs, and so finds the GPU's module as they do.
add_executable(gpu-tests ${sources})
target_include_directories(gpu-tests PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(gpu-tests PRIVATE -O0)
target_link_libraries(gpu-tests PRIVATE caravan_runtime_probe GTest::gmock)

if(NOT CARAVAN_TESTS)
  return()
endif()
add_test(NAME gpu-tests COMMAND gpu-tests --gtest_brief=1)
set_tests_properties(gpu-tests PROPERTIES ENVIRONMENT CARAVAN_GPU=emulated TIMEOUT 600)

# An A100 has neither a grouped GEMM nor cuDNN's attention.
add_test(NAME gpu-tests-sm80 COMMAND gpu-tests --gtest_brief=1 --gtest_filter=Twins.Experts*:Twins.AttentionWith*)
set_tests_properties(gpu-tests-sm80 PROPERTIES ENVIRONMENT "CARAVAN_GPU=emulated;CARAVAN_EMULATED_SM=80" TIMEOUT 600)

execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libasan.so OUTPUT_VARIABLE asan
                OUTPUT_STRIP_TRAILING_WHITESPACE)
add_test(NAME gpu-tests-asan COMMAND gpu-tests --gtest_brief=1 --gtest_filter=Faults.AKernel*:Twins.*-*Matmul*:*Atten*)
set_tests_properties(gpu-tests-asan PROPERTIES TIMEOUT 900 ENVIRONMENT
                     "CARAVAN_GPU=emulated-asan;LD_PRELOAD=${asan};ASAN_OPTIONS=detect_leaks=0:detect_stack_use_after_return=0")

if(TARGET caravan_kernel_compiler AND gpu_compiler MATCHES "nvrtc")
  add_executable(gpu-compiler-tests compiler_test.cpp)
  set_target_properties(gpu-compiler-tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(gpu-compiler-tests PRIVATE caravan_kernel_compiler GTest::gtest_main)
  add_test(NAME gpu-compiler-tests COMMAND gpu-compiler-tests --gtest_brief=1)
endif()
