// SPDX-License-Identifier: GPL-2.0

#include <linux/etherdevice.h>
#include <linux/ethtool.h>
#include <linux/if_arp.h>
#include <linux/if_vlan.h>
#include <linux/inetdevice.h>
#include <linux/netdevice.h>
#include <net/addrconf.h>
#include <net/l3mdev.h>
#include <net/sch_generic.h>

void supp_helper_dev_hold(struct net_device *dev)
{
	dev_hold(dev);
}

void supp_helper_dev_put(struct net_device *dev)
{
	dev_put(dev);
}

struct net *supp_helper_dev_net_rcu(const struct net_device *dev)
{
	return dev_net_rcu(dev);
}

struct net *supp_helper_dev_net(const struct net_device *dev)
{
	return dev_net(dev);
}

int supp_helper_netdev_index(const struct net_device *dev)
{
	return READ_ONCE(dev->ifindex);
}

bool supp_helper_netdev_is_ethernet(const struct net_device *dev)
{
	return dev->type == ARPHRD_ETHER && dev->addr_len == ETH_ALEN;
}

bool supp_helper_netdev_is_registered(const struct net_device *dev)
{
	return READ_ONCE(dev->reg_state) == NETREG_REGISTERED;
}

bool supp_helper_netdev_is_moving(const struct net_device *dev)
{
	return dev->moving_ns;
}

bool supp_helper_netdev_has_lower(const struct net_device *dev)
{
	return !list_empty(&dev->adj_list.lower);
}

struct list_head *supp_helper_netdev_lower_iter(struct net_device *dev)
{
	return dev->adj_list.lower.next;
}

struct list_head *supp_helper_netdev_upper_iter(struct net_device *dev)
{
	return &dev->adj_list.upper;
}

unsigned int supp_helper_netdev_reserved_space(const struct net_device *dev)
{
	return LL_RESERVED_SPACE(dev);
}

bool supp_helper_is_vlan_dev(const struct net_device *dev)
{
	return is_vlan_dev(dev);
}

u16 supp_helper_vlan_dev_get_egress_qos_mask(struct net_device *dev,
					     u32 priority)
{
	return vlan_dev_get_egress_qos_mask(dev, priority);
}

bool supp_helper_netif_is_bond_master(const struct net_device *dev)
{
	return netif_is_bond_master(dev);
}

int supp_helper_l3mdev_master_ifindex(struct net_device *dev)
{
	return l3mdev_master_ifindex(dev);
}

bool supp_helper_qdisc_all_tx_empty(const struct net_device *dev)
{
	return qdisc_all_tx_empty(dev);
}

struct net_device *supp_helper_netdev_notifier_info_to_dev(const void *info)
{
	return netdev_notifier_info_to_dev(info);
}

unsigned int supp_helper_netdev_mtu(const struct net_device *dev)
{
	return READ_ONCE(dev->mtu);
}

unsigned char supp_helper_netdev_addr_len(const struct net_device *dev)
{
	return dev->addr_len;
}

const u8 *supp_helper_netdev_dev_addr(const struct net_device *dev)
{
	return dev->dev_addr;
}

struct list_head *supp_helper_netdev_lower_list(struct net_device *dev)
{
	return &dev->adj_list.lower;
}

bool supp_helper_netif_running(const struct net_device *dev)
{
	return netif_running(dev);
}

bool supp_helper_netif_is_lag_master(const struct net_device *dev)
{
	return netif_is_lag_master(dev);
}

bool supp_helper_netif_is_bridge_master(const struct net_device *dev)
{
	return netif_is_bridge_master(dev);
}

bool supp_helper_netif_is_ovs_master(const struct net_device *dev)
{
	return netif_is_ovs_master(dev);
}

void supp_helper_eth_random_addr(u8 *addr)
{
	eth_random_addr(addr);
}

void supp_helper_addrconf_addr_eui48(u8 *eui, const u8 *addr)
{
	addrconf_addr_eui48(eui, addr);
}

struct in_device *supp_helper_in_dev_get_rcu(const struct net_device *dev)
{
	return __in_dev_get_rcu(dev);
}

struct in_ifaddr *supp_helper_in_dev_first_ifa_rcu(const struct in_device *in_dev)
{
	return rcu_dereference(in_dev->ifa_list);
}

struct in_ifaddr *supp_helper_ifa_next_rcu(const struct in_ifaddr *ifa)
{
	return rcu_dereference(ifa->ifa_next);
}

__be32 supp_helper_ifa_local(const struct in_ifaddr *ifa)
{
	return ifa->ifa_local;
}

__be32 supp_helper_ifa_address(const struct in_ifaddr *ifa)
{
	return ifa->ifa_address;
}

struct net_device *supp_helper_in_ifaddr_dev(const struct in_ifaddr *address)
{
	return address->ifa_dev->dev;
}

struct net_device *supp_helper_inet6_ifaddr_dev(const struct inet6_ifaddr *address)
{
	return address->idev->dev;
}

u32 supp_helper_link_ksettings_speed(const struct ethtool_link_ksettings *settings)
{
	return settings->base.speed;
}
