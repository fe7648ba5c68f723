# SPDX-License-Identifier: (GPL-2.0 OR Linux-OpenIB)

rdma_shared_provider(rox librox.map
  1 1.1.${PACKAGE_VERSION}
  ah.c
  clock.c
  comp_cntr.c
  counters.c
  cq.c
  cq_qps.c
  credits.c
  domain.c
  dv.c
  ece.c
  memory.c
  monitor.c
  poll.c
  post_recv.c
  post_send.c
  post_wr.c
  qp.c
  rox.c
  srq.c
  strict.c
  strict_hold.c
  strict_memory.c
  strict_poll.c
  strict_post.c
)

publish_headers(infiniband
  roxdv.h
)

rdma_pkg_config("rox" "libibverbs" "${CMAKE_THREAD_LIBS_INIT}")
