//! Accepts precompiled code objects.

use std::ffi::CString;

use super::Code;
use crate::runner::gpu::{GpuError, GpuResult};
use crate::{FailureKind, Kernel};

/// Wraps an image as compiled code. A driver takes no length, so a truncated image is refused here.
pub(super) fn adopt(kernel: &Kernel, image: &[u8], key: u128) -> GpuResult<Code> {
    let refusal =
        |cause| GpuError::failed(FailureKind::Compile, format!("{}: {cause}", kernel.name));
    let symbol = CString::new(&*kernel.name).map_err(|_| refusal("the name holds a zero byte"))?;
    if stated_length(image).is_none_or(|length| length > image.len() as u64) {
        return Err(refusal("its code object is cut short"));
    }
    // PTX is text, which ends at a zero.
    Ok(Code { key, name: kernel.name.clone(), symbol, image: [image, &[0]].concat() })
}

/// The length that the image's header states, or `None` if the header itself is truncated.
fn stated_length(image: &[u8]) -> Option<u64> {
    let number = |at: u64, bytes: usize| {
        let field = image.get(usize::try_from(at).ok()?..)?.get(..bytes)?;
        Some(field.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte)))
    };
    match image {
        [0x7f, b'E', b'L', b'F', ..] => {
            let table = |start, entries| {
                number(start, 8)?.checked_add(number(entries, 2)? * number(entries + 2, 2)?)
            };
            Some(table(32, 54)?.max(table(40, 58)?))
        }
        // A CUDA fat binary.
        [0x50, 0xed, 0x55, 0xba, ..] => number(6, 2)?.checked_add(number(8, 8)?),
        _ if image.starts_with(b"__CLANG_OFFLOAD_BUNDLE__") => {
            let (mut entry, mut end) = (32, 32);
            for _ in 0..number(24, 8)? {
                end = end.max(number(entry, 8)?.checked_add(number(entry + 8, 8)?)?);
                entry = (entry + 24).checked_add(number(entry + 16, 8)?)?;
            }
            Some(end.max(entry))
        }
        // No valid code is shorter than this, and every magic number above is.
        _ => Some(32),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_that_is_cut_short_is_refused() {
        let words =
            |words: &[u64]| words.iter().flat_map(|it| it.to_le_bytes()).collect::<Vec<_>>();
        let elf = std::fs::read("/bin/sh").unwrap();
        let bundle = [b"__CLANG_OFFLOAD_BUNDLE__".to_vec(), words(&[1, 64, 8, 8, 0, 0])].concat();
        let fat = words(&[0x0010_0001_ba55_ed50, 8, 0]);
        let kernel = Kernel::new("", "f");
        for image in [elf, bundle, fat] {
            assert!(adopt(&kernel, &image, 0).is_ok());
            for length in [0, 3, 20, image.len() / 2, image.len() - 1] {
                assert!(adopt(&kernel, &image[..length], 0).is_err(), "{length}");
            }
        }
    }
}
