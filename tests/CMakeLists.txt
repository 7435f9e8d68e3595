find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

# One program for the test files of some folders.
function(caravan_tests name)
  cmake_parse_arguments(ARG "" "" "FOLDERS;LINKS" ${ARGN})
  list(TRANSFORM ARG_FOLDERS APPEND /*.cpp)
  file(GLOB sources CONFIGURE_DEPENDS ${ARG_FOLDERS})
  add_executable(${name} ${sources})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_include_directories(${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE ${ARG_LINKS} GTest::gmock GTest::gtest_main rapidcheck)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT RC_PARAMS=seed=1 TIMEOUT 600)
endfunction()

caravan_tests(planner-tests FOLDERS base model cluster layout schedule alltoall placement data estimate search diagnose accept
              LINKS caravan_cli caravan_discovery)
if(CARAVAN_RUNTIME)
  caravan_tests(runtime-tests FOLDERS comm train probe LINKS caravan_runtime_probe)
endif()
