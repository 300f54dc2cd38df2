/* Stands in for a model's global sums: prints a digest of the bits of several allreduces. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { MOST = 1 << 16 };
static double mine[MOST], sums[MOST];

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);

    /* Of mixed signs and sizes, so that the order of adding shows. */
    uint64_t state = 88172645463325252u + 7919u * (uint64_t)rank, digest = 0;
    for (int i = 0; i < MOST; i++) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        mine[i] = (double)(int64_t)state / (double)(1 + (state >> 20) % 99991);
    }
    /* Open MPI chooses its algorithm by the size. */
    for (int count = 1; count <= MOST; count *= 16) {
        MPI_Allreduce(mine, sums, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        for (int i = 0; i < count; i++) {
            uint64_t bits;
            memcpy(&bits, &sums[i], sizeof bits);
            digest = (digest ^ bits) * 1099511628211u;
        }
    }
    if (rank == 0) printf("sums %016llx\n", (unsigned long long)digest);
    MPI_Finalize();
    return 0;
}
