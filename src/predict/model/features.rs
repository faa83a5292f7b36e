//! Turns a problem into features, and measures the distance between two problems.

use std::borrow::Cow;

use crate::hash::stable_hash;
use crate::{Config, Conv, Gemm, Problem, Value};

/// The distance that a different type, layout or direction adds, in doublings of a size. It is
/// large so that problems of the same kind are usually the nearer neighbours.
pub(super) const LABEL_DISTANCE: f64 = 4.0;

/// The value of one feature of a problem.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum FeatureValue {
    /// An extent, compared on a log scale.
    Size(f64),
    /// A number that follows from the sizes. Models use it, and distances do not.
    Derived(f64),
    /// A categorical value, which has no order.
    Label(u64),
}

/// A problem's features by name.
#[derive(Debug, Clone)]
pub(super) struct Features<'a>(pub Vec<Named<'a>>);

type Named<'a> = (Cow<'a, str>, FeatureValue);

/// Returns the Euclidean distance between two problems, with sizes on a log2 scale. It is zero for
/// equal problems and infinite across primitives.
pub(crate) fn distance(a: &Problem, b: &Problem) -> f64 {
    if a.primitive() != b.primitive() {
        return f64::INFINITY;
    }
    Features::of(a).distance(&Features::of(b))
}

/// Returns the prefix that all keys of one primitive share, which classifies a key without parsing
/// it. A convolution's prefix is empty.
pub(crate) fn family(key: &str) -> &str {
    let is_conv = key.starts_with(|c: char| c.is_ascii_digit());
    &key[..key.find([':', '-']).filter(|_| !is_conv).map_or(0, |at| at + 1)]
}

/// Returns the words of a key that are not sizes: its direction, layout and type, or a host's
/// labels.
pub(crate) fn kind(key: &str) -> impl Iterator<Item = &str> {
    // Suffixes hold group counts and strides.
    let stem = if family(key).ends_with(':') { key } else { key.split('_').next().unwrap_or(key) };
    stem.split(['-', ':', ',', '=']).filter(|word| word.starts_with(char::is_alphabetic))
}

/// A signed log2 scale that is continuous at zero.
pub(super) fn log_scale(size: f64) -> f64 {
    (size.abs() + 0.25).log2().mul_add(size.signum(), 2.0 * size.signum())
}

impl<'a> Features<'a> {
    pub(super) fn of(problem: &'a Problem) -> Self {
        let built_in = problem.as_conv().map(of_conv).or_else(|| of_gemm(problem));
        Self(built_in.or_else(|| problem.fields().map(of_fields)).unwrap_or_default())
    }

    /// The names of the sizes that a solver may cut into tiles, those of the output first.
    pub(super) fn tiled(problem: &'a Problem) -> Vec<Cow<'a, str>> {
        if problem.as_conv().is_some() {
            return ["pixels", "group_filters", "group_channels", "window"].map(Cow::from).into();
        }
        let sizes = Self::of(problem)
            .0
            .into_iter()
            .filter(|(_, feature)| matches!(feature, FeatureValue::Size(_)));
        sizes.map(|(name, _)| name).collect()
    }

    /// Returns the feature of this name. The position `guess` is tried first.
    pub(super) fn get(&self, name: &str, guess: usize) -> Option<FeatureValue> {
        let is_it = |(known, _): &&Named<'_>| *known == name;
        self.0.get(guess).filter(is_it).or_else(|| self.0.iter().find(is_it)).map(|found| found.1)
    }

    pub(super) fn distance(&self, other: &Self) -> f64 {
        let mut unmatched = other.0.len();
        let mut squares = 0.0;
        for (at, (name, ours)) in self.0.iter().enumerate() {
            let (ours, theirs) = (*ours, other.get(name, at));
            unmatched -= usize::from(theirs.is_some());
            let gap = match (ours, theirs) {
                (FeatureValue::Derived(_), Some(_)) => 0.0,
                _ if Some(ours) == theirs => 0.0,
                (FeatureValue::Size(a), Some(FeatureValue::Size(b))) => log_scale(a) - log_scale(b),
                _ => LABEL_DISTANCE,
            };
            squares += gap * gap;
        }
        (squares + unmatched as f64 * LABEL_DISTANCE.powi(2)).sqrt()
    }
}

fn of_conv(conv: &Conv) -> Vec<Named<'static>> {
    let [x, w, y] = conv.tensors();
    let [batch, channels, depth, height, width] = x.shape.map(f64::from);
    let [filters, group_channels, taps_d, taps_h, taps_w] = w.shape.map(f64::from);
    let groups = f64::from(conv.descriptor().groups);
    let [pads, strides, dilations] =
        [conv.pads(), conv.strides(), conv.dilations()].map(|axes| axes.map(f64::from));
    let [inputs, weights, outputs] = [x, w, y].map(|tensor| tensor.elements() as f64);
    let (taps, pixels) = (taps_d * taps_h * taps_w, outputs / filters);
    let sizes = [
        ("batch", batch),
        ("channels", channels),
        ("filters", filters),
        ("groups", groups),
        ("depth", depth),
        ("height", height),
        ("width", width),
        ("filter_depth", taps_d),
        ("filter_height", taps_h),
        ("filter_width", taps_w),
        ("stride", strides.iter().product()),
        ("dilation", dilations.iter().product()),
    ];
    let derived = [
        ("pad", pads.iter().sum()),
        ("taps", taps),
        ("group_channels", group_channels),
        ("group_filters", filters / groups),
        ("image", pixels / batch),
        ("pixels", pixels),
        ("window", group_channels * taps),
        ("sum_length", conv.sum_length() as f64),
        ("inputs", inputs),
        ("weights", weights),
        ("outputs", outputs),
        ("products", pixels * weights),
        ("intensity", pixels * weights / (inputs + weights + outputs)),
        ("widening", filters / channels),
    ];
    let labels = [
        ("direction", conv.direction() as u64),
        ("layout", x.layout as u64 * 256 + w.layout as u64 * 16 + y.layout as u64),
        ("type", (x.data_type as u64) << 16 | (w.data_type as u64) << 8 | y.data_type as u64),
        ("tf32", conv.descriptor().tf32.into()),
    ];
    assemble(&sizes, &derived, &labels)
}

/// Returns a GEMM's features. A grouped GEMM is described by its largest member.
fn of_gemm(problem: &Problem) -> Option<Vec<Named<'static>>> {
    let sizes = |it: &Gemm| [it.m, it.n, it.k, it.batch].map(f64::from);
    let volume = |it: &Gemm| sizes(it).iter().product::<f64>();
    let largest = || problem.gemms().iter().max_by(|a, b| volume(a).total_cmp(&volume(b)));
    let gemm = problem.as_gemm().or_else(largest)?;
    let [m, n, k, batch] = sizes(gemm);
    let derived = [
        ("outputs", m * n * batch),
        ("products", m * n * k * batch),
        ("intensity", m * n * k / (m * k + k * n + m * n)),
        ("aspect", m / n),
        ("narrowest", m.min(n)),
    ];
    let labels = [
        ("transpose_a", gemm.transpose_a.into()),
        ("transpose_b", gemm.transpose_b.into()),
        ("type", gemm.data_type as u64),
        ("tf32", gemm.tf32.into()),
        ("grouped", problem.as_gemm().is_none().into()),
        ("fused", fused(problem.key())),
    ];
    Some(assemble(&[("m", m), ("n", n), ("k", k), ("batch", batch)], &derived, &labels))
}

/// Hashes what a GEMM's kernel must be compiled for: epilogue, mixed types and encodings. It reads
/// the key's suffixes, so a new suffix needs no change here.
fn fused(key: &str) -> u64 {
    const ARGUMENTS: [&str; 6] = ["batch", "ld", "stride", "alpha", "beta", "tf32"];
    let suffixes = key.rsplit('+').take(1).flat_map(|member| member.split('_').skip(1));
    stable_hash(suffixes.filter(|it| !ARGUMENTS.iter().any(|name| it.starts_with(name)))) as u64
}

fn assemble<'a>(
    sizes: &[(&'a str, f64)],
    derived: &[(&'a str, f64)],
    labels: &[(&'a str, u64)],
) -> Vec<Named<'a>> {
    let sizes = sizes.iter().map(|&(name, size)| (name, FeatureValue::Size(size)));
    let derived = derived.iter().map(|&(name, number)| (name, FeatureValue::Derived(number)));
    let labels = labels.iter().map(|&(name, label)| (name, FeatureValue::Label(label)));
    sizes.chain(derived).chain(labels).map(|(name, feature)| (name.into(), feature)).collect()
}

/// A field such as `4096x512` is a size for each extent.
fn of_fields(fields: &Config) -> Vec<Named<'_>> {
    let mut features = Vec::new();
    for (name, value) in fields.iter() {
        let extents: Option<Vec<u64>> = match value {
            Value::Text(text) => text.split('x').map(|extent| extent.parse().ok()).collect(),
            _ => None,
        };
        match extents {
            Some(extents) => features.extend(extents.iter().enumerate().map(|(at, &extent)| {
                (format!("{name}.{at}").into(), FeatureValue::Size(extent as f64))
            })),
            None => features.push((name.into(), value.into())),
        }
    }
    features
}

impl From<&Value> for FeatureValue {
    fn from(value: &Value) -> Self {
        match *value {
            Value::Int(number) => Self::Size(number as f64),
            Value::Float(number) if number.is_finite() => Self::Size(number),
            _ => Self::Label(stable_hash([value.to_string()]) as u64),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gemm(m: u32, n: u32) -> Problem {
        Gemm::new(m, n, 512).try_into().unwrap()
    }

    #[test]
    fn sizes_are_compared_along_each_dimension() {
        assert_eq!(distance(&gemm(64, 64), &gemm(64, 64)), 0.0);
        assert!((distance(&gemm(64, 64), &gemm(128, 64)) - 1.0).abs() < 0.01);
        assert!(distance(&gemm(64, 64), &gemm(4096, 1)) > 8.0);
    }

    #[test]
    fn an_epilogue_or_a_group_sets_a_gemm_apart_and_a_stride_does_not() {
        let from_plain = |key: &str| distance(&gemm(64, 64), &key.parse().unwrap());
        assert_eq!(from_plain("gemm-NN-64x64x512-FP32_lda80_beta1"), 0.0);
        assert_eq!(from_plain("gemm-NN-64x64x512-FP32_biasFP32_relu"), LABEL_DISTANCE);
        assert_eq!(from_plain("gemm-grouped+NN-64x64x512-FP32+NN-8x8x8-FP32"), LABEL_DISTANCE);
    }

    #[test]
    fn a_hosts_fields_are_matched_by_name() {
        let between = |a: &str, b: &str| distance(&a.parse().unwrap(), &b.parse().unwrap());
        assert_eq!(between("blur:type=f16,width=8", "blur:type=f32,width=8"), LABEL_DISTANCE);
        assert_eq!(between("blur:width=8", "blur:radius=2,width=8"), LABEL_DISTANCE);
        assert_eq!(between("blur:radius=2,width=8", "blur:width=8"), LABEL_DISTANCE);
        assert_eq!(between("blur:width=8", "sharpen:width=8"), f64::INFINITY);
        assert!((between("blur:size=64x512", "blur:size=64x1024") - 1.0).abs() < 0.01);
    }
}
