//! Messages between a parent and its worker: a length, then bincode.

use std::io::{self, ErrorKind, Read};
use std::os::unix::net::UnixStream;

use bincode::config::standard;
use bincode::{Decode, Encode};
use rustix::net::SendFlags;

/// The first message each way. It is a string in every version, and the two must be equal.
/// Raise the protocol's number with any change to what is sent.
pub(super) const GREETING: &str = concat!("finddb ", env!("CARGO_PKG_VERSION"), ", protocol 4");
const MAX_BYTES: usize = 1 << 30;

/// A callback that runs whenever the socket's timeout passes. An error from it ends the transfer.
pub(super) type KeepWaiting<'a> = &'a dyn Fn() -> io::Result<()>;

pub(super) fn send(
    socket: &UnixStream,
    message: &impl Encode,
    keep_waiting: KeepWaiting<'_>,
) -> io::Result<()> {
    let mut frame = vec![0; 4];
    let length = bincode::encode_into_std_write(message, &mut frame, standard());
    frame[..4].copy_from_slice(&checked_length(length.map_err(io::Error::other)?)?.to_le_bytes());
    transfer(frame.len(), keep_waiting, |sent| {
        // A plain write to a dead worker would raise SIGPIPE, which a host may not be ignoring.
        Ok(rustix::net::send(socket, &frame[sent..], SendFlags::NOSIGNAL)?)
    })
}

pub(super) fn receive<T: Decode<()>>(
    mut socket: &UnixStream,
    keep_waiting: KeepWaiting<'_>,
) -> io::Result<T> {
    let mut fill = |bytes: &mut [u8]| {
        transfer(bytes.len(), keep_waiting, |filled| socket.read(&mut bytes[filled..]))
    };
    let mut length = [0; 4];
    fill(&mut length)?;
    let mut bytes = vec![0; checked_length(u32::from_le_bytes(length) as usize)? as usize];
    fill(&mut bytes)?;
    let decoded = bincode::decode_from_slice(&bytes, standard().with_limit::<MAX_BYTES>());
    Ok(decoded.map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?.0)
}

fn checked_length(length: usize) -> io::Result<u32> {
    let too_long = || io::Error::new(ErrorKind::InvalidData, "a message is too long");
    (length <= MAX_BYTES).then_some(length as u32).ok_or_else(too_long)
}

/// Calls `step` with the number of bytes moved so far, until all `length` have moved.
fn transfer(
    length: usize,
    keep_waiting: KeepWaiting<'_>,
    mut step: impl FnMut(usize) -> io::Result<usize>,
) -> io::Result<()> {
    let mut moved = 0;
    while moved < length {
        match step(moved) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(bytes) => moved += bytes,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => keep_waiting()?,
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
