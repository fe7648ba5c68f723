// SPDX-License-Identifier: GPL-2.0
/* Two ranks exchange messages that are sent eagerly and by rendezvous, and compare them. */
#include <err.h>

#include <mpi.h>

#define WORDS (256 * 1024)

int main(int argc, char **argv)
{
	static int sent[WORDS], received[WORDS];
	int rank;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	for (int count = 1; count <= WORDS; count *= 4) {
		for (int i = 0; i < count; i++)
			sent[i] = 2 * (count + i) + rank;
		MPI_Sendrecv(sent, count, MPI_INT, !rank, 0, received, count, MPI_INT, !rank, 0,
			     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		for (int i = 0; i < count; i++) {
			if (received[i] != 2 * (count + i) + !rank)
				errx(1, "word %d of %d is wrong", i, count);
		}
	}
	return MPI_Finalize();
}
