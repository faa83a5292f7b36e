//! Messages between a parent and its worker: bincode, in parts that each follow their length.

use std::io::{self, Cursor, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;

use bincode::config::standard;
use bincode::error::{DecodeError, EncodeError};
use bincode::{Decode, Encode};
use rustix::net::SendFlags;

/// The first message each way. It is a string in every version, and the two must be equal.
/// Raise the protocol's number with any change to what is sent.
pub(super) const GREETING: &str = concat!("finddb ", env!("CARGO_PKG_VERSION"), ", protocol 6");
/// A worker that a kernel has corrupted must not make its parent allocate without bound.
pub(super) const MAX_REPLY: usize = 1 << 30;
/// A request holds the caller's arrays, which may be as large as the device's memory.
pub(super) const MAX_REQUEST: usize = isize::MAX as usize;
/// A longer message goes in parts of this size, and then a shorter one.
const PART_BYTES: usize = 1 << 20;
const HEADER_BYTES: usize = 4;

/// A callback that runs whenever the socket's timeout passes. An error from it ends the transfer.
pub(super) type KeepWaiting<'a> = &'a dyn Fn() -> io::Result<()>;

pub(super) fn send(
    socket: &UnixStream,
    message: &impl Encode,
    keep_waiting: KeepWaiting<'_>,
) -> io::Result<()> {
    let mut parts = Sending { socket, keep_waiting, frame: vec![0; HEADER_BYTES] };
    bincode::encode_into_std_write(message, &mut parts, standard()).map_err(
        |error| match error {
            EncodeError::Io { inner, .. } => inner,
            other => io::Error::other(other),
        },
    )?;
    parts.flush()
}

pub(super) fn receive<T: Decode<()>, const MAX_BYTES: usize>(
    socket: &UnixStream,
    keep_waiting: KeepWaiting<'_>,
) -> io::Result<T> {
    let mut parts = Receiving { socket, keep_waiting, allowed: MAX_BYTES, part: Cursor::default() };
    parts.next_part()?;
    let decoded = bincode::decode_from_std_read(&mut parts, standard().with_limit::<MAX_BYTES>());
    let message = decoded.map_err(|error| match error {
        DecodeError::Io { inner, .. } if parts.has_more() => inner,
        other => io::Error::new(ErrorKind::InvalidData, other),
    })?;
    while parts.has_more() {
        parts.next_part()?;
    }
    Ok(message)
}

/// Sends each part as it fills, so that the caller's arrays are never copied whole.
struct Sending<'a> {
    socket: &'a UnixStream,
    keep_waiting: KeepWaiting<'a>,
    frame: Vec<u8>,
}

impl Write for Sending<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let room = HEADER_BYTES + PART_BYTES - self.frame.len();
        self.frame.extend_from_slice(&bytes[..room.min(bytes.len())]);
        if bytes.len() >= room {
            self.flush()?;
        }
        Ok(room.min(bytes.len()))
    }

    fn flush(&mut self) -> io::Result<()> {
        let length = (self.frame.len() - HEADER_BYTES) as u32;
        self.frame[..HEADER_BYTES].copy_from_slice(&length.to_le_bytes());
        transfer(self.frame.len(), self.keep_waiting, |sent| {
            // A plain write to a dead worker would raise SIGPIPE, which a host may not be ignoring.
            Ok(rustix::net::send(self.socket, &self.frame[sent..], SendFlags::NOSIGNAL)?)
        })?;
        self.frame.truncate(HEADER_BYTES);
        Ok(())
    }
}

struct Receiving<'a> {
    socket: &'a UnixStream,
    keep_waiting: KeepWaiting<'a>,
    /// How many more bytes the message may have.
    allowed: usize,
    part: Cursor<Vec<u8>>,
}

impl Receiving<'_> {
    fn has_more(&self) -> bool {
        self.part.get_ref().len() == PART_BYTES
    }

    fn next_part(&mut self) -> io::Result<()> {
        let (mut socket, keep_waiting) = (self.socket, self.keep_waiting);
        let mut fill = |bytes: &mut [u8]| {
            transfer(bytes.len(), keep_waiting, |filled| socket.read(&mut bytes[filled..]))
        };
        let mut header = [0; HEADER_BYTES];
        fill(&mut header)?;
        let length = u32::from_le_bytes(header) as usize;
        if length > PART_BYTES.min(self.allowed) {
            return Err(io::Error::new(ErrorKind::InvalidData, "a message is too long"));
        }
        self.allowed -= length;
        // The part shrinks only once it has arrived, so that a failure leaves `has_more` true.
        let part = self.part.get_mut();
        part.resize(length.max(part.len()), 0);
        fill(&mut part[..length])?;
        part.truncate(length);
        self.part.set_position(0);
        Ok(())
    }
}

impl Read for Receiving<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        if self.part.position() == PART_BYTES as u64 {
            self.next_part()?;
        }
        self.part.read(bytes)
    }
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
