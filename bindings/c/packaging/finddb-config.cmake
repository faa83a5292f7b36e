# Defines finddb::finddb, the shared library, finddb::static, and finddb::worker, the executable.
if(TARGET finddb::finddb)
  return()
endif()
get_filename_component(_finddb_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

add_library(finddb::finddb SHARED IMPORTED)
set_target_properties(finddb::finddb PROPERTIES
  IMPORTED_LOCATION "${_finddb_prefix}/lib/libfinddb.so.0"
  IMPORTED_SONAME libfinddb.so.0
  INTERFACE_INCLUDE_DIRECTORIES "${_finddb_prefix}/include")

# A plug-in that links this copy must not export finddb's or SQLite's symbols to the process.
add_library(finddb::static STATIC IMPORTED)
set_target_properties(finddb::static PROPERTIES
  IMPORTED_LOCATION "${_finddb_prefix}/lib/libfinddb.a"
  INTERFACE_INCLUDE_DIRECTORIES "${_finddb_prefix}/include"
  INTERFACE_LINK_LIBRARIES "pthread;dl;m;rt;util"
  INTERFACE_LINK_OPTIONS "LINKER:--exclude-libs,libfinddb.a;LINKER:-z,nodelete")

add_executable(finddb::worker IMPORTED)
set_target_properties(finddb::worker PROPERTIES IMPORTED_LOCATION "${_finddb_prefix}/bin/finddb")
unset(_finddb_prefix)
