// SPDX-License-Identifier: GPL-2.0

//! Whole datagrams, built and checked the way a driver does it.

use roce::wire::{
    self,
    icrc,
    Crc32,
    Grh,
    Headers,
    Ipv4Udp,
    Packet,
    ParseError,
    ICRC_LEN,
    IPV6_LEN,
    MAX_HEADER,
    UDP_LEN,
    UDP_PORT, //
};

/// The CRC-32, a byte at a time.
pub struct TableCrc;

impl Crc32 for TableCrc {
    fn update(crc: u32, bytes: &[u8]) -> u32 {
        static TABLE: [u32; 256] = {
            let mut table = [0; 256];
            let mut i = 0;
            while i < 256 {
                let mut entry = i as u32;
                let mut bit = 0;
                while bit < 8 {
                    entry = (entry >> 1) ^ ((entry & 1) * 0xedb8_8320);
                    bit += 1;
                }
                table[i] = entry;
                i += 1;
            }
            table
        };
        bytes.iter().fold(crc, |crc, byte| {
            (crc >> 8) ^ TABLE[usize::from(crc as u8 ^ byte)]
        })
    }
}

/// Builds an IPv4 datagram.
pub fn encode(flow: &Ipv4Udp, id: u16, headers: &Headers, payload: &[u8]) -> Vec<u8> {
    let (ip, udp) = flow.emit(id, headers.packet_len());
    seal(&ip, &udp, id, headers, payload)
}

/// Builds an IPv6 datagram.
pub fn encode_ipv6(flow: &Grh, source_port: u16, headers: &Headers, payload: &[u8]) -> Vec<u8> {
    let len = headers.packet_len();
    let udp = [source_port, UDP_PORT, (UDP_LEN + len) as u16, 0].map(u16::to_be_bytes);
    let udp = udp.as_flattened().try_into().unwrap();
    seal(&flow.emit(len), udp, 0, headers, payload)
}

/// Joins the parts of a datagram, and adds its pad and ICRC.
fn seal(ip: &[u8], udp: &[u8; UDP_LEN], id: u16, headers: &Headers, payload: &[u8]) -> Vec<u8> {
    let pad = &[0; 3][..headers.pad()];
    let mut prefix = icrc::Prefix::new(ip, udp).expect("our own IP header");
    let (head, rest) = headers.as_bytes().split_first_chunk().unwrap();
    let crc = prefix.begin::<TableCrc>(id, headers.packet_len(), *head);
    let icrc = icrc::finish([rest, payload, pad].into_iter().fold(crc, TableCrc::update));
    [ip, udp, headers.as_bytes(), payload, pad, &icrc].concat()
}

/// Why a datagram was dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dropped {
    /// It has no whole IP and UDP header.
    Network,
    /// Its transport headers were refused.
    Parse(ParseError),
    /// Its ICRC is wrong.
    Icrc,
}

/// Checks a datagram, and returns its headers and payload.
pub fn decode(datagram: &[u8]) -> Result<(Packet, &[u8]), Dropped> {
    let split = || {
        let ip_len = match datagram.first()? {
            0x60..=0x6f => IPV6_LEN,
            first => usize::from(first & 0xf) * 4,
        };
        let (ip, rest) = datagram.split_at_checked(ip_len)?;
        let (udp, bytes) = rest.split_first_chunk::<UDP_LEN>()?;
        let prefix = icrc::Prefix::new(ip, udp)?;
        Some((prefix, u16::from_be_bytes([ip[4], ip[5]]), bytes))
    };
    let (mut prefix, id, bytes) = split().ok_or(Dropped::Network)?;

    let head = &bytes[..bytes.len().min(MAX_HEADER)];
    let packet = wire::parse(head, bytes.len()).map_err(Dropped::Parse)?;
    let (padded, found) = bytes[packet.header_len..].split_at(packet.payload_len + packet.pad);
    assert_eq!(found.len(), ICRC_LEN);

    let (head, rest) = bytes.split_first_chunk().unwrap();
    let crc = prefix.begin::<TableCrc>(id, bytes.len(), *head);
    if !icrc::is_valid(TableCrc::update(crc, rest)) {
        return Err(Dropped::Icrc);
    }
    Ok((packet, &padded[..packet.payload_len]))
}
