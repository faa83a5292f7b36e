//! The list that cuBLASLt's `ALGORITHM` indexes: the heuristic's proposals, then the same kernels with other
//! tiles. Stored configs hold indices into it, so a new order needs a new `list_version`.

use std::ffi::c_uint;

use bytemuck::Pod;

use super::descriptors::{Descriptors, REDUCTION_IN_COMPUTE_TYPE, bytes_of};
use super::tiles::{Tiling, tilings};
use crate::runner::gpu::driver::{Called, CublasLt, Proposal, written};
use crate::solver::VendorGemm;

/// `cublasLtMatmulAlgo_t`.
type Algorithm = [u64; 8];

/// The values of `cublasLtMatmulAlgoCapAttributes_t` that are used.
const TILES: c_uint = 6;
const LAST_OPTION: c_uint = 7;
/// The values of `cublasLtMatmulAlgoConfigAttributes_t` that are used.
const FAMILY: c_uint = 0;
const TILE: c_uint = 1;
const SLICES: c_uint = 2;
const REDUCTION: c_uint = 3;
const OPTION: c_uint = 5;
const CLUSTER: c_uint = 8;

/// The cluster shape of a kernel from before Hopper.
const NO_CLUSTER: u16 = 0;
/// Each tiling is tried in these variants. The custom options are not documented, so the variants
/// were picked from timings on an H100.
const VARIANTS: [Variant; 3] = [
    Variant { cluster: 2, blocks: [1, 1], has_middle_option: false },
    Variant { cluster: 5, blocks: [1, 2], has_middle_option: true },
    Variant { cluster: 3, blocks: [2, 1], has_middle_option: false },
];
/// The heuristic gives no more than this many proposals.
const PROPOSALS: usize = 8;
const MAX_OPTIONS: u32 = 8;
const MAX_TILES: usize = 4096;

#[derive(Clone, Copy)]
struct Variant {
    /// A `cublasLtClusterShape_t`, and its blocks down and across.
    cluster: u16,
    blocks: [u32; 2],
    /// Whether to take the middle of the custom options that run, rather than the first.
    has_middle_option: bool,
}

/// Builds the list, and stops once it includes the index `gemm.algorithm`.
pub(super) fn list(
    api: &CublasLt,
    descriptors: &Descriptors,
    gemm: &VendorGemm,
) -> Called<Vec<Algorithm>> {
    let (session, runs) =
        (&descriptors.session, |it: &Algorithm| descriptors.can_run(api, it, gemm));
    // SAFETY: this is cuBLASLt's type of result.
    let proposals: Vec<Proposal> = unsafe { descriptors.proposals(PROPOSALS) }?;
    let mut list: Vec<_> = proposals.iter().map(|it| it.algorithm).filter(runs).collect();
    if list.len() > gemm.algorithm as usize {
        return Ok(list);
    }
    let Some(family) = KernelFamily::with_most_tiles(api, &list)? else { return Ok(list) };
    let mut seen = list.iter().map(|it| identity(api, it)).collect::<Called<Vec<_>>>()?;
    let units = session.context.gpu.info.device.target.units;
    for tiling in tilings(gemm, &family.tiles, units) {
        let adds_no_wave = |it: &Variant| {
            !family.has_clusters
                || tiling.waves(gemm, it.blocks, units) == tiling.waves(gemm, [1, 1], units)
        };
        for variant in VARIANTS.into_iter().filter(adds_no_wave) {
            let Some(algorithm) = family.member(tiling, variant, runs) else { continue };
            let identity = identity(api, &algorithm)?;
            if !seen.contains(&identity) {
                seen.push(identity);
                list.push(algorithm);
            }
        }
        if list.len() > gemm.algorithm as usize {
            break;
        }
    }
    Ok(list)
}

/// The kernels that differ from one proposal only in their settings.
struct KernelFamily<'a> {
    api: &'a CublasLt,
    proposal: Algorithm,
    tiles: Vec<u32>,
    options: u32,
    has_clusters: bool,
}

impl<'a> KernelFamily<'a> {
    fn with_most_tiles(api: &'a CublasLt, proposals: &[Algorithm]) -> Called<Option<Self>> {
        let of = |&proposal: &Algorithm| {
            let last_option = capability(api, &proposal, LAST_OPTION, 1)?.pop().unwrap_or(0);
            Ok(Self {
                api,
                proposal,
                tiles: capability(api, &proposal, TILES, MAX_TILES)?,
                options: last_option.min(MAX_OPTIONS - 1) + 1,
                has_clusters: cluster(api, &proposal) != NO_CLUSTER,
            })
        };
        let families = proposals.iter().map(of).collect::<Called<Vec<_>>>()?;
        Ok(families.into_iter().rev().max_by_key(|it| it.tiles.len()))
    }

    /// Returns `None` if the library has no such kernel for the GEMM.
    fn member(
        &self,
        tiling: Tiling,
        variant: Variant,
        runs: impl Fn(&Algorithm) -> bool,
    ) -> Option<Algorithm> {
        let reduction = if tiling.slices > 1 { REDUCTION_IN_COMPUTE_TYPE } else { 0 };
        let mut base = self.proposal;
        for (name, value) in [(TILE, tiling.tile), (SLICES, tiling.slices), (REDUCTION, reduction)]
        {
            base = self.with(base, name, value).ok()?;
        }
        if self.has_clusters {
            base = self.with(base, CLUSTER, variant.cluster).ok()?;
        }
        let options = (0..self.options).filter_map(|it| self.with(base, OPTION, it).ok());
        let running: Vec<_> = options.filter(runs).collect();
        running.get(if variant.has_middle_option { running.len() / 2 } else { 0 }).copied()
    }

    fn with<T: Pod>(&self, mut algorithm: Algorithm, name: c_uint, value: T) -> Called<Algorithm> {
        let (bytes, size) = bytes_of(&value);
        // SAFETY: the algorithm came from the library, and the value has the size that we say.
        unsafe { self.api.set_setting(&raw mut algorithm, name, bytes, size) }?;
        Ok(algorithm)
    }
}

/// Returns the settings that tell two algorithms apart, since an algorithm's own bytes are opaque.
fn identity(api: &CublasLt, algorithm: &Algorithm) -> Called<([u32; 4], u16)> {
    let [family, tile, slices, option] =
        [FAMILY, TILE, SLICES, OPTION].map(|name| setting(api, algorithm, name));
    Ok(([family?, tile?, slices?, option?], cluster(api, algorithm)))
}

/// Returns the cluster shape. Releases from before Hopper do not know this setting.
fn cluster(api: &CublasLt, algorithm: &Algorithm) -> u16 {
    setting(api, algorithm, CLUSTER).unwrap_or(NO_CLUSTER)
}

fn setting<T: Pod + Default>(api: &CublasLt, algorithm: &Algorithm, name: c_uint) -> Called<T> {
    // SAFETY: the algorithm came from the library, and the value has the room that we say.
    written(|it: *mut T| unsafe { api.setting(algorithm, name, it.cast(), size_of::<T>(), &mut 0) })
}

fn capability(api: &CublasLt, of: &Algorithm, name: c_uint, most: usize) -> Called<Vec<u32>> {
    let mut numbers = vec![0; most];
    let (bytes, room) = (numbers.as_mut_ptr().cast(), size_of_val(&*numbers));
    // SAFETY: the algorithm came from the library, and the list has the room that we say.
    let size = written(|size| unsafe { api.capability(of, name, bytes, room, size) })?;
    numbers.truncate(size / size_of::<u32>());
    Ok(numbers)
}
