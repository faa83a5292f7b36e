//! The stored problem that is most like one that missed, and how the two differ.

use std::cell::RefCell;
use std::collections::BTreeSet;

use itertools::join;
use serde::Serialize;

use crate::admin::archive::rows;
use crate::record::Record;
use crate::store::{Store, each_problem};
use crate::{Conv, Direction, Error, Gemm, Problem, Result, Target};

/// The stored problem that is most like one that has no rows.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Nearest {
    /// The stored problem's key.
    pub problem: String,
    /// The short name of the device that it has rows on.
    pub device: String,
    /// The fields in which the two differ. The device counts as one.
    pub differences: Vec<Difference>,
    #[serde(skip)]
    distance: Distance,
}

/// A field in which two problems differ.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// The field's name.
    pub field: String,
    /// Its value in the problem that was asked about.
    pub asked: String,
    /// Its value in the stored problem.
    pub stored: String,
}

/// Problems compare by how many fields differ, and then by how much they do.
type Distance = (usize, f64);
type Fields = Vec<(String, String)>;

/// For each problem, the nearest one of its primitive that has rows. Another device counts as one
/// differing field. One pass reads every key, and the rows of only those that come closer.
pub(crate) fn nearest(
    problems: &[&Problem],
    device: &Target,
    stores: &[&Store],
) -> Result<Vec<Option<Nearest>>> {
    let asked: Vec<_> = problems.iter().map(|it| (it.primitive(), fields(it))).collect();
    let found = RefCell::new(Vec::from_iter(problems.iter().map(|_| None::<Nearest>)));
    let closer = |key: &str, on: Option<&Target>| -> Vec<(usize, Nearest)> {
        let Ok(stored) = key.parse::<Problem>() else { return Vec::new() };
        let (stored_fields, found) = (fields(&stored), found.borrow());
        let alike = asked.iter().enumerate().filter(|(_, (kind, _))| *kind == stored.primitive());
        let closer = alike.filter_map(|(at, (_, asked))| {
            let mut differences = differences(asked, &stored_fields);
            if differences.is_empty() && key != problems[at].key() {
                differences.push(Difference::new("key", problems[at].key(), key));
            }
            let name = on.unwrap_or(device).device_name();
            if on.is_some_and(|on| !device.is_same_device(on)) {
                differences.push(Difference::new("device", &device.device_name(), &name));
            }
            let distance = (differences.len(), differences.iter().map(Difference::size).sum());
            let is_closer = found[at].as_ref().is_none_or(|best| distance < best.distance);
            is_closer
                .then(|| (at, Nearest { problem: key.into(), device: name, differences, distance }))
        });
        closer.collect()
    };
    if !problems.is_empty() {
        let visit = |key: &str, records: Vec<Record>| {
            for target in rows(&records).map(|row| &row.target).collect::<BTreeSet<_>>() {
                for (at, nearest) in closer(key, Some(target)) {
                    found.borrow_mut()[at] = Some(nearest);
                }
            }
            Ok::<_, Error>(())
        };
        each_problem(stores, |key| !closer(key, None).is_empty(), visit)?;
    }
    Ok(found.into_inner())
}

impl Difference {
    fn new(field: &str, asked: &str, stored: &str) -> Self {
        Self { field: field.to_owned(), asked: asked.to_owned(), stored: stored.to_owned() }
    }

    /// Sizes compare by ratio. Anything else counts as nothing, since the same shape with another
    /// type, layout or device is the likeliest thing to have been meant.
    fn size(&self) -> f64 {
        let logarithm = |text: &str| Some(text.parse::<f64>().ok()?.abs().ln_1p());
        let pairs = self.asked.split('x').zip(self.stored.split('x'));
        pairs.filter_map(|(a, b)| Some((logarithm(a)? - logarithm(b)?).abs())).sum()
    }
}

fn differences(asked: &Fields, stored: &Fields) -> Vec<Difference> {
    fn value<'f>(fields: &'f Fields, name: &str) -> Option<&'f str> {
        fields.iter().find(|(known, _)| known == name).map(|(_, value)| &**value)
    }
    let only_stored = stored.iter().filter(|(name, _)| value(asked, name).is_none());
    let differing = asked.iter().chain(only_stored).filter_map(|(name, _)| {
        let [asked, stored] = [asked, stored].map(|it| value(it, name).unwrap_or("(none)"));
        (asked != stored).then(|| Difference::new(name, asked, stored))
    });
    differing.collect()
}

fn fields(problem: &Problem) -> Fields {
    let built_in = problem.as_conv().map(conv_fields).or(problem.as_gemm().map(gemm_fields));
    let built_in = built_in.into_iter().flatten().map(|(name, value)| (name.to_owned(), value));
    let own = problem.fields().into_iter().flat_map(|fields| fields.iter());
    built_in.chain(own.map(|(name, value)| (name.to_owned(), value.to_string()))).collect()
}

/// The output's size follows from these, so it is no field of its own.
fn conv_fields(conv: &Conv) -> Vec<(&'static str, String)> {
    let ([x, w, y], descriptor) = (conv.tensors(), conv.descriptor());
    let spatial = |shape: [u32; 5]| join(&shape[5 - descriptor.spatial_dims()..], "x");
    let per_tensor = |values: [String; 3]| {
        if values.iter().all(|it| *it == values[0]) { values[0].clone() } else { values.join(",") }
    };
    let direction = match conv.direction() {
        Direction::Forward => "forward",
        Direction::BackwardData => "backward-data",
        Direction::BackwardWeights => "backward-weights",
    };
    vec![
        ("direction", direction.to_owned()),
        ("batch", x.shape[0].to_string()),
        ("input channels", x.shape[1].to_string()),
        ("output channels", y.shape[1].to_string()),
        ("input size", spatial(x.shape)),
        ("filter size", spatial(w.shape)),
        ("pads", join(&descriptor.pads, "x")),
        ("strides", join(&descriptor.strides, "x")),
        ("dilations", join(&descriptor.dilations, "x")),
        ("groups", descriptor.groups.to_string()),
        ("type", per_tensor([x, w, y].map(|it| it.data_type.to_string()))),
        ("layout", per_tensor([x, w, y].map(|it| format!("{:?}", it.layout).to_uppercase()))),
        ("tf32", descriptor.tf32.to_string()),
    ]
}

fn gemm_fields(gemm: &Gemm) -> Vec<(&'static str, String)> {
    let unless_packed = |it: u64, usual| if it == usual { "packed".into() } else { it.to_string() };
    let class = |it: f64| if [0.0, 1.0].contains(&it) { it.to_string() } else { "other".into() };
    let mut fields = vec![
        ("transposes", gemm.transposes().to_owned()),
        ("m", gemm.m.to_string()),
        ("n", gemm.n.to_string()),
        ("k", gemm.k.to_string()),
        ("batch", gemm.batch.to_string()),
        ("type", gemm.data_type.to_string()),
        ("tf32", gemm.tf32.to_string()),
        ("alpha", class(gemm.alpha)),
        ("beta", class(gemm.beta)),
    ];
    let names = [("lda", "stride a"), ("ldb", "stride b"), ("ldc", "stride c")];
    for ((leading, stride), it) in names.into_iter().zip(gemm.matrices()) {
        fields.push((leading, unless_packed(it.leading, it.rows)));
        fields.push((stride, unless_packed(it.stride, it.leading.saturating_mul(it.columns))));
    }
    fields
}
