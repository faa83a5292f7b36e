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
    /// Returns `self + a * b`.
    unsafe fn add_product(self, a: Self, b: Self) -> Self;
}

/// Adds `scale` times the values at `from` to a few registers of sums.
///
/// # Safety
///
/// The requirements of [`Vector`] apply, and `from` must point to values for all of `sums`.
#[inline(always)]
pub(super) unsafe fn add_scaled<V: Vector, const N: usize>(
    sums: &mut [V; N],
    from: *const f32,
    scale: f32,
) {
    for (at, sum) in sums.iter_mut().enumerate() {
        // SAFETY: the caller guarantees the instruction set and the values at `from`.
        *sum = unsafe { sum.add_product(V::load(from.add(at * V::LANES)), V::splat(scale)) };
    }
}

/// The most lanes in any [`Vector`].
pub(super) const MAX_LANES: usize = 16;

/// A kernel that is compiled for each instruction set. `run` must be `#[inline(always)]`, so that
/// it is compiled with its caller's target features.
pub(super) trait SimdKernel {
    /// # Safety
    ///
    /// The processor must have `V`'s instructions.
    unsafe fn run<V: Vector>(self);
}

/// An instruction set that this processor has.
#[derive(Debug, Clone, Copy)]
pub(super) struct Isa(IsaKind);

#[derive(Debug, Clone, Copy)]
enum IsaKind {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    Portable,
    /// Portable code with AVX-512's width, to test those shapes on any machine.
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

    /// Returns the lanes of one of [`Self::names`], which this processor need not support.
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
            "avx512" if is_x86_feature_detected!("avx512f") => IsaKind::Avx512,
            #[cfg(target_arch = "x86_64")]
            "avx2" if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") => {
                IsaKind::Avx2
            }
            "portable" => IsaKind::Portable,
            #[cfg(test)]
            "portable16" => IsaKind::Portable16,
            name => {
                return Err(Error::Invalid(format!("this processor has no `{name}` instructions")));
            }
        }))
    }

    pub fn lanes(self) -> usize {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            IsaKind::Avx512 => 16,
            #[cfg(target_arch = "x86_64")]
            IsaKind::Avx2 => 8,
            IsaKind::Portable => 4,
            #[cfg(test)]
            IsaKind::Portable16 => 16,
        }
    }

    pub fn run(self, kernel: impl SimdKernel) {
        // SAFETY: `of` checked that the processor has these instructions, and the portable arrays
        // need none.
        unsafe {
            match self.0 {
                #[cfg(target_arch = "x86_64")]
                IsaKind::Avx512 => x86::avx512(kernel),
                #[cfg(target_arch = "x86_64")]
                IsaKind::Avx2 => x86::avx2(kernel),
                IsaKind::Portable => kernel.run::<[f32; 4]>(),
                #[cfg(test)]
                IsaKind::Portable16 => kernel.run::<[f32; 16]>(),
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
        // SAFETY: the caller guarantees that `from` points to `N` values.
        unsafe { from.cast::<Self>().read() }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the caller guarantees that `to` has room for `N` values.
        unsafe { to.cast::<Self>().write(self) }
    }

    #[inline(always)]
    unsafe fn add_product(mut self, a: Self, b: Self) -> Self {
        for lane in 0..N {
            // Without an FMA instruction, `mul_add` is a slow library call.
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

/// Prefetches the cache line at this address, which need not be valid.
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

/// Transposes a 4 by 4 matrix.
#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
pub(super) fn transpose(rows: [[f32; 4]; 4]) -> [[f32; 4]; 4] {
    std::array::from_fn(|column| rows.map(|row| row[column]))
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{SimdKernel, Vector};

    macro_rules! vector {
        ($entry:ident, $features:literal, $register:ty, $splat:ident, $load:ident, $store:ident, $fma:ident) => {
            #[target_feature(enable = $features)]
            pub fn $entry(kernel: impl SimdKernel) {
                // SAFETY: this function is only called if the processor has its target features.
                unsafe { kernel.run::<$register>() }
            }

            impl Vector for $register {
                const LANES: usize = size_of::<Self>() / size_of::<f32>();

                #[inline(always)]
                unsafe fn splat(value: f32) -> Self {
                    // SAFETY: the caller guarantees the instruction set.
                    unsafe { $splat(value) }
                }

                #[inline(always)]
                unsafe fn load(from: *const f32) -> Self {
                    // SAFETY: the caller guarantees the instruction set and a readable vector.
                    unsafe { $load(from) }
                }

                #[inline(always)]
                unsafe fn store(self, to: *mut f32) {
                    // SAFETY: the caller guarantees the instruction set and a writable vector.
                    unsafe { $store(to, self) }
                }

                #[inline(always)]
                unsafe fn add_product(self, a: Self, b: Self) -> Self {
                    // SAFETY: the caller guarantees the instruction set.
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

    /// Transposes a 4 by 4 matrix.
    #[inline(always)]
    pub fn transpose(rows: [[f32; 4]; 4]) -> [[f32; 4]; 4] {
        let [mut a, mut b, mut c, mut d]: [__m128; 4] = bytemuck::cast(rows);
        // SAFETY: every x86-64 processor has SSE.
        unsafe { _MM_TRANSPOSE4_PS(&mut a, &mut b, &mut c, &mut d) };
        bytemuck::cast([a, b, c, d])
    }
}
