file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(caravan_mpi SHARED ${sources})
target_link_libraries(caravan_mpi PRIVATE caravan_runtime_comm ${CMAKE_DL_LIBS})
# It is loaded into other people's programs, so it shows them two functions and nothing else.
target_link_options(caravan_mpi PRIVATE -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
