caravan_module(. USES cluster EXCLUDE discovery.cpp)

# A library of its own, so that the planner never links hwloc.
add_library(caravan_discovery STATIC discovery.cpp)
target_link_libraries(caravan_discovery PUBLIC caravan_alltoall)

# Without hwloc, NICs come from the cluster file or from CARAVAN_NIC. A wheel goes to machines that may lack it.
find_package(PkgConfig QUIET)
if(PkgConfig_FOUND AND NOT SKBUILD)
  pkg_check_modules(hwloc QUIET IMPORTED_TARGET hwloc>=2.1)
endif()
if(hwloc_FOUND)
  target_link_libraries(caravan_discovery PRIVATE PkgConfig::hwloc)
  target_compile_definitions(caravan_discovery PRIVATE CARAVAN_WITH_HWLOC)
endif()
