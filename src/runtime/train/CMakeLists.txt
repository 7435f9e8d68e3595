caravan_module(. USES runtime/nn runtime/comm schedule data LINKS ${CMAKE_DL_LIBS} EXCLUDE gpu/module.cpp)
set_source_files_properties(gpu/driver.cpp PROPERTIES COMPILE_DEFINITIONS "CARAVAN_NO_GPU_BECAUSE=\"${no_gpu_because}\"")

if(TARGET Torch::gpu)
  add_library(caravan_gpu MODULE gpu/module.cpp)
  target_link_libraries(caravan_gpu PRIVATE caravan_kernel_compiler Torch::gpu)
  target_link_options(caravan_gpu PRIVATE LINKER:--no-undefined)
endif()
