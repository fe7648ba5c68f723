// SPDX-License-Identifier: GPL-2.0

#include <net/sock.h>
#include <net/udp.h>
#include <net/udp_tunnel.h>

struct sock *supp_helper_socket_sk(const struct socket *sock)
{
	return sock->sk;
}

struct net *supp_helper_sock_net(const struct sock *sk)
{
	return sock_net(sk);
}

kuid_t supp_helper_sock_net_uid(const struct net *net, const struct sock *sk)
{
	return sock_net_uid(net, sk);
}

void supp_helper_lock_sock(struct sock *sk)
{
	lock_sock(sk);
}

bool supp_helper_sk_fullsock(const struct sock *sk)
{
	return sk_fullsock(sk);
}

int supp_helper_sk_wmem_alloc_get(const struct sock *sk)
{
	return sk_wmem_alloc_get(sk);
}

void supp_helper_sk_dst_set(struct sock *sk, struct dst_entry *dst)
{
	sk_dst_set(sk, dst);
}

void *supp_helper_sk_user_data(const struct sock *sk)
{
	return sk->sk_user_data;
}

void *supp_helper_rcu_dereference_sk_user_data(struct sock *sk)
{
	return rcu_dereference_sk_user_data(sk);
}

void supp_helper_sk_set_user_data(struct sock *sk, void *data)
{
	sk->sk_user_data = data;
}

void supp_helper_sk_disown(struct sock *sk)
{
	WRITE_ONCE(sk->sk_uid, INVALID_UID);
}

void supp_helper_sk_set_reuseport(struct sock *sk, bool on)
{
	sk->sk_reuseport = on;
}

void supp_helper_sk_set_ipv6only(struct sock *sk, bool on)
{
	sk->sk_ipv6only = on;
}

void supp_helper_sk_set_bound_dev_if(struct sock *sk, int ifindex)
{
	sk->sk_bound_dev_if = ifindex;
}

void supp_helper_udp_set_no_check6_rx(struct sock *sk, bool on)
{
	udp_set_no_check6_rx(sk, on);
}

void supp_helper_inet_dec_convert_csum(struct sock *sk)
{
	inet_dec_convert_csum(sk);
}

int supp_helper_udp_sock_create(struct net *net, struct udp_port_cfg *cfg,
				struct socket **sock)
{
	return udp_sock_create(net, cfg, sock);
}

#ifndef NO_UDP_ENCAP_ALLOW_GSO
void supp_helper_udp_encap_allow_gso(struct sock *sk)
{
	udp_encap_allow_gso(sk);
}
#endif

#ifndef NO_UDP_ENCAP_ENABLE_GRO
void supp_helper_udp_encap_enable_gro(struct sock *sk)
{
	udp_encap_enable_gro(sk);
}
#endif
