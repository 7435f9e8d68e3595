caravan_module(. USES recommend tune cost/rent cost/own calibrate accept monitor probe bench run ways
               EXCLUDE main.cpp worker_main.cpp)
target_link_libraries(caravan_cli PRIVATE CLI11::CLI11)

add_executable(caravan main.cpp)
target_link_libraries(caravan PRIVATE caravan_cli)

if(NOT CARAVAN_RUNTIME)
  return()
endif()
add_executable(caravan-worker worker_main.cpp)
target_link_libraries(caravan-worker PRIVATE caravan_cli caravan_runtime_accept caravan_runtime_bench)
if(TARGET caravan_gpu)
  add_dependencies(caravan-worker caravan_gpu)
endif()

# What the worker was linked against, for hand_over.cpp to check before the dynamic loader can fail.
file(CONFIGURE OUTPUT trainer.txt CONTENT [[
caravan @PROJECT_VERSION@
torch @torch_version@
torch-package @torch_root@
torch-library @torch_cpu@
no-gpu-because @no_gpu_because@
]] @ONLY)
set_target_properties(caravan-worker PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/trainer.txt)
add_custom_command(TARGET caravan-worker POST_BUILD VERBATIM
                   COMMAND ${CMAKE_COMMAND} -E copy trainer.txt ${PROJECT_BINARY_DIR}/lib/caravan/trainer.txt)
