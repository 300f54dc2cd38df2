#include <mpi.h>

void mpi_init_(int *status) { *status = MPI_Init(0, 0); }
