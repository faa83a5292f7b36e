//! A GEMM's key, such as `gemm-NT-512x256x64-FP16_batch8_beta1_biasFP32_relu`.
//!
//! A field with its default value is left out, so a feature added later changes no existing key. A
//! group's key is `gemm-grouped`, then `+NT-512x256x64-FP16` and so on for each member.

use super::{
    Activation, Along, Bias, BlockScale, Gemm, KernelLanguage, PerformanceMetric, Scale, Storage,
    StreamK,
};
use crate::error::{Result, invalid, require};
use crate::problem::{DataType, Problem, excerpt, parse_number};

const PREFIX: &str = "gemm-";
const GROUP: &str = "grouped";
/// The value that `alphaX` and `betaX` are measured with. Any value but 0 and 1 would do.
const OTHER_SCALAR: f64 = 0.5;

type Field<T> = (&'static str, fn(&mut Gemm) -> &mut T);

/// Matrices that are there only if the key names them.
const OPTIONAL_MATRICES: [Field<Option<Storage>>; 3] = [
    ("d", |gemm| &mut gemm.d),
    ("e", |gemm| &mut gemm.epilogue.e),
    ("gate", |gemm| &mut gemm.epilogue.gate),
];

const TYPES: [Field<Option<DataType>>; 7] = [
    ("acc", |gemm| &mut gemm.accumulator),
    ("computea", |gemm| &mut gemm.encodings[0].compute_type),
    ("computeb", |gemm| &mut gemm.encodings[1].compute_type),
    ("alphatype", |gemm| &mut gemm.alpha_type),
    ("betatype", |gemm| &mut gemm.beta_type),
    ("activationtype", |gemm| &mut gemm.epilogue.activation_type),
    ("amax", |gemm| &mut gemm.epilogue.amax),
];

const SCALES: [Field<Scale>; 2] =
    [("scalea", |gemm| &mut gemm.epilogue.scale_a), ("scaleb", |gemm| &mut gemm.epilogue.scale_b)];

const SWITCHES: [Field<bool>; 16] = [
    ("scalec", |gemm| &mut gemm.epilogue.scale_c),
    ("scaled", |gemm| &mut gemm.epilogue.scale_d),
    ("unguarded", |gemm| &mut gemm.epilogue.activation_unguarded),
    ("gradient", |gemm| &mut gemm.epilogue.gradient),
    ("sparsea", |gemm| &mut gemm.encodings[0].sparse),
    ("sparseb", |gemm| &mut gemm.encodings[1].sparse),
    ("metadataa", |gemm| &mut gemm.encodings[0].metadata_transposed),
    ("metadatab", |gemm| &mut gemm.encodings[1].metadata_transposed),
    ("swizzlea", |gemm| &mut gemm.encodings[0].swizzled),
    ("swizzleb", |gemm| &mut gemm.encodings[1].swizzled),
    ("padmxa", |gemm| &mut gemm.encodings[0].block_scale_padded),
    ("padmxb", |gemm| &mut gemm.encodings[1].block_scale_padded),
    ("swizzlemxa", |gemm| &mut gemm.encodings[0].block_scale_swizzled),
    ("swizzlemxb", |gemm| &mut gemm.encodings[1].block_scale_swizzled),
    ("pointers", |gemm| &mut gemm.pointer_batch),
    ("userargs", |gemm| &mut gemm.device_arguments),
];

fn storages(gemm: &mut Gemm) -> impl Iterator<Item = (&'static str, &mut Storage)> {
    let Gemm { a, b, c, d, epilogue, .. } = gemm;
    let all = [Some(a), Some(b), Some(c), d.as_mut(), epilogue.e.as_mut(), epilogue.gate.as_mut()];
    ["a", "b", "c", "d", "e", "gate"]
        .into_iter()
        .zip(all)
        .filter_map(|(name, it)| Some((name, it?)))
}

pub fn has_prefix(text: &str) -> bool {
    text.get(..PREFIX.len()).is_some_and(|start| start.eq_ignore_ascii_case(PREFIX))
}

/// The key of a GEMM in canonical form.
pub fn write(gemm: &Gemm) -> String {
    format!("{PREFIX}{}", body(gemm.clone()))
}

pub fn write_group(members: &[Gemm]) -> String {
    members.iter().fold(format!("{PREFIX}{GROUP}"), |key, it| key + "+" + &body(it.clone()))
}

fn body(mut gemm: Gemm) -> String {
    let Gemm { m, n, k, batch, data_type, epilogue, .. } = gemm;
    let mut parts = vec![format!("{}-{m}x{n}x{k}-{data_type}", gemm.transposes())];
    parts.extend((batch != 1).then(|| format!("batch{batch}")));
    for (name, field) in OPTIONAL_MATRICES {
        parts.extend(field(&mut gemm).map(|_| name.to_owned()));
    }
    let stored: Vec<_> = storages(&mut gemm).map(|(name, storage)| (name, *storage)).collect();
    let aspects: [fn(&str, Storage) -> Option<String>; 5] = [
        |name, it| Some(format!("type{name}{}", it.data_type?)),
        |name, it| it.conjugate.then(|| format!("conj{name}")),
        |name, it| Some(format!("step{name}{}", it.step?)),
        |name, it| Some(format!("ld{name}{}", it.leading?)),
        |name, it| Some(format!("stride{name}{}", it.stride?)),
    ];
    for aspect in aspects {
        parts.extend(stored.iter().filter_map(|&(name, storage)| aspect(name, storage)));
    }
    for (name, value, default) in [("alpha", gemm.alpha, 1.0), ("beta", gemm.beta, 0.0)] {
        let class = [(0.0, '0'), (1.0, '1')].into_iter().find(|(it, _)| *it == value);
        parts.extend((value != default).then(|| format!("{name}{}", class.map_or('X', |it| it.1))));
    }
    parts.extend(gemm.tf32.then(|| "tf32".to_owned()));
    if let Some(Bias { data_type, along, stride, of_input }) = epilogue.bias {
        parts.push(format!("{}bias{data_type}", if along == Along::N { "n" } else { "" }));
        parts.extend((stride != 0).then(|| format!("stridebias{stride}")));
        parts.extend(of_input.then(|| "ofinput".to_owned()));
    }
    parts.extend(named("", epilogue.activation, Activation::name));
    for (name, field) in SCALES {
        parts.extend(named(name, *field(&mut gemm), Scale::name));
    }
    parts.extend(epilogue.scale_alpha.map(|along| format!("scalealpha{along:?}")));
    for (name, field) in SWITCHES {
        parts.extend(field(&mut gemm).then(|| name.to_owned()));
    }
    for (name, field) in TYPES {
        parts.extend(field(&mut gemm).map(|data_type| format!("{name}{data_type}")));
    }
    for (name, encoding) in ["a", "b"].iter().zip(gemm.encodings) {
        parts
            .extend(encoding.block_scale.map(|it| format!("mx{name}{}{}", it.block, it.data_type)));
    }
    parts.extend(named("streamk", gemm.stream_k, StreamK::name));
    parts.extend(named("language", gemm.kernel_language, KernelLanguage::name));
    parts.extend(named("metric", gemm.performance_metric, PerformanceMetric::name));
    parts.join("_")
}

fn named<T: Default + PartialEq>(
    prefix: &str,
    value: T,
    name: fn(T) -> &'static str,
) -> Option<String> {
    (value != T::default()).then(|| format!("{prefix}{}", name(value)))
}

pub fn parse(key: &str) -> Result<Problem> {
    let key = key[PREFIX.len()..].to_ascii_lowercase();
    match key.split_once('+') {
        Some((GROUP, members)) => {
            let members = members.split('+').take(Problem::MAX_GROUP + 1).map(parse_body);
            Problem::grouped(members.collect::<Result<Vec<_>>>()?)
        }
        _ => parse_body(&key)?.try_into(),
    }
}

fn parse_body(body: &str) -> Result<Gemm> {
    let mut parts = body.split('_');
    let fields: Vec<&str> = parts.next().unwrap_or_default().split('-').collect();
    let [transposes, sizes, data_type] = fields[..] else {
        return Err(invalid!("a GEMM key looks like gemm-NN-512x256x64-FP32"));
    };
    let [m, n, k] = sizes.split('x').collect::<Vec<_>>()[..] else {
        return Err(invalid!("GEMM sizes `{sizes}` are not of the form MxNxK"));
    };
    require!(
        matches!(transposes, "nn" | "nt" | "tn" | "tt"),
        "transposes `{transposes}` are not NN, NT, TN or TT"
    );
    let mut gemm = Gemm::new(parse_number("m", m)?, parse_number("n", n)?, parse_number("k", k)?)
        .with_transposes(transposes.starts_with('t'), transposes.ends_with('t'))
        .with_data_type(data_type.parse()?);

    // A suffix that describes an operand may stand before the one that names it.
    let mut suffixes: Vec<&str> = parts.collect();
    let describes = |suffix: &&str| {
        ["type", "conj", "step", "ld", "stride", "ofinput"].iter().any(|it| suffix.starts_with(it))
    };
    suffixes.sort_by_key(describes);
    let mut seen = Vec::new();
    for suffix in suffixes {
        let subject = apply(&mut gemm, suffix)?;
        let subject =
            subject.ok_or_else(|| invalid!("unknown key suffix `_{}`", excerpt(suffix)))?;
        require!(!seen.contains(&subject), "key suffix `_{suffix}` repeats an earlier one");
        seen.push(subject);
    }
    Ok(gemm)
}

/// Applies a suffix and returns the name of the field it set, or `None` if the suffix is unknown.
fn apply<'a>(gemm: &mut Gemm, suffix: &'a str) -> Result<Option<&'a str>> {
    let after = |prefix: &str| suffix.strip_prefix(prefix);
    let (word, number) = suffix.split_at(suffix.find(|c: char| !c.is_alphabetic()).unwrap_or(0));
    if let Some((name, field)) = OPTIONAL_MATRICES.into_iter().find(|(name, _)| *name == suffix) {
        *field(gemm) = Some(Storage::default());
        return Ok(Some(name));
    }
    if let Some((name, field)) = SWITCHES.into_iter().find(|(name, _)| *name == suffix) {
        *field(gemm) = true;
        return Ok(Some(name));
    }
    for (name, field) in TYPES {
        if let Some(data_type) = after(name) {
            *field(gemm) = Some(data_type.parse()?);
            return Ok(Some(name));
        }
    }
    for (name, field) in SCALES {
        if let Some(scale) = after(name).and_then(Scale::named) {
            *field(gemm) = scale;
            return Ok(Some(name));
        }
    }
    for (name, storage) in storages(gemm) {
        let is = |aspect: &str| word.strip_prefix(aspect) == Some(name);
        if let Some(data_type) = after("type").and_then(|rest| rest.strip_prefix(name)) {
            storage.data_type = Some(data_type.parse()?);
            return Ok(Some(&suffix[..suffix.len() - data_type.len()]));
        } else if after("conj") == Some(name) {
            storage.conjugate = true;
            return Ok(Some(suffix));
        } else if is("step") {
            storage.step = Some(parse_number("step", number)?);
        } else if is("ld") {
            storage.leading = Some(parse_number("leading dimension", number)?);
        } else if is("stride") {
            storage.stride = Some(parse_number("batch stride", number)?);
        } else {
            continue;
        }
        return Ok(Some(word));
    }
    let epilogue = &mut gemm.epilogue;
    let subject = if word == "batch" {
        gemm.batch = parse_number("batch", number)?;
        word
    } else if suffix == "tf32" {
        gemm.tf32 = true;
        suffix
    } else if let Some(class) = after("alpha") {
        gemm.alpha = parse_class(class)?;
        "alpha"
    } else if let Some(class) = after("beta") {
        gemm.beta = parse_class(class)?;
        "beta"
    } else if let Some(data_type) = after("bias").or(after("nbias")) {
        let along = if suffix.starts_with('n') { Along::N } else { Along::M };
        epilogue.bias = Some(Bias { along, ..Bias::new(data_type.parse()?) });
        "bias"
    } else if let ("stridebias", Some(bias)) = (word, &mut epilogue.bias) {
        bias.stride = parse_number("batch stride", number)?;
        word
    } else if let ("ofinput", Some(bias)) = (suffix, &mut epilogue.bias) {
        bias.of_input = true;
        suffix
    } else if let Some(along @ ("m" | "n")) = after("scalealpha") {
        epilogue.scale_alpha = Some(if along == "m" { Along::M } else { Along::N });
        "scalealpha"
    } else if let Some(activation) = Activation::named(suffix) {
        epilogue.activation = activation;
        "activation"
    } else if let Some(input) = ["mxa", "mxb"].iter().position(|name| *name == word) {
        let (block, data_type) = number.split_at(number.find(char::is_alphabetic).unwrap_or(0));
        let scale = BlockScale::new(parse_number("MX block", block)?, data_type.parse()?);
        gemm.encodings[input].block_scale = Some(scale);
        word
    } else if let Some(mode) = after("streamk").and_then(StreamK::named) {
        gemm.stream_k = mode;
        "streamk"
    } else if let Some(language) = after("language").and_then(KernelLanguage::named) {
        gemm.kernel_language = language;
        "language"
    } else if let Some(metric) = after("metric").and_then(PerformanceMetric::named) {
        gemm.performance_metric = metric;
        "metric"
    } else {
        return Ok(None);
    };
    Ok(Some(subject))
}

fn parse_class(class: &str) -> Result<f64> {
    match class {
        "0" => Ok(0.0),
        "1" => Ok(1.0),
        "x" => Ok(OTHER_SCALAR),
        _ => Err(invalid!("alpha and beta are keyed as 0, 1 or X, not `{class}`")),
    }
}
