//! cuBLASLt's tiles, ranked by how evenly and cheaply they cover a GEMM.
//!
//! cuBLASLt's heuristic proposes only a few tiles, and another often fills the last wave of blocks
//! better.

use std::sync::LazyLock;

use crate::solver::VendorGemm;

/// The split-K factors that are tried.
const SLICES: [u32; 6] = [1, 2, 3, 4, 6, 8];
/// The most tilings to try. Few of a family's tiles run for any one GEMM, and each query takes
/// time.
const MAX_TILINGS: usize = 256;

/// A way to divide a GEMM among blocks: a tile size and a split-K factor.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Tiling {
    /// A `cublasLtMatmulTile_t`.
    pub tile: u32,
    /// The split-K factor.
    pub slices: u32,
}

impl Tiling {
    /// The number of waves of blocks, if the grid is rounded up to whole clusters of this shape.
    pub fn waves(self, gemm: &VendorGemm, cluster: [u32; 2], units: u32) -> Option<f64> {
        let ([m, n, _, batch], tile) = (gemm.sizes, size_of_tile(self.tile)?);
        let along =
            |size: u32, at: usize| f64::from(size.div_ceil(tile[at]).next_multiple_of(cluster[at]));
        let blocks = along(m, 0) * along(n, 1) * f64::from(batch) * f64::from(self.slices);
        Some((blocks / f64::from(units.max(1))).ceil())
    }
}

/// The rows and columns of each `cublasLtMatmulTile_t` from 1 on, which no function reports. The
/// header lists some powers of two and a few other sizes, then two grids of sizes without those
/// already listed.
static SIZES: LazyLock<Vec<[u32; 2]>> = LazyLock::new(|| {
    #[rustfmt::skip]
    let mut sizes = vec![
        [8, 8], [8, 16], [16, 8], [8, 32], [16, 16], [32, 8], [8, 64], [16, 32], [32, 16], [64, 8],
        [32, 32], [32, 64], [64, 32], [32, 128], [64, 64], [128, 32], [64, 128], [128, 64],
        [64, 256], [128, 128], [256, 64], [64, 512], [128, 256], [256, 128], [512, 64], [64, 96],
        [96, 64], [96, 128], [128, 160], [160, 128], [192, 128], [128, 192], [128, 96], [32, 256],
        [256, 32],
    ];
    let multiples = |step: u32| (step..=768).step_by(step as usize);
    for (down, across, most) in [(8, 64, 48 << 10), (64, 8, 64 << 10)] {
        for size in multiples(down).flat_map(|m| multiples(across).map(move |n| [m, n])) {
            if size[0] * size[1] <= most && !sizes.contains(&size) {
                sizes.push(size);
            }
        }
    }
    sizes
});

fn size_of_tile(tile: u32) -> Option<[u32; 2]> {
    SIZES.get(tile.checked_sub(1)? as usize).copied()
}

/// The most promising tilings with these tiles, the best first.
pub(super) fn tilings(gemm: &VendorGemm, tiles: &[u32], units: u32) -> Vec<Tiling> {
    let all = tiles.iter().flat_map(|&tile| SLICES.map(|slices| Tiling { tile, slices }));
    let mut rated: Vec<_> =
        all.filter_map(|tiling| Some((cycles(gemm, tiling, units)?, tiling))).collect();
    rated.sort_by(|a, b| a.0.total_cmp(&b.0));
    rated.into_iter().map(|(_, tiling)| tiling).take(MAX_TILINGS).collect()
}

/// Estimates the cycles of the busiest multiprocessor, from rough rates for Hopper's matrix cores
/// and caches.
fn cycles(gemm: &VendorGemm, tiling: Tiling, units: u32) -> Option<f64> {
    let [m, n, k, batch] = gemm.sizes.map(f64::from);
    let ([rows, columns], slices) =
        (size_of_tile(tiling.tile)?.map(f64::from), f64::from(tiling.slices));
    let waves = tiling.waves(gemm, [1, 1], units)?;
    let (units, element) = (f64::from(units.max(1)), gemm.matrices[0].data_type.size() as f64);
    let (products, bytes) = (rows * columns * element / 8192.0, (rows + columns) * element);
    // Loads that overlap with arithmetic still draw power, which lowers the clock.
    let step = products.max(bytes / 120.0) + bytes / 1000.0;
    let gathering =
        if tiling.slices > 1 { 4000.0 + slices * m * n * batch / (3.0 * units) } else { 0.0 };
    Some(waves * k / slices * step + gathering)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DataType;
    use crate::solver::{VendorActivation, VendorMatrix};

    #[test]
    fn tiles_have_the_numbers_of_the_header() {
        let landmarks = [
            (0, None),
            (20, Some([128, 128])),
            (36, Some([8, 128])),
            (221, Some([224, 128])),
            (311, Some([768, 64])),
            (312, Some([64, 16])),
            (513, Some([256, 256])),
            (630, Some([768, 80])),
            (631, None),
        ];
        assert_eq!(landmarks.map(|(tile, _)| (tile, size_of_tile(tile))), landmarks);
    }

    fn best(sizes: [u32; 4], tiles: &[[u32; 2]]) -> ([u32; 2], u32) {
        let matrix = VendorMatrix { buffer: 0, data_type: DataType::Bf16, leading: 0, stride: 0 };
        let gemm = VendorGemm {
            library: crate::solver::VendorLibrary::CublasLt,
            file: Default::default(),
            sizes,
            transposes: [true, false],
            matrices: [matrix; 4],
            scalars: [1.0, 0.0],
            tf32: false,
            bias: None,
            activation: VendorActivation::None,
            algorithm: 0,
            workspace: 0,
        };
        let is_given = |tile: &u32| size_of_tile(*tile).is_some_and(|it| tiles.contains(&it));
        let best = tilings(&gemm, &(0..1000).filter(is_given).collect::<Vec<_>>(), 100)[0];
        (size_of_tile(best.tile).unwrap(), best.slices)
    }

    #[test]
    fn the_best_tiling_keeps_every_unit_busy() {
        let tiles = [[128, 128], [208, 128], [256, 128]];
        assert_eq!(best([5200, 512, 4096, 1], &tiles), ([208, 128], 1));
        assert_eq!(best([6400, 512, 4096, 1], &tiles), ([256, 128], 1));
        assert_eq!(best([3200, 128, 65536, 1], &tiles[..1]), ([128, 128], 4));
    }
}
