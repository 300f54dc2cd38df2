# Stand-in. Asked for ESMF by its bare name, CMake prefers the shared library.
find_library(ESMF_LIBRARY_LOCATION esmf REQUIRED)
add_library(mapl STATIC dynamics.F90)
target_link_libraries(mapl ${ESMF_LIBRARY_LOCATION})
