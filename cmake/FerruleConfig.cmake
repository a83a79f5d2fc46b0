# find_package(Ferrule) gives Ferrule::runtime, which loads and runs compiled models.

if(NOT TARGET Ferrule::runtime)
  get_filename_component(ferrule_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(Ferrule::runtime SHARED IMPORTED)
  set_target_properties(Ferrule::runtime PROPERTIES
                        IMPORTED_LOCATION "${ferrule_prefix}/lib/libferrule_runtime.so"
                        IMPORTED_SONAME libferrule_runtime.so
                        INTERFACE_INCLUDE_DIRECTORIES "${ferrule_prefix}/include")
  unset(ferrule_prefix)
endif()
