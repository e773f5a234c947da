// Each MPI rank passes messages of 8 bytes to 2 MiB to the next, and checks every byte that it gets.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
	int rank, ranks, length, received = 0, wrong = 0, allWrong;
	char host[MPI_MAX_PROCESSOR_NAME];
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	MPI_Get_processor_name(host, &length);
	int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
	for (int size = 8; size <= 2 << 20; size *= 8) {
		unsigned char *out = malloc(size), *in = calloc(size, 1);
		for (int i = 0; i < size; i++) out[i] = i % 251 + rank;
		MPI_Sendrecv(out, size, MPI_BYTE, next, 0, in, size, MPI_BYTE, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		for (int i = 0; i < size; i++) wrong += in[i] != (unsigned char)(i % 251 + previous);
		received += size;
		free(out);
		free(in);
	}
	MPI_Allreduce(&wrong, &allWrong, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	printf("rank %d on %s received %d bytes, %d of them wrong\n", rank, host, received, wrong);
	MPI_Finalize();
	return allWrong != 0;
}
