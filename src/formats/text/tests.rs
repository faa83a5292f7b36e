use super::*;

/// Gives one byte a call, as a slow pipe may.
struct Trickle<'a>(&'a [u8]);

impl Read for Trickle<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.read(&mut into[..1])
    }
}

fn lines(source: impl Read) -> Result<Vec<String>> {
    let (mut lines, mut all) = (Lines::open("f", source)?, Vec::new());
    while let Some(line) = lines.next_line()? {
        all.push(line.text.to_owned());
        assert_eq!(line.number, all.len() as u64);
    }
    Ok(all)
}

fn utf16(text: &str, encode: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(encode).collect()
}

#[test]
fn every_encoding_and_line_end_reads_the_same() {
    let expected = ["one", "", "größe 🙂", "last"];
    for end in ["\n", "\r\n", "\r"] {
        for last_end in ["", end] {
            let plain = expected.join(end) + last_end;
            let text = format!("\u{feff}{plain}");
            for bytes in [
                utf16(&text, u16::to_le_bytes),
                utf16(&text, u16::to_be_bytes),
                text.into(),
                plain.into(),
            ] {
                assert_eq!(lines(&bytes[..]).unwrap(), expected);
                assert_eq!(lines(Trickle(&bytes)).unwrap(), expected);
            }
        }
    }
}

#[test]
fn a_surrogate_pair_may_straddle_two_buffers() {
    let text = format!("\u{feff}abc{}", "🙂".repeat(BUFFER));
    assert_eq!(lines(&utf16(&text, u16::to_le_bytes)[..]).unwrap(), [&text[3..]]);
}

#[test]
fn utf16_without_a_byte_order_mark_is_refused() {
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let message = lines(&utf16("a\nb", order)[..]).unwrap_err().to_string();
        assert_eq!(message, "f: it is not text in UTF-8, or in UTF-16 with a byte order mark");
    }
}

#[test]
fn stray_bytes_spoil_only_themselves() {
    assert_eq!(lines(&b"a\xffb\n\xef\xbb\xbfc"[..]).unwrap(), ["a\u{fffd}b", "c"]);
}

#[test]
fn the_line_limit_is_exact_and_needs_no_end() {
    let line = |length| b"a\n".chain(io::repeat(b'x').take(length));
    assert_eq!(lines(line(MAX_LINE as u64)).unwrap()[1].len(), MAX_LINE);
    for length in [MAX_LINE as u64 + 1, u64::MAX] {
        let message = lines(line(length)).unwrap_err().to_string();
        assert_eq!(message, "f:2: the line is longer than the limit of 1 MiB");
    }
}

mod compressed {
    use super::*;

    /// `printf 'a\r\nb\n' | xz`
    const XZ: &[u8] = b"\
        \xfd\x37\x7a\x58\x5a\x00\x00\x04\xe6\xd6\xb4\x46\x02\x00\x21\x01\x16\x00\x00\x00\x74\x2f\
        \xe5\xa3\x01\x00\x04\x61\x0d\x0a\x62\x0a\x00\x00\x00\x00\xe1\xfe\xb8\xf7\x79\x4d\xbd\xa0\
        \x00\x01\x1d\x05\xb8\x2d\x80\xaf\x1f\xb6\xf3\x7d\x01\x00\x00\x00\x00\x04\x59\x5a";

    fn drain(mut reader: impl Read) -> Vec<u8> {
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).unwrap();
        bytes
    }

    fn gz(bytes: &[u8]) -> Vec<u8> {
        drain(flate2::read::GzEncoder::new(bytes, Default::default()))
    }

    fn files() -> [Vec<u8>; 3] {
        let text = &b"a\r\nb\n"[..];
        [gz(text), drain(bzip2::read::BzEncoder::new(text, Default::default())), XZ.into()]
    }

    #[test]
    fn each_format_reads_whole_and_joined() {
        for file in files() {
            assert_eq!(lines(Trickle(&file)).unwrap(), ["a", "b"]);
            assert_eq!(lines(&file.repeat(2)[..]).unwrap(), ["a", "b", "a", "b"]);
        }
    }

    #[test]
    fn binary_content_is_left_as_it_is() {
        let bytes = b"\xff\xfe\0\r\n";
        assert_eq!(drain(open(&gz(bytes)[..]).unwrap()), bytes);
    }

    #[test]
    fn a_file_cut_short_is_an_error() {
        for file in files() {
            for length in 6..file.len() {
                let message = lines(&file[..length]).unwrap_err().to_string();
                assert!(message.contains("damaged or cut short"), "{message}");
            }
        }
    }

    #[test]
    fn damage_never_panics_or_changes_the_text() {
        let mut random = fastrand::Rng::with_seed(1);
        for file in files() {
            for _ in 0..300 {
                let mut damaged = file.clone();
                damaged[random.usize(6..file.len())] = random.u8(..);
                assert!(lines(&damaged[..]).ok().is_none_or(|lines| lines == ["a", "b"]));
            }
        }
    }

    #[test]
    fn a_bomb_is_refused_at_the_allowance() {
        let bomb = gz(&vec![b'x'; 1 << 20]).repeat(200);
        let mut input = open(&bomb[..]).unwrap();
        assert_eq!(
            io::copy(&mut input.by_ref().take(128 << 20), &mut io::sink()).unwrap(),
            128 << 20
        );
        assert!(peek(&mut input, 1).unwrap_err().to_string().contains("passes the limit (128 MiB"));
    }
}
