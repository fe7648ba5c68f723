# SPDX-License-Identifier: (GPL-2.0 OR Linux-OpenIB)

rdma_man_pages(
  roxdv.7.md
  roxdv_get_clock_info.3.md
  roxdv_is_supported.3.md
  roxdv_query_counter_item.3.md
  roxdv_query_device.3.md
  roxdv_query_port.3.md
  roxdv_query_qp.3.md
)
rdma_alias_man_pages(
  roxdv_get_clock_info.3 roxdv_ticks_to_ns.3
  roxdv_query_counter_item.3 roxdv_find_counter_item.3
  roxdv_query_counter_item.3 roxdv_gsi_item.3
  roxdv_query_counter_item.3 roxdv_kept_qp_item.3
  roxdv_query_counter_item.3 roxdv_latency_limit_ns.3
  roxdv_query_counter_item.3 roxdv_port_item.3
  roxdv_query_counter_item.3 roxdv_qp_item.3
  roxdv_query_qp.3 roxdv_query_cq.3
)
