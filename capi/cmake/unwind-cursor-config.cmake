# For find_package(unwind-cursor). It defines these targets:
#
#   unwind-cursor::unwind-cursor   libunwind.so.8, with unwind-cursor.h and libunwind.h
#   unwind-cursor::threads         the same, and a stack overflow is reported on every thread
#   unwind-cursor::static          libunwind.a
#   unwind-cursor::static-threads  the same, and a stack overflow is reported on every thread

if(TARGET unwind-cursor::unwind-cursor)
  return()
endif()
get_filename_component(_unwind_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

add_library(unwind-cursor::unwind-cursor SHARED IMPORTED)
set_target_properties(unwind-cursor::unwind-cursor PROPERTIES
  IMPORTED_LOCATION "${_unwind_prefix}/lib/libunwind.so.8"
  IMPORTED_SONAME libunwind.so.8
  INTERFACE_INCLUDE_DIRECTORIES "${_unwind_prefix}/include")

add_library(unwind-cursor::static STATIC IMPORTED)
set_target_properties(unwind-cursor::static PROPERTIES
  IMPORTED_LOCATION "${_unwind_prefix}/lib/libunwind.a"
  INTERFACE_INCLUDE_DIRECTORIES "${_unwind_prefix}/include"
  INTERFACE_LINK_LIBRARIES "pthread;dl;m")

# As a library, and not as an object, it reaches the program through other libraries too.
add_library(unwind-cursor::threads UNKNOWN IMPORTED)
set_target_properties(unwind-cursor::threads PROPERTIES
  IMPORTED_LOCATION "${_unwind_prefix}/lib/libunwind-threads.o"
  INTERFACE_LINK_LIBRARIES "unwind-cursor::unwind-cursor;dl;pthread")

add_library(unwind-cursor::static-threads UNKNOWN IMPORTED)
set_target_properties(unwind-cursor::static-threads PROPERTIES
  IMPORTED_LOCATION "${_unwind_prefix}/lib/libunwind-threads.o"
  INTERFACE_LINK_LIBRARIES unwind-cursor::static)

unset(_unwind_prefix)
