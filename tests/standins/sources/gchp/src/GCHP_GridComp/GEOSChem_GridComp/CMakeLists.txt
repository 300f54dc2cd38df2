# Stand-in. The chemistry drops the flags of the rest, and its own name no CPU.
set(CMAKE_Fortran_FLAGS_RELEASE "")
add_library(chemistry STATIC chemistry.F90)
target_compile_options(chemistry PRIVATE -O3 -funroll-loops)
