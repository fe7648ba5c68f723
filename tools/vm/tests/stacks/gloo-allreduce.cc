// SPDX-License-Identifier: GPL-2.0
// Usage: gloo-allreduce DIRECTORY RANK
//
// One of two ranks that meet through files, add up their arrays, and check the sums.
#include <cstdlib>
#include <string>
#include <vector>

#include <gloo/allreduce_ring.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/ibverbs/device.h>

int main(int, char **argv)
{
	const int rank = std::atoi(argv[2]), words = 1 << 18;
	auto device = gloo::transport::ibverbs::CreateDevice({ "rox0", 1, 1 });
	auto context = std::make_shared<gloo::rendezvous::Context>(rank, 2);
	gloo::rendezvous::FileStore store(argv[1]);
	std::vector<int> array(words);

	context->connectFullMesh(store, device);
	gloo::AllreduceRing<int> allreduce(context, { array.data() }, words);
	for (int round = 0; round < 3; round++) {
		for (int i = 0; i < words; i++)
			array[i] = i * (rank + 1) + round;
		allreduce.run();
		for (int i = 0; i < words; i++) {
			if (array[i] != 3 * i + 2 * round)
				return 1;
		}
	}

	// Gloo does not wait for its last sends, and its destructors abort if one is not yet
	// acknowledged. So wait for the other rank, and skip them.
	store.set(std::to_string(rank) + "-done", { 1 });
	store.wait({ std::to_string(!rank) + "-done" });
	std::_Exit(0);
}
