# find_package(Caravan [COMPONENTS trainer mpi]) gives the program Caravan::caravan, and the library Caravan::mpi if it
# is installed. It looks at the files, since `caravan install-trainer` may add them later.
get_filename_component(_caravan_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

if(NOT TARGET Caravan::caravan)
  add_executable(Caravan::caravan IMPORTED)
  set_target_properties(Caravan::caravan PROPERTIES IMPORTED_LOCATION "${_caravan_prefix}/bin/caravan")
endif()

set(Caravan_trainer_FOUND FALSE)
if(EXISTS "${_caravan_prefix}/bin/caravan-worker")
  set(Caravan_trainer_FOUND TRUE)
endif()

set(Caravan_mpi_FOUND FALSE)
if(EXISTS "${_caravan_prefix}/lib/libcaravan_mpi.so")
  set(Caravan_mpi_FOUND TRUE)
  if(NOT TARGET Caravan::mpi)
    add_library(Caravan::mpi SHARED IMPORTED)
    set_target_properties(Caravan::mpi PROPERTIES IMPORTED_LOCATION "${_caravan_prefix}/lib/libcaravan_mpi.so"
                                                  IMPORTED_SONAME libcaravan_mpi.so)
  endif()
endif()

foreach(_caravan_part IN LISTS Caravan_FIND_COMPONENTS)
  if(Caravan_FIND_REQUIRED_${_caravan_part} AND NOT Caravan_${_caravan_part}_FOUND)
    set(Caravan_FOUND FALSE)
    string(CONCAT Caravan_NOT_FOUND_MESSAGE "The Caravan in ${_caravan_prefix} has no component '${_caravan_part}'. "
                  "`caravan install-trainer --mpi` adds both that there are: trainer and mpi.")
  endif()
endforeach()
unset(_caravan_prefix)
