// SPDX-License-Identifier: GPL-2.0

//! The socket through which the provider tells of a program's QPs. roxdv(7) has the messages.

use super::{secret, Event};
use crate::kernel::netlink::Qp;
use std::{
    ffi::OsString,
    fs::{self, Permissions},
    io::{self, BufRead, BufReader, Read, Write},
    net::{IpAddr, Ipv6Addr},
    os::unix::{
        fs::PermissionsExt,
        net::{UnixListener, UnixStream},
    },
    path::PathBuf,
    sync::mpsc::Sender,
    thread,
    time::Duration,
};

const LONGEST_LINE: u64 = 1024;

/// How long a process may take to send its line, once it has connected.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq)]
pub enum Message {
    Create { kind: &'static str },
    Port(u32),
    Peer { address: IpAddr, qp: u32 },
    Destroy,
    Broken(BrokenRule),
}

#[derive(Clone, Debug, PartialEq)]
pub struct BrokenRule {
    /// A correct program may do this too, so it matters only if the program fails.
    pub is_hint: bool,
    pub rule: String,
    pub wr_id: u64,
    pub detail: String,
}

/// Returns a line's device, its QP and its message, if it is whole and has the `token`.
fn parse(line: &str, token: u64) -> Option<(u32, u32, Message)> {
    let mut words = line.strip_suffix('\n')?.splitn(7, ' ');
    let mut next = || words.next();
    (next()?.parse() == Ok(token)).then_some(())?;
    let (device, qp) = (next()?.parse().ok()?, next()?.parse().ok()?);
    let message = match next()? {
        "create" => Message::Create {
            kind: Qp::type_name(next()?.parse().ok()?),
        },
        "port" => Message::Port(next()?.parse().ok()?),
        "peer" => Message::Peer {
            address: next()?.parse::<Ipv6Addr>().ok()?.to_canonical(),
            qp: next()?.parse().ok()?,
        },
        "destroy" => Message::Destroy,
        kind @ ("finding" | "hint") => Message::Broken(BrokenRule {
            is_hint: kind == "hint",
            rule: next()?.to_owned(),
            wr_id: next()?.parse().ok()?,
            detail: next()?.to_owned(),
        }),
        _ => return None,
    };
    Some((device, qp, message))
}

/// A message, whose sender waits until it has been answered.
pub struct Letter {
    pub pid: Option<u32>,
    pub device: u32,
    pub qp: u32,
    pub message: Message,
    sender: UnixStream,
}

impl Letter {
    fn receive(sender: UnixStream, token: u64) -> Option<Self> {
        sender.set_read_timeout(Some(PATIENCE)).ok()?;
        let mut line = String::new();
        BufReader::new((&sender).take(LONGEST_LINE))
            .read_line(&mut line)
            .ok()?;
        let (device, qp, message) = parse(&line, token)?;
        let peer = rustix::net::sockopt::socket_peercred(&sender).ok();
        Some(Self {
            pid: peer.map(|it| it.pid.as_raw_nonzero().get() as u32),
            device,
            qp,
            message,
            sender,
        })
    }

    pub fn is_creation(&self) -> bool {
        matches!(self.message, Message::Create { .. })
    }

    pub fn answer(mut self) {
        // The sender may have been killed.
        let _ = self.sender.write_all(b"\n");
    }
}

pub struct Monitor {
    path: PathBuf,
    /// Any user can connect, since the program may become another. Only its processes know this.
    token: u64,
}

impl Monitor {
    pub fn start(events: Sender<Event>) -> io::Result<Self> {
        // An abstract socket would not reach into other network namespaces.
        let path = std::env::temp_dir().join(format!("rox-run-{:x}", secret()?));
        let (path, token) = (std::path::absolute(path)?, secret()?);
        let listener = UnixListener::bind(&path)?;
        let monitor = Self { path, token };
        fs::set_permissions(&monitor.path, Permissions::from_mode(0o666))?;

        thread::spawn(move || {
            for sender in listener.incoming().flatten() {
                // A process that is stopped halfway must not hold up the others.
                let events = events.clone();
                let _ = thread::Builder::new().spawn(move || {
                    events
                        .send(Event::Letter(Letter::receive(sender, token)?))
                        .ok()
                });
            }
        });
        Ok(monitor)
    }

    pub fn environment(&self) -> [(&'static str, OsString); 2] {
        [
            ("ROX_MONITOR", self.path.clone().into()),
            ("ROX_MONITOR_TOKEN", self.token.to_string().into()),
        ]
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        // The program may have emptied the directory.
        let _ = fs::remove_file(&self.path);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_has_its_own_kind_of_address() {
        let address = "192.0.2.1".parse().unwrap();
        assert_eq!(
            parse("9 3 17 peer ::ffff:192.0.2.1 18\n", 9),
            Some((3, 17, Message::Peer { address, qp: 18 }))
        );
    }

    #[test]
    fn a_findings_detail_is_the_rest_of_the_line() {
        let rule = BrokenRule {
            is_hint: false,
            rule: "sge-count".to_owned(),
            wr_id: u64::MAX,
            detail: "a b c".to_owned(),
        };
        let line = format!("9 3 17 finding sge-count {} a b c\n", u64::MAX);
        assert_eq!(parse(&line, 9), Some((3, 17, Message::Broken(rule))));
    }

    #[test]
    fn other_lines_are_ignored() {
        for line in [
            "8 3 17 destroy\n",
            "9 3 17 destroy",
            "9 3 17 port\n",
            "9 3 17 new\n",
            "\n",
        ] {
            assert_eq!(parse(line, 9), None, "{line}");
        }
    }
}
