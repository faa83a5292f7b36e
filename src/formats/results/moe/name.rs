//! The name of a config file, which is all that says which layer and device the file is for:
//! `E=8,N=14336,device_name=NVIDIA_H200,dtype=fp8_w8a8,block_shape=[128,128]_down.json`.

use super::Host;
use crate::error::Result;
use crate::space::is_identifier;
use crate::{Problem, Value};

/// The primitive of a mixture-of-experts layer.
pub(super) const MOE: &str = "moe";
/// The primitive of a dense product with block scales, whose files have `K` and no `E`.
pub(super) const DENSE: &str = "block_gemm";
const TOKENS: &str = "tokens";
/// The fields that may follow the device, in their order.
const SUFFIXES: [&str; 4] = ["dtype", "block_shape", "backend", "per_channel_quant"];
pub(super) const OTHER_KIND: &str =
    "configs of a kind of layer that only the other tool has files for";

/// A layer, which is a problem once it has a token count.
pub(super) struct Layer {
    pub primitive: String,
    fields: Vec<(String, Value)>,
    pub device: String,
    /// The fields of a file's name that finddb does not know, each after its comma.
    pub suffix: String,
}

impl Layer {
    pub fn of_name(name: &str) -> Option<Self> {
        let stem = without_copy_marks(&name[..name.rfind(".json")?]);
        let (stem, is_down) = stem.strip_suffix("_down").map_or((stem, false), |it| (it, true));
        // The block shape's brackets hold the only comma that does not end a field.
        let stem = match stem.split_once('[').and_then(|it| Some((it.0, it.1.split_once(']')?))) {
            Some((start, (sizes, end))) => {
                [start, &sizes.replace(' ', "").replace(',', "x"), end].concat()
            }
            None => stem.to_owned(),
        };
        let (mut fields, mut device, mut suffix) = (Vec::new(), None, String::new());
        for field in stem.split(',') {
            let (name, text) = field.trim().split_once('=').filter(|it| is_identifier(it.0))?;
            if name == "device_name" {
                device = Some(spell(text));
                continue;
            }
            // No host writes a space there, so someone has added words to the name.
            if text.contains(char::is_whitespace) {
                return None;
            }
            if !SUFFIXES.contains(&name) && !["E", "N", "K"].contains(&name) {
                suffix += &format!(",{name}={text}");
            }
            let value = match text {
                "True" | "False" => Value::from(text == "True"),
                _ => text.parse::<i64>().map_or_else(|_| text.into(), Value::from),
            };
            fields.push((name.to_owned(), value));
        }
        fields.extend(is_down.then(|| ("down".to_owned(), true.into())));
        let has = |name| fields.iter().any(|it| it.0 == name && it.1.as_int().is_some());
        let primitive = [("E", MOE), ("K", DENSE)].into_iter().find(|it| has(it.0) && has("N"))?.1;
        Some(Self { primitive: primitive.to_owned(), fields, device: device?, suffix })
    }

    /// Returns the layer of a problem that the user names in place of the file's name.
    pub fn of_problem(problem: &Problem, device: String) -> Option<Self> {
        let fields = problem.fields()?.iter().filter(|(name, _)| *name != TOKENS);
        let fields = fields.map(|(name, value)| (name.to_owned(), value.clone())).collect();
        Some(Self {
            primitive: problem.primitive().to_owned(),
            fields,
            device,
            suffix: String::new(),
        })
    }

    pub fn problem(&self, tokens: i64) -> Result<Problem> {
        let fields = self.fields.iter().map(|(name, value)| (&**name, value.clone()));
        Problem::new(&self.primitive, fields.chain([(TOKENS, tokens.into())]))
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.fields.iter().find(|it| it.0 == name).map(|it| &it.1)
    }

    /// Returns the name under which a host looks for the layer's file, or why there is none.
    pub fn name(&self, host: Host) -> Result<String, &'static str> {
        let is_on = |name| self.get(name).is_some_and(|it| *it != Value::from(false));
        let foreign = if host == Host::Vllm { "per_channel_quant" } else { "backend" };
        let lacks_blocks = self.primitive == DENSE && !is_on("block_shape");
        if is_on(foreign) || (host == Host::Vllm && lacks_blocks) {
            return Err(OTHER_KIND);
        }
        let sizes = if self.primitive == MOE { ["E", "N"] } else { ["N", "K"] };
        let mut name = String::new();
        for size in sizes {
            let value = self.get(size).and_then(Value::as_int).ok_or(super::NO_LAYER)?;
            name += &format!("{size}={value},");
        }
        let device = match host {
            Host::Vllm if self.device.split([' ', '_']).any(|word| word == "H200") => "NVIDIA_H200",
            _ => &self.device,
        };
        name += &format!("device_name={}", spell(device));
        for field in SUFFIXES.into_iter().filter(|it| is_on(it)) {
            let text = self.get(field).map(Value::to_string).unwrap_or_default();
            let comma = if host == Host::Vllm { "," } else { ", " };
            name += &match field {
                "block_shape" => format!(",{field}=[{}]", text.replace('x', comma)),
                "per_channel_quant" => format!(",{field}=True"),
                _ => format!(",{field}={text}"),
            };
        }
        Ok(name + &self.suffix + if is_on("down") { "_down.json" } else { ".json" })
    }
}

/// Spells a product as the hosts do in a file's name.
pub(super) fn spell(product: &str) -> String {
    product.trim().replace(|c: char| c.is_whitespace() || c == '/', "_")
}

/// Removes what browsers and file managers add to the name of a copy, such as ` (1)`, ` - Copy`
/// and ` copy 2`.
fn without_copy_marks(stem: &str) -> &str {
    let stem = stem.strip_prefix("Copy of ").unwrap_or(stem);
    let lower = stem.to_ascii_lowercase();
    let marks = [" - copy", " copy", "(copy"].into_iter().filter_map(|mark| lower.find(mark));
    let mut stem = stem[..marks.min().unwrap_or(stem.len())].trim_end();
    while let Some((start, number)) = stem.strip_suffix(')').and_then(|it| it.rsplit_once('('))
        && number.parse::<u32>().is_ok()
    {
        stem = start.trim_end();
    }
    stem
}

pub(super) fn tokens_of(problem: &Problem) -> Option<i64> {
    problem.fields()?.get(TOKENS)?.as_int()
}
