# The vector code knows nothing of LibTorch. Highway compiles it once for each instruction set, and picks at run time.
add_library(caravan_simd OBJECT simd/gemm.cpp simd/rows.cpp)
target_link_libraries(caravan_simd PRIVATE caravan_base hwy::hwy)
target_compile_options(caravan_simd PRIVATE -O3)
# Register tiles are arrays of vectors, which SVE's sizeless types do not allow; Arm uses NEON.
target_compile_definitions(caravan_simd PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")

caravan_module(. USES placement framework LINKS Torch::cpu hwy::hwy EXCLUDE simd/gemm.cpp simd/rows.cpp gpu/compiler.cpp)
target_sources(caravan_runtime_kernels PRIVATE $<TARGET_OBJECTS:caravan_simd>)

# Compiles the GPU kernels at run time, from their sources, which it holds as text.
if(TARGET Torch::rtc)
  file(GLOB files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/src gpu/*.cuh gpu/arguments.h)
  set(entries "")
  foreach(name ${files})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${name})
    file(READ ${PROJECT_SOURCE_DIR}/src/${name} text)
    string(APPEND entries "{\"${name}\", R\"source(${text})source\"},\n")
  endforeach()
  file(CONFIGURE OUTPUT gpu_sources.inc CONTENT "@entries@" @ONLY)
  add_library(caravan_kernel_compiler STATIC gpu/compiler.cpp)
  target_include_directories(caravan_kernel_compiler PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(caravan_kernel_compiler PUBLIC caravan_base Torch::rtc)
endif()
