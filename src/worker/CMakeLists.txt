file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(caravan-worker ${sources})
target_link_libraries(caravan-worker PRIVATE caravan_cli caravan_train caravan_probe)
