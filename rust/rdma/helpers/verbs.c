// SPDX-License-Identifier: GPL-2.0

#include <linux/inet.h>
#include <linux/user_namespace.h>
#include <net/netlink.h>
#include <rdma/ib_umem.h>
#include <rdma/ib_verbs.h>
#include <rdma/rdma_netlink.h>
#include <rdma/uverbs_ioctl.h>

bool rdma_helper_ib_device_try_get(struct ib_device *device)
{
	return ib_device_try_get(device);
}

void rdma_helper_ib_mark_name_assigned_by_user(struct ib_device *device)
{
	ib_mark_name_assigned_by_user(device);
}

u16 rdma_helper_rdma_get_udp_sport(u32 flow_label, u32 lqpn, u32 rqpn)
{
	return rdma_get_udp_sport(flow_label & IB_GRH_FLOWLABEL_MASK, lqpn,
				  rqpn);
}

int rdma_helper_ib_is_udata_in_empty(struct ib_udata *udata)
{
	return ib_is_udata_in_empty(udata);
}

int rdma_helper_ib_respond_empty_udata(struct ib_udata *udata)
{
	return ib_respond_empty_udata(udata);
}

int rdma_helper_ib_no_udata_io(struct ib_udata *udata)
{
	return ib_no_udata_io(udata);
}

struct ib_udata *rdma_helper_bundle_udata(struct uverbs_attr_bundle *attrs)
{
	return attrs ? &attrs->driver_udata : NULL;
}

struct ib_ucontext *rdma_helper_udata_to_ucontext(struct ib_udata *udata)
{
	return rdma_udata_to_uverbs_attr_bundle(udata)->context;
}

struct ib_umem *rdma_helper_ib_umem_get_va(struct ib_device *device,
					   unsigned long addr, size_t size,
					   int access)
{
	return ib_umem_get_va(device, addr, size, access);
}

bool rdma_helper_umem_writable(const struct ib_umem *umem)
{
	return umem->writable;
}

bool rdma_helper_qp_claim_counter(struct ib_qp *qp, struct rdma_counter *counter)
{
	return !cmpxchg(&qp->counter, NULL, counter);
}

int rdma_helper_qp_release_counter(struct ib_qp *qp)
{
	return xchg(&qp->counter, NULL) ? 0 : -EINVAL;
}

struct pid *rdma_helper_current_process_get(void)
{
	return get_task_pid(current, PIDTYPE_TGID);
}

/* What root has made is not held against root. */
uid_t rdma_helper_current_responsible_uid(void)
{
	const struct user_namespace *ns;
	kuid_t uid = current_euid();

	for (ns = current_user_ns(); ns->parent; ns = ns->parent)
		if (!uid_eq(ns->owner, GLOBAL_ROOT_UID))
			uid = ns->owner;
	return __kuid_val(uid);
}

bool rdma_helper_current_administers(struct ib_device *device)
{
	/* The device can move meanwhile, and its old namespace can go. */
	guard(rcu)();
	return ns_capable_noaudit(rdma_dev_net(device)->user_ns, CAP_NET_ADMIN);
}

/* Removal waits for the reference, and then for the core's queued event. */
void rdma_helper_dispatch_device_event(struct ib_device *device,
				       enum ib_event_type type, u32 port)
{
	struct ib_event event = {
		.device = device,
		.event = type,
		.element.port_num = port,
	};

	if (!ib_device_try_get(device))
		return;
	if (type == IB_EVENT_DEVICE_FATAL || rdma_is_port_valid(device, port))
		ib_dispatch_event(&event);
	ib_device_put(device);
}

static int put_address(struct sk_buff *msg, const char *name,
		       const struct in6_addr *address)
{
	char text[INET6_ADDRSTRLEN];

	if (ipv6_addr_v4mapped(address))
		snprintf(text, sizeof(text), "%pI4", &address->s6_addr32[3]);
	else
		snprintf(text, sizeof(text), "%pI6c", address);
	return rdma_nl_put_driver_string(msg, name, text);
}

int rdma_helper_put_qp_addresses(struct sk_buff *msg, struct in6_addr local,
				 struct in6_addr peer)
{
	struct nlattr *table = nla_nest_start_noflag(msg, RDMA_NLDEV_ATTR_DRIVER);

	if (!table || put_address(msg, "local", &local) ||
	    put_address(msg, "peer", &peer)) {
		nla_nest_cancel(msg, table);
		return -EMSGSIZE;
	}
	nla_nest_end(msg, table);
	return 0;
}
