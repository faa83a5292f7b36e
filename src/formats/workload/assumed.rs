//! Supplies what a list of sizes leaves out, from the options or else from its file's name.

use super::Workload;
use crate::error::{Result, invalid};
use crate::gemm::{BlockScale, ProblemFactory, Scale};
use crate::{DataType, Gemm};

pub(super) struct Assumed<'a> {
    options: &'a ProblemFactory,
    /// The words of the file's name, in lower case.
    words: Vec<String>,
}

/// How the inputs of one of AITER's quantised GEMMs are scaled and stored.
#[derive(Clone, Copy)]
pub(super) struct Quantisation {
    /// Without block scales, there is a scale for each token and for each output.
    block_scale: Option<BlockScale>,
    is_shuffled: bool,
}

impl Quantisation {
    pub fn apply(self, gemm: &mut Gemm) {
        gemm.encodings.iter_mut().for_each(|it| it.block_scale = self.block_scale);
        gemm.encodings[0].swizzled = self.is_shuffled;
        if self.block_scale.is_none() {
            (gemm.epilogue.scale_a, gemm.epilogue.scale_b) = (Scale::Vector, Scale::Vector);
            gemm.alpha_type = Some(DataType::F32);
        }
    }
}

/// Whether a word gives the bits of activations and weights, as `a8w8` and `w4a16` do.
fn gives_bits(word: &str) -> bool {
    let letters: String = word.chars().filter(|c| !c.is_ascii_digit()).collect();
    let ends_in_digit = word.ends_with(|c: char| c.is_ascii_digit());
    matches!(&*letters, "aw" | "wa") && ends_in_digit && word.len() > 3
}

impl<'a> Assumed<'a> {
    pub fn new(name: &str, options: &'a ProblemFactory) -> Self {
        let file = name.rsplit('/').next().unwrap_or_default().to_ascii_lowercase();
        let words = file.split(|c: char| !c.is_ascii_alphanumeric()).map(String::from).collect();
        Self { options, words }
    }

    fn has(&self, word: &str) -> bool {
        self.words.iter().any(|it| it == word)
    }

    /// Returns the type of the inputs, and remarks on it unless an option gave it.
    pub fn data_type(&self, workload: &mut Workload) -> Result<DataType> {
        if let Some(given) = self.options.data_type("type") {
            workload.took_options = true;
            return Ok(given);
        }
        // Types with no digit in their name, such as `double`, are also ordinary words.
        let typed = self.words.iter().filter(|word| word.ends_with(|c: char| c.is_ascii_digit()));
        let mut types = typed.filter(|it| it.len() > 2).filter_map(|it| DataType::spelt(it).ok());
        let is_unclear = |word: &&String| {
            gives_bits(word) || ["int4", "mxfp4", "nvfp4", "mxfp8"].contains(&word.as_str())
        };
        let taken = match self.words.iter().find(is_unclear).map(String::as_str) {
            _ if self.has("a4w4") => DataType::F4,
            _ if self.has("a8w8") => {
                let usual = if self.has("blockscale") { DataType::F8 } else { DataType::I8 };
                types.find(|it| it.size() == 1).unwrap_or(usual)
            }
            Some(word) => types.find(|it| it.size() == 1).ok_or_else(|| {
                invalid!("the file's name says `{word}`, and no column gives a type: pass --type")
            })?,
            None => types.next().unwrap_or(DataType::F32),
        };
        workload.remarks.insert(format!("it names no type: taking {taken}; see --type"));
        Ok(taken)
    }

    /// Returns the transposes as in a key, and remarks on them unless an option gave them.
    pub fn transposes(&self, workload: &mut Workload) -> String {
        if let Some(given) = self.options.identifier() {
            workload.took_options = true;
            return given.transposes.map(|on| if on { "T" } else { "N" }).concat();
        }
        let named =
            self.words.iter().find(|word| ["nn", "nt", "tn", "tt"].contains(&word.as_str()));
        let taken = named.map_or("NN".to_owned(), |word| word.to_ascii_uppercase());
        let remark = format!("it names no transposes: taking {taken}; see --problem-identifier");
        workload.remarks.insert(remark);
        taken
    }

    /// AITER keeps a table for each kind of quantised GEMM, and only the table's name tells which.
    pub fn quantisation(&self, input: DataType, has_weight_type: bool) -> Option<Quantisation> {
        let block_scale = match input {
            DataType::F4 => Some(BlockScale::new(32, DataType::E8)),
            _ if self.has("mxscale") => Some(BlockScale::new(128, DataType::E8)),
            _ => self.has("blockscale").then(|| BlockScale::new(128, DataType::F32)),
        };
        let is_quantised = has_weight_type || self.has("a8w8") || self.has("a4w4");
        let quantisation = Quantisation { block_scale, is_shuffled: self.has("bpreshuffle") };
        (is_quantised && input.size() == 1).then_some(quantisation)
    }
}
