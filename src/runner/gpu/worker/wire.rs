//! Messages between a parent and its worker: bincode, in parts that each follow their length.

use std::io::{self, ErrorKind, Read};
use std::os::unix::net::UnixStream;

use bincode::config::standard;
use bincode::{Decode, Encode};
use rustix::net::SendFlags;

/// The first message each way. It is a string in every version, and the two must be equal.
/// Raise the protocol's number with any change to what is sent.
pub(super) const GREETING: &str = concat!("finddb ", env!("CARGO_PKG_VERSION"), ", protocol 5");
/// A worker that a kernel has corrupted must not make its parent allocate without bound.
pub(super) const MAX_REPLY: usize = 1 << 30;
/// A request holds the caller's arrays, which may be as large as the device's memory.
pub(super) const MAX_REQUEST: usize = isize::MAX as usize;
/// A longer message goes in parts of this size, and then a shorter one.
const PART_BYTES: usize = 1 << 20;

/// A callback that runs whenever the socket's timeout passes. An error from it ends the transfer.
pub(super) type KeepWaiting<'a> = &'a dyn Fn() -> io::Result<()>;

pub(super) fn send(
    socket: &UnixStream,
    message: &impl Encode,
    keep_waiting: KeepWaiting<'_>,
) -> io::Result<()> {
    let mut bytes = Vec::new();
    bincode::encode_into_std_write(message, &mut bytes, standard()).map_err(io::Error::other)?;
    (0..=bytes.len()).step_by(PART_BYTES).try_for_each(|start| {
        let part = &bytes[start..bytes.len().min(start + PART_BYTES)];
        let frame = [&(part.len() as u32).to_le_bytes(), part].concat();
        transfer(frame.len(), keep_waiting, |sent| {
            // A plain write to a dead worker would raise SIGPIPE, which a host may not be ignoring.
            Ok(rustix::net::send(socket, &frame[sent..], SendFlags::NOSIGNAL)?)
        })
    })
}

pub(super) fn receive<T: Decode<()>, const MAX_BYTES: usize>(
    mut socket: &UnixStream,
    keep_waiting: KeepWaiting<'_>,
) -> io::Result<T> {
    let mut fill = |bytes: &mut [u8]| {
        transfer(bytes.len(), keep_waiting, |filled| socket.read(&mut bytes[filled..]))
    };
    let (mut bytes, mut length) = (Vec::new(), PART_BYTES);
    while length == PART_BYTES {
        let (mut header, start) = ([0; 4], bytes.len());
        fill(&mut header)?;
        length = u32::from_le_bytes(header) as usize;
        if length > PART_BYTES || start + length > MAX_BYTES {
            return Err(io::Error::new(ErrorKind::InvalidData, "a message is too long"));
        }
        bytes.resize(start + length, 0);
        fill(&mut bytes[start..])?;
    }
    let decoded = bincode::decode_from_slice(&bytes, standard().with_limit::<MAX_BYTES>());
    Ok(decoded.map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?.0)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_receiver_limits_a_message() {
        // Five bytes give the vector's length, so the second message ends with an empty part.
        for length in [0, PART_BYTES - 5, 2 * PART_BYTES + 1] {
            let (ours, theirs) = UnixStream::pair().unwrap();
            let message: Vec<_> = (0..length).map(|at| (at % 251) as u8).collect();
            std::thread::scope(|scope| {
                scope.spawn(|| (0..2).try_for_each(|_| send(&ours, &message, &|| Ok(()))));
                assert!(receive::<Vec<u8>, MAX_REQUEST>(&theirs, &|| Ok(())).unwrap() == message);
                assert_eq!(receive::<Vec<u8>, 99>(&theirs, &|| Ok(())).is_ok(), length == 0);
                drop(theirs);
            });
        }
    }
}
