//! Compresses an export whose name asks for it.

use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Compression {
    Bz2,
    Gz,
    Xz,
}

impl Compression {
    pub fn of_name(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()? {
            "bz2" => Some(Self::Bz2),
            "gz" => Some(Self::Gz),
            "xz" => Some(Self::Xz),
            _ => None,
        }
    }

    pub fn pack(self, from: &mut impl Read, to: impl Write) -> io::Result<()> {
        let to = BufWriter::new(to);
        let mut to = match self {
            Self::Bz2 => fed(from, bzip2::write::BzEncoder::new(to, Default::default()))?.finish(),
            Self::Gz => fed(from, flate2::write::GzEncoder::new(to, Default::default()))?.finish(),
            Self::Xz => fed(from, lzma_rust2::XzWriter::new(to, Default::default())?)?.finish(),
        }?;
        to.flush()
    }
}

fn fed<W: Write>(from: &mut impl Read, mut encoder: W) -> io::Result<W> {
    io::copy(from, &mut encoder).map(|_| encoder)
}
