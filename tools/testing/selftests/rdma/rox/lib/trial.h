/* SPDX-License-Identifier: GPL-2.0 */
/* One request that is made to go wrong, and the ways to do that. */
#ifndef ROX_TEST_TRIAL_H
#define ROX_TEST_TRIAL_H

#include "operations.h"

/* The wr_id of the request, and of the receive that is meant for it. */
#define TRIAL_ID 2

struct trial {
	struct end *sender, *receiver;
	/* Both are at the start of the buffers, and neither has been posted. */
	struct request req;
	struct ibv_sge receive;
	bool has_receive;
	/* Other requests would meet the same trouble. */
	bool alone;
	/* How many bytes of the receiver's buffer may change before the error. */
	size_t may_place;
	/* Likewise of the sender's. */
	size_t may_fetch;
	struct ibv_sge pieces[3];
	/* What trial_end() frees. */
	struct ibv_mw *mw;
	struct ibv_mr *mr;
	struct ibv_pd *pd;
};

/* Connects the pair anew, and prepares a request that would succeed. */
void trial_begin(struct trial *trial, struct pair *pair, enum ibv_wr_opcode opcode);
void trial_end(struct trial *trial);

/* Each spoils a trial in the way that has that number, or returns false if there is none. */
bool spoil_nothing(struct trial *trial, int way);
bool spoil_max_rd_atomic(struct trial *trial, int way);
bool spoil_message_length(struct trial *trial, int way);
bool spoil_datagram_length(struct trial *trial, int way);
bool spoil_atomic_length(struct trial *trial, int way);
bool spoil_lkey(struct trial *trial, int way);
bool spoil_bind(struct trial *trial, int way);
bool spoil_invalidation(struct trial *trial, int way);
bool spoil_rkey(struct trial *trial, int way);
bool spoil_both_keys(struct trial *trial, int way);
bool spoil_rkey_of_one_packet(struct trial *trial, int way);
bool spoil_qp_access(struct trial *trial, int way);
bool spoil_alignment(struct trial *trial, int way);
bool spoil_max_dest_rd_atomic(struct trial *trial, int way);
bool spoil_path_mtu(struct trial *trial, int way);
bool spoil_qkey(struct trial *trial, int way);
bool spoil_receive_length(struct trial *trial, int way);
bool spoil_receive_key(struct trial *trial, int way);
bool spoil_receive_queue(struct trial *trial, int way);
bool spoil_peer_state(struct trial *trial, int way);
bool spoil_peer_number(struct trial *trial, int way);

#endif
