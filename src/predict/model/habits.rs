//! What a solver's records show of the problems it takes. Another tool's solver cannot be asked.

use super::features::{Feature, Features};
use crate::Problem;

/// How likely a solver is to take a problem, the likeliest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fit {
    Likely,
    /// It took problems of this form, but none of the nearest.
    Possible,
    /// It never took this filter, stride, dilation, padding or grouping.
    Doubtful,
    /// It never took this direction, type or layout.
    Never,
}

/// A fact that solvers are choosy about.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Trait {
    which: usize,
    value: u64,
    is_decisive: bool,
}

#[derive(Default)]
pub(super) struct Habits {
    met: foldhash::HashSet<Trait>,
    pub most_workspace: u64,
}

pub(super) fn traits(problem: &Problem) -> Vec<Trait> {
    let features = Features::of(problem).0.into_iter().enumerate();
    // TF32 only adds solvers, and those that need it never appear without it.
    let labels = features.filter_map(|(which, (name, feature))| match feature {
        Feature::Label(1) if name == "tf32" => None,
        Feature::Label(value) => Some((which, value, true)),
        Feature::Size(_) | Feature::Derived(_) => None,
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
    all.map(|(which, value, is_decisive)| Trait { which, value, is_decisive }).collect()
}

impl Habits {
    pub(super) fn note(&mut self, traits: &[Trait], workspace: u64) {
        self.met.extend(traits);
        self.most_workspace = self.most_workspace.max(workspace);
    }

    pub(super) fn fit(&self, traits: &[Trait]) -> Fit {
        let new = traits.iter().filter(|it| !self.met.contains(it));
        let fits = new.map(|it| if it.is_decisive { Fit::Never } else { Fit::Doubtful });
        fits.max().unwrap_or(Fit::Likely)
    }
}
