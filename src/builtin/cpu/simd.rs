//! Vector instructions, chosen at run time. Each kernel is written once, over [`Vector`].

use crate::{Config, Device, Error, Result};

/// A register of fp32 lanes.
///
/// # Safety
///
/// Every method needs the type's instructions, and pointers to `LANES` values.
pub(super) trait Vector: Copy {
    const LANES: usize;
    unsafe fn splat(value: f32) -> Self;
    unsafe fn load(from: *const f32) -> Self;
    unsafe fn store(self, to: *mut f32);
    /// `self + a * b`
    unsafe fn add_product(self, a: Self, b: Self) -> Self;
}

/// Adds `scale` times the values at `from` to a few registers of sums.
///
/// # Safety
///
/// As for [`Vector`], with values for all of `sums`.
#[inline(always)]
pub(super) unsafe fn add_scaled<V: Vector, const N: usize>(
    sums: &mut [V; N],
    from: *const f32,
    scale: f32,
) {
    for (at, sum) in sums.iter_mut().enumerate() {
        // SAFETY: the caller vouches for the instructions and the values.
        *sum = unsafe { sum.add_product(V::load(from.add(at * V::LANES)), V::splat(scale)) };
    }
}

/// The most lanes in any [`Vector`].
pub(super) const MAX_LANES: usize = 16;

/// Work to be compiled for each instruction set. `run` must be `#[inline(always)]`.
pub(super) trait Kernel {
    /// # Safety
    ///
    /// The processor must have `V`'s instructions.
    unsafe fn run<V: Vector>(self);
}

/// An instruction set that this processor has.
#[derive(Debug, Clone, Copy)]
pub(super) struct Isa(Kind);

#[derive(Debug, Clone, Copy)]
enum Kind {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    Portable,
    /// AVX-512's shapes, for testing them on any machine.
    #[cfg(test)]
    Portable16,
}

impl Isa {
    /// The values of the `ISA` parameter that are worth trying, best first.
    pub fn names(device: &Device) -> &'static [&'static str] {
        match device.target.arch.rsplit('-').next() {
            Some("avx512") => &["avx512", "avx2"],
            Some("avx2") => &["avx2"],
            _ => &["portable"],
        }
    }

    /// For one of [`Self::names`], which this processor need not have.
    pub fn lanes_of(name: &str) -> usize {
        match name {
            "avx512" => 16,
            "avx2" => 8,
            _ => 4,
        }
    }

    pub fn of(config: &Config) -> Result<Self> {
        Ok(Self(match super::text(config, "ISA")? {
            #[cfg(target_arch = "x86_64")]
            "avx512" if is_x86_feature_detected!("avx512f") => Kind::Avx512,
            #[cfg(target_arch = "x86_64")]
            "avx2" if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") => {
                Kind::Avx2
            }
            "portable" => Kind::Portable,
            #[cfg(test)]
            "portable16" => Kind::Portable16,
            name => {
                return Err(Error::Invalid(format!("this processor has no `{name}` instructions")));
            }
        }))
    }

    pub fn lanes(self) -> usize {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 => 16,
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2 => 8,
            Kind::Portable => 4,
            #[cfg(test)]
            Kind::Portable16 => 16,
        }
    }

    pub fn run(self, kernel: impl Kernel) {
        // SAFETY: `of` saw that the processor has these instructions, and arrays need none.
        unsafe {
            match self.0 {
                #[cfg(target_arch = "x86_64")]
                Kind::Avx512 => x86::avx512(kernel),
                #[cfg(target_arch = "x86_64")]
                Kind::Avx2 => x86::avx2(kernel),
                Kind::Portable => kernel.run::<[f32; 4]>(),
                #[cfg(test)]
                Kind::Portable16 => kernel.run::<[f32; 16]>(),
            }
        }
    }
}

impl<const N: usize> Vector for [f32; N] {
    const LANES: usize = N;

    #[inline(always)]
    unsafe fn splat(value: f32) -> Self {
        [value; N]
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: the caller vouches for `N` values.
        unsafe { from.cast::<Self>().read() }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the caller vouches for room for `N` values.
        unsafe { to.cast::<Self>().write(self) }
    }

    #[inline(always)]
    unsafe fn add_product(mut self, a: Self, b: Self) -> Self {
        for lane in 0..N {
            // Where there is no such instruction, `mul_add` is a slow library call.
            let is_fused = cfg!(any(target_arch = "aarch64", target_feature = "fma"));
            self[lane] = if is_fused {
                a[lane].mul_add(b[lane], self[lane])
            } else {
                self[lane] + a[lane] * b[lane]
            };
        }
        self
    }
}

#[cfg(target_arch = "x86_64")]
pub(super) use x86::transpose;

/// A hint that the line at this address will be read. The address may be anything.
#[inline(always)]
pub(super) fn prefetch(address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Rows as columns.
#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
pub(super) fn transpose(rows: [[f32; 4]; 4]) -> [[f32; 4]; 4] {
    std::array::from_fn(|column| rows.map(|row| row[column]))
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{Kernel, Vector};

    macro_rules! vector {
        ($entry:ident, $features:literal, $register:ty, $splat:ident, $load:ident, $store:ident, $fma:ident) => {
            #[target_feature(enable = $features)]
            pub fn $entry(kernel: impl Kernel) {
                // SAFETY: this function runs only where the features are there.
                unsafe { kernel.run::<$register>() }
            }

            impl Vector for $register {
                const LANES: usize = size_of::<Self>() / size_of::<f32>();

                #[inline(always)]
                unsafe fn splat(value: f32) -> Self {
                    // SAFETY: the caller vouches for the instructions.
                    unsafe { $splat(value) }
                }

                #[inline(always)]
                unsafe fn load(from: *const f32) -> Self {
                    // SAFETY: the caller vouches for the instructions and the values.
                    unsafe { $load(from) }
                }

                #[inline(always)]
                unsafe fn store(self, to: *mut f32) {
                    // SAFETY: the caller vouches for the instructions and the room.
                    unsafe { $store(to, self) }
                }

                #[inline(always)]
                unsafe fn add_product(self, a: Self, b: Self) -> Self {
                    // SAFETY: the caller vouches for the instructions.
                    unsafe { $fma(a, b, self) }
                }
            }
        };
    }
    vector!(
        avx2,
        "avx2,fma",
        __m256,
        _mm256_set1_ps,
        _mm256_loadu_ps,
        _mm256_storeu_ps,
        _mm256_fmadd_ps
    );
    vector!(
        avx512,
        "avx512f",
        __m512,
        _mm512_set1_ps,
        _mm512_loadu_ps,
        _mm512_storeu_ps,
        _mm512_fmadd_ps
    );

    /// Rows as columns.
    #[inline(always)]
    pub fn transpose(rows: [[f32; 4]; 4]) -> [[f32; 4]; 4] {
        let [mut a, mut b, mut c, mut d]: [__m128; 4] = bytemuck::cast(rows);
        // SAFETY: every x86-64 processor has SSE.
        unsafe { _MM_TRANSPOSE4_PS(&mut a, &mut b, &mut c, &mut d) };
        bytemuck::cast([a, b, c, d])
    }
}
