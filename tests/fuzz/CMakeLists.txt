# Each file of targets/ is one program. As a test it replays corpus/NAME, which holds the seeds and every input that
# once found a fault. With CARAVAN_FUZZ, libFuzzer drives it.
add_library(fuzz_support STATIC support.cpp)
target_include_directories(fuzz_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/..)
target_link_libraries(fuzz_support PUBLIC caravan_cli)
if(CARAVAN_FUZZ)
  target_link_options(fuzz_support INTERFACE -fsanitize=fuzzer)
  set(replay_only -runs=0)
else()
  target_sources(fuzz_support PRIVATE replay.cpp)
endif()

file(GLOB targets CONFIGURE_DEPENDS targets/*.cpp)
foreach(source ${targets})
  cmake_path(GET source STEM name)
  add_executable(fuzz-${name} ${source})
  set_target_properties(fuzz-${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(fuzz-${name} PRIVATE fuzz_support)
  # libFuzzer refuses a program that records no coverage at all.
  target_compile_options(fuzz-${name} PRIVATE $<IF:$<BOOL:${CARAVAN_FUZZ}>,-fsanitize=fuzzer-no-link,-O0>)
  add_test(NAME fuzz-${name} COMMAND fuzz-${name} ${replay_only} ${CMAKE_CURRENT_SOURCE_DIR}/corpus/${name})
endforeach()
