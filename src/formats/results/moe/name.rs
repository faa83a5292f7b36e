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

/// A layer, which is a problem once it has a token count.
pub(super) struct Layer {
    pub primitive: String,
    fields: Vec<(String, Value)>,
    pub device: String,
}

impl Layer {
    pub fn of_name(name: &str) -> Option<Self> {
        let stem = &name[..name.rfind(".json")?];
        let (stem, is_down) = stem.strip_suffix("_down").map_or((stem, false), |it| (it, true));
        // The block shape's brackets hold the only comma that does not end a field.
        let stem = match stem.split_once('[').and_then(|it| Some((it.0, it.1.split_once(']')?))) {
            Some((start, (sizes, end))) => {
                [start, &sizes.replace(' ', "").replace(',', "x"), end].concat()
            }
            None => stem.to_owned(),
        };
        let (mut fields, mut device) = (Vec::new(), None);
        for field in stem.split(',') {
            let (name, text) = field.split_once('=').filter(|(name, _)| is_identifier(name))?;
            let value = match text {
                "True" | "False" => Value::from(text == "True"),
                _ => text.parse::<i64>().map_or_else(|_| text.into(), Value::from),
            };
            match name {
                "device_name" => device = Some(text.to_owned()),
                _ => fields.push((name.to_owned(), value)),
            }
        }
        fields.extend(is_down.then(|| ("down".to_owned(), true.into())));
        let has = |name| fields.iter().any(|it| it.0 == name && it.1.as_int().is_some());
        let primitive = [("E", MOE), ("K", DENSE)].into_iter().find(|it| has(it.0) && has("N"))?.1;
        Some(Self { primitive: primitive.to_owned(), fields, device: device? })
    }

    /// Returns the layer of a problem that the user names in place of the file's name.
    pub fn of_problem(problem: &Problem, device: String) -> Option<Self> {
        let fields = problem.fields()?.iter().filter(|(name, _)| *name != TOKENS);
        let fields = fields.map(|(name, value)| (name.to_owned(), value.clone())).collect();
        Some(Self { primitive: problem.primitive().to_owned(), fields, device })
    }

    pub fn problem(&self, tokens: i64) -> Result<Problem> {
        let fields = self.fields.iter().map(|(name, value)| (&**name, value.clone()));
        Problem::new(&self.primitive, fields.chain([(TOKENS, tokens.into())]))
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.fields.iter().find(|it| it.0 == name).map(|it| &it.1)
    }

    /// Whether the layer has a field that [`name`](Self::name) does not write.
    pub fn has_other_fields(&self) -> bool {
        let known =
            |name: &str| SUFFIXES.contains(&name) || ["E", "N", "K", "down"].contains(&name);
        self.fields.iter().any(|(name, _)| !known(name))
    }

    /// Returns the name under which a host looks for the layer's file, or why there is none.
    pub fn name(&self, host: Host) -> Result<String, &'static str> {
        let is_on = |name| self.get(name).is_some_and(|it| *it != Value::from(false));
        let foreign = if host == Host::Vllm { "per_channel_quant" } else { "backend" };
        if is_on(foreign) {
            return Err("configs of a kind of layer that only the other tool has files for");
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
        name += &format!("device_name={}", device.replace([' ', '/'], "_"));
        for field in SUFFIXES.into_iter().filter(|it| is_on(it)) {
            let text = self.get(field).map(Value::to_string).unwrap_or_default();
            let comma = if host == Host::Vllm { "," } else { ", " };
            name += &match field {
                "block_shape" => format!(",{field}=[{}]", text.replace('x', comma)),
                "per_channel_quant" => format!(",{field}=True"),
                _ => format!(",{field}={text}"),
            };
        }
        Ok(name + if is_on("down") { "_down.json" } else { ".json" })
    }
}

pub(super) fn tokens_of(problem: &Problem) -> Option<i64> {
    problem.fields()?.get(TOKENS)?.as_int()
}
