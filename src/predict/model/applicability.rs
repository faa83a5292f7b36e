//! Infers from a solver's records which problems it applies to. Another tool's solver is not
//! registered, so it cannot be asked.

use super::features::{FeatureValue, Features};
use crate::Problem;

/// How likely a solver is to apply to a problem, the likeliest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fit {
    Likely,
    /// The solver ran problems of this form, but none of the nearest neighbours.
    Possible,
    /// The solver never ran this filter size, stride, dilation, padding or grouping.
    Doubtful,
    /// The solver never ran this direction, type or layout.
    Never,
}

/// A property of a problem that often decides whether a solver applies.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Property {
    which: usize,
    value: u64,
    is_decisive: bool,
}

/// The properties of the problems that a solver has run, and its largest workspace.
#[derive(Default)]
pub(super) struct Applicability {
    seen: foldhash::HashSet<Property>,
    pub max_workspace: u64,
}

pub(super) fn properties(problem: &Problem) -> Vec<Property> {
    let features = Features::of(problem).0.into_iter().enumerate();
    // Allowing TF32 excludes no solver, so only its absence counts as a property.
    let labels = features.filter_map(|(which, (name, feature))| match feature {
        FeatureValue::Label(1) if name == "tf32" => None,
        FeatureValue::Label(value) => Some((which, value, true)),
        FeatureValue::Size(_) | FeatureValue::Derived(_) => None,
    });
    let form = problem.as_conv().into_iter().flat_map(|conv| {
        let [_, weights, _] = conv.tensors();
        let [_, group_channels, taps @ ..] = weights.shape;
        let is_grouped = conv.descriptor().groups > 1;
        let grouping = [0, is_grouped.into(), (is_grouped && group_channels == 1).into()];
        let padding = conv.pads().map(|pad| pad.min(1));
        let axes = [taps, conv.strides(), conv.dilations(), padding, grouping];
        let pack = |axes: [u32; 3]| axes.iter().fold(0u64, |all, &it| all << 21 ^ u64::from(it));
        axes.into_iter().enumerate().map(move |(which, axes)| (which, pack(axes), false))
    });
    let all = labels.chain(form);
    all.map(|(which, value, is_decisive)| Property { which, value, is_decisive }).collect()
}

impl Applicability {
    pub(super) fn note(&mut self, properties: &[Property], workspace: u64) {
        self.seen.extend(properties);
        self.max_workspace = self.max_workspace.max(workspace);
    }

    pub(super) fn fit(&self, properties: &[Property]) -> Fit {
        let new = properties.iter().filter(|it| !self.seen.contains(it));
        let fits = new.map(|it| if it.is_decisive { Fit::Never } else { Fit::Doubtful });
        fits.max().unwrap_or(Fit::Likely)
    }
}
