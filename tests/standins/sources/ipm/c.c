#include <mpi.h>
#include <stdio.h>

int MPI_Init(int *argc, char ***argv) {
    puts("stand-in for IPM");
    return PMPI_Init(argc, argv);
}
