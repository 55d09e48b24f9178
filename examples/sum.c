/* Each rank adds up its share of 1 to 1,000,000, and rank 0 prints the total: 500000500000. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
    int rank, ranks, length;
    char node[MPI_MAX_PROCESSOR_NAME];
    long share = 0, total = 0;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Get_processor_name(node, &length);
    for (long n = rank + 1; n <= 1000000; n += ranks) share += n;
    printf("rank %d of %d on %s\n", rank, ranks, node);
    MPI_Reduce(&share, &total, 1, MPI_LONG, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) printf("sum %ld\n", total);
    MPI_Finalize();
    return 0;
}
