// SPDX-License-Identifier: GPL-2.0

//! A UDP port that is open in each namespace where somebody needs it.

use super::{
    Datagrams,
    InterfaceIndex,
    NamespaceId,
    NetDevice,
    Notifier,
    Watcher, //
};
use crate::{
    bh::BhDisabled,
    bindings, //
};
use core::ptr::NonNull;
use kernel::{
    error::from_err_ptr,
    new_mutex,
    prelude::*,
    sync::{
        Arc,
        Mutex, //
    },
};

/// What takes the datagrams that arrive at a port.
pub trait Receiver: Send + Sync + 'static {
    /// The port's number.
    const PORT: u16;

    /// Takes datagrams, in softirq context. It is called on many CPUs at once.
    fn receive(&self, bh: &BhDisabled, datagrams: &Datagrams);
}

/// # Invariants
///
/// The pointer owns a tunnel socket.
struct Socket(NonNull<bindings::sock>);

// SAFETY: Any thread may release a socket.
unsafe impl Send for Socket {}

impl Drop for Socket {
    fn drop(&mut self) {
        // SAFETY: This owns the socket, and `Sockets` drops it before its namespace is gone.
        unsafe { bindings::udp_tunnel_sock_release(self.0.as_ptr()) };
    }
}

/// The port in one namespace.
struct OpenPort {
    /// One for each version of IP that the kernel has.
    _sockets: [Option<Socket>; 2],
    namespace: NamespaceId,
    listeners: usize,
}

/// The sockets hold no reference to their namespaces, which could otherwise never be deleted.
#[pin_data]
struct Sockets {
    #[pin]
    open: Mutex<KVec<OpenPort>>,
}

impl Watcher for Sockets {
    fn unregistering(&self, netdev: &NetDevice) {
        // A loopback interface goes only with its namespace, while that is still whole.
        // SAFETY: The netdev is valid.
        if unsafe { bindings::netdev_is_loopback(netdev.as_raw()) } {
            let dying = netdev.namespace_id();
            self.open.lock().retain(|port| port.namespace != dying);
        }
    }
}

/// Opens the port of `R` on request. Dropping it may sleep, and takes the RTNL.
#[pin_data(PinnedDrop)]
pub struct Service<R: Receiver> {
    #[pin]
    sockets: Notifier<Sockets>,
    receiver: R,
}

impl<R: Receiver> Service<R> {
    /// Makes one that has no port open yet. May sleep.
    pub fn new(receiver: R) -> Result<Arc<Self>> {
        let service = try_pin_init!(Self {
            sockets <- Notifier::register(pin_init!(Sockets {
                open <- new_mutex!(KVec::new()),
            })),
            receiver,
        });
        Arc::try_pin_init(service, GFP_KERNEL)
    }

    /// Keeps the port open on all addresses in the namespace of `netdev`. May sleep.
    ///
    /// Fails with `EADDRINUSE` if something else has it.
    pub fn listen(self: &Arc<Self>, netdev: &NetDevice) -> Result<Listener<R>> {
        let net = netdev.namespace()?;
        let namespace = net.id();
        let mut open = self.sockets.watcher.open.lock();

        if let Some(port) = open.iter_mut().find(|it| it.namespace == namespace) {
            port.listeners += 1;
        } else {
            let receiver = core::ptr::from_ref(self.as_ref()).cast_mut().cast();
            let socket = |ipv6| -> Result<_> {
                // SAFETY: We hold the namespace. The service outlives the socket by a grace period.
                let sock = from_err_ptr(unsafe {
                    bindings::udp_listen(net.as_raw(), ipv6, R::PORT, Some(Self::receive), receiver)
                })?;
                // INVARIANT: It was just created.
                Ok(NonNull::new(sock).map(Socket))
            };
            let port = OpenPort {
                _sockets: [socket(false)?, socket(true)?],
                namespace,
                listeners: 1,
            };
            open.push(port, GFP_KERNEL)?;
        }
        Ok(Listener {
            service: self.clone(),
            namespace,
        })
    }

    /// # Safety
    ///
    /// Must be called as the `encap_rcv` of a socket from [`Self::listen`].
    unsafe extern "C" fn receive(sock: *mut bindings::sock, skb: *mut bindings::sk_buff) -> c_int {
        // SAFETY: The socket is valid during the call.
        let namespace = NamespaceId(unsafe { bindings::sock_net_cookie(sock) });
        // SAFETY: The stack hands us the skb, with its data at the UDP header of an IP packet.
        let datagrams = unsafe {
            let interface = InterfaceIndex(bindings::skb_ingress_index(skb));
            Datagrams::from_received(skb, namespace, interface)
        };
        // SAFETY: The stack calls this under RCU, in softirq context. The socket's data is null
        // or the service, which waits for a grace period before it goes.
        unsafe {
            if let Some(this) = bindings::sock_user_data(sock).cast::<Self>().as_ref() {
                this.receiver.receive(&BhDisabled::assume(), &datagrams);
            }
        }
        0
    }
}

#[pinned_drop]
impl<R: Receiver> PinnedDrop for Service<R> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: Has no preconditions. The last listener has released the last socket.
        unsafe { bindings::synchronize_net() };
    }
}

/// Keeps a port open in one namespace, for as long as that exists. Dropping it may sleep.
pub struct Listener<R: Receiver> {
    service: Arc<Service<R>>,
    namespace: NamespaceId,
}

impl<R: Receiver> Drop for Listener<R> {
    fn drop(&mut self) {
        self.service.sockets.watcher.open.lock().retain(|port| {
            port.listeners -= usize::from(port.namespace == self.namespace);
            port.listeners != 0
        });
    }
}
