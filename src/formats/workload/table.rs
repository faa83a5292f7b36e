//! Tables with a problem in each row: lists of shapes or MoE layers, and what the benchmarks print.

use super::assumed::Assumed;
use super::blas::{Dialect, Fields, is_grouped, number};
use super::field_names::{is_among, is_known, plain_name};
use super::{Call, Workload};
use crate::error::{Result, invalid, require};
use crate::formats::text::cells;
use crate::gemm::{ProblemFactory, Scale};
use crate::problem::excerpt;
use crate::units::parse_switch;
use crate::{DataType, Gemm, Problem, Value};

/// The fields that tables have further names for, beyond those of the benchmarks.
const COLUMNS: [(&str, &str); 8] = [
    ("batchcount", "b bs batchsize batches numbatches"),
    ("transa", "at ta atrans atranspose atransposed opa"),
    ("transb", "bt tb btrans btranspose btransposed opb"),
    ("layout", "trans transpose transposes transab"),
    ("precision", "type datatype intype indtype inputdtype"),
    ("dtype", "outtype outdtype outputdtype"),
    ("biasvector", "bias hasbias usebias"),
    ("callcount", "frequency freq occurrences numcalls"),
];
/// The columns in which AITER gives a row's device and its winner.
const AITER_COLUMNS: &str =
    "gfx cunum libtype solidx kernelid splitk kernelname us tflops bw errratio tag";
/// A column that has one of these words in its name labels a row or gives an outcome.
const LABELS: &str = "name label layer model network comment comments note notes remark remarks \
    description title id index no source tag unnamed gpu time latency ms us flops gflops tflops bandwidth bw speedup";
/// With one of these words in its name too, the column may describe the GEMM after all.
const NOT_LABELS: &str = "type dtype precision layout batch trans transpose stride scale bias \
    activation epilogue group groups quant";
/// The fields of a linear layer that mean the same whichever matrix is called A.
const OF_LAYERS: &str = "m n k batchcount precision ctype dtype computetype alpha beta biasvector \
    biastype activationtype callcount";
/// The columns in which AITER describes a fused MoE layer. The first five are its sizes.
pub(crate) const OF_MOE_LAYERS: &str = "token modeldim interdim expert topk acttype dtype qdtypea \
    qdtypew qtype useg1u1 doweightstage1 sharedexpertid hiddenpad intermediatepad gatemode";
/// A table with these columns lists MoE layers.
const MOE_SIGNS: &str = "token modeldim";

/// Returns the fused MoE layer that these columns and cells describe.
pub(crate) fn moe_layer<'c>(pairs: impl Iterator<Item = (&'c str, &'c str)>) -> Result<Problem> {
    let field = |(name, cell): (&str, &str)| {
        let (plain, lower) = (plain_name(name), cell.to_ascii_lowercase());
        let value = match &*lower {
            _ if OF_MOE_LAYERS.split(' ').take(5).any(|it| it == plain) => {
                i64::from(number::<u32>(name, cell)?).into()
            }
            "true" => "True".into(),
            "false" => "False".into(),
            _ => value_of(if lower.starts_with("torch.") { &lower } else { cell }),
        };
        Ok((name.to_ascii_lowercase().replace([' ', '-'], "_"), value))
    };
    Problem::new("aiter_moe", pairs.map(field).collect::<Result<Vec<_>>>()?)
}

pub(crate) fn value_of(cell: &str) -> Value {
    // pandas writes a whole number as `4.0` if its column has gaps.
    cell.strip_suffix(".0").unwrap_or(cell).parse::<i64>().map_or_else(|_| cell.into(), Value::from)
}

/// Splits a line by its `header`'s separator, since a cell may hold another. A line that lacks that
/// separator is split by its own.
pub(crate) fn split(line: &str, header: &str) -> Option<Vec<String>> {
    let usual =
        Some(cells::separator_of(header)).filter(|&it| line.contains(it) && !header.is_empty());
    // A row may begin with an empty cell, so a leading tab counts.
    let cells = cells::split(line.trim_matches(' '), usual.unwrap_or(cells::separator_of(line)))?;
    Some(cells.into_iter().map(|cell| cell.trim().to_owned()).collect())
}

/// Returns the number in a header's `[2]:transA`, by which hipblaslt-bench counts its solutions,
/// and the name after it.
pub(super) fn numbered(cell: &str) -> (Option<u64>, &str) {
    let parts = cell.trim_start().strip_prefix('[').and_then(|it| it.split_once("]:"));
    parts.map_or((None, cell), |(number, name)| (number.parse().ok(), name))
}

pub(super) fn is_header(cells: &[String]) -> bool {
    (has_columns(cells, "m n k") || has_columns(cells, MOE_SIGNS))
        && cells.iter().all(|cell| cell.parse::<f64>().is_err())
}

fn has_columns(header: &[String], names: &str) -> bool {
    names.split(' ').all(|name| header.iter().any(|cell| plain_name(numbered(cell).1) == name))
}

/// Whether a line starts with three numbers, as the rows of a table with no header do.
pub(super) fn is_bare_row(line: &str) -> bool {
    let cells = split(line, line).unwrap_or_default();
    cells.iter().take_while(|cell| cell.parse::<f64>().is_ok()).count() >= 3
}

struct Column {
    written: String,
    /// The plain name of the column's field, or `None` if the column does not describe the GEMM.
    field: Option<String>,
}

pub(crate) struct Table<'a> {
    assumed: Assumed<'a>,
    columns: Vec<Column>,
    /// The number of cells in the first row, if there is no header.
    bare_width: Option<usize>,
    is_moe: bool,
}

impl<'a> Table<'a> {
    /// The file's `name` and the `options` supply what the columns leave out.
    pub fn new(name: &str, options: &'a ProblemFactory) -> Self {
        let assumed = Assumed::new(name, options);
        Self { assumed, columns: Vec::new(), bare_width: None, is_moe: false }
    }

    /// The number of columns, which is zero until there is a header.
    pub fn width(&self) -> usize {
        self.columns.len()
    }

    pub fn set_header(&mut self, mut names: &[String], workload: &mut Workload) {
        while let [rest @ .., last] = names
            && last.is_empty()
        {
            names = rest;
        }
        let has_type_a = names.iter().any(|name| plain_name(name) == "atype");
        let (is_moe, mut is_outcome) = (has_columns(names, MOE_SIGNS), false);
        let column = |name: &String| {
            let written = numbered(name).1.to_owned();
            let (lower, plain) = (written.to_ascii_lowercase(), plain_name(&written));
            let synonym = COLUMNS.iter().find(|(_, others)| is_among(&plain, others));
            let field = match synonym {
                // PyTorch's `dtype` is the type of everything, and BLAS's `d_type` that of D.
                _ if lower == "dtype" && !has_type_a => "precision".to_owned(),
                Some((field, _)) => (*field).to_owned(),
                None => plain,
            };
            // The benchmarks print only measurements from their speed onwards.
            is_outcome |= is_among(&field, "hipblasltgflops rocblasgflops");
            is_outcome |= is_moe && is_among(&field, "blockm maxm");
            let has =
                |list| lower.split(|c: char| !c.is_alphanumeric()).any(|it| is_among(it, list));
            let is_read = match is_moe {
                true => field == "callcount" || is_among(&plain_name(&written), OF_MOE_LAYERS),
                false => is_known(&field) || is_among(&field, "layout qdtypew scaleab bpreshuffle"),
            };
            let is_ignored = !is_read && (is_outcome || is_among(&field, AITER_COLUMNS));
            let is_label = !is_read && (field.is_empty() || has(LABELS) && !has(NOT_LABELS));
            if is_label && !is_ignored && !field.is_empty() {
                let name = excerpt(&written);
                workload.remarks.insert(format!("the column `{name}` is no part of the GEMMs"));
            }
            Column { written, field: Some(field).filter(|_| !is_ignored && !is_label) }
        };
        self.columns = names.iter().map(column).collect();
        self.is_moe = is_moe;
    }

    pub fn read_row(&mut self, mut cells: &[String], workload: &mut Workload) -> Result<Call> {
        while let [rest @ .., last] = cells
            && last.is_empty()
            && cells.len() > self.width()
        {
            cells = rest;
        }
        if self.columns.is_empty() {
            return self.read_bare(cells, workload);
        }
        let (count, width) = (cells.len(), self.width());
        require!(count == width, "{count} values, but the header has {width}");
        let is_total = |it: &String| is_among(&it.to_ascii_lowercase(), "total totals average");
        require!(!cells.iter().any(is_total), "it sums up the other rows");
        // Beside `;` or tabs, a spreadsheet writes a decimal comma. Only alpha and beta are real
        // numbers, so elsewhere a comma may group thousands.
        let with_point = |(cell, column): (&String, &Column)| {
            let is_real = column.field.as_deref().is_some_and(|it| is_among(it, "alpha beta"));
            if is_grouped(cell) && !is_real { cell.clone() } else { cell.replace(',', ".") }
        };
        let cells: Vec<_> = cells.iter().zip(&self.columns).map(with_point).collect();
        if self.is_moe {
            return self.read_moe_layer(&cells);
        }
        // pandas writes a switch or a mode as `1.0` if its column has gaps.
        let cells = cells.iter().map(|cell| cell.strip_suffix(".0").unwrap_or(cell));
        let mut fields = Fields::default();
        for (Column { written, field }, cell) in self.columns.iter().zip(cells) {
            match field.as_deref() {
                Some("layout") => {
                    let is_pair = cell.len() == 2 && cell.chars().all(|c| "NTCntc".contains(c));
                    require!(is_pair, "{written} is `{}`, not NN, NT, TN or TT", excerpt(cell));
                    fields.add_column("transa", written, &cell[..1])?;
                    fields.add_column("transb", written, &cell[1..])?;
                }
                Some(field) => fields.add_column(field, written, cell)?,
                None => {}
            }
        }
        // The header decides, since an empty cell must not turn its row into a layer, which swaps M
        // and N.
        let mut names = self.columns.iter().filter_map(|column| column.field.as_deref());
        if !names.any(|name| is_among(name, "transa transb layout")) {
            return self.read_layer(fields, workload);
        }
        let is_typed = |it: &str| it.trim_start_matches("rocblas_").find("gemm") > Some(0);
        let has_type = fields.get("atype").or(fields.get("precision")).is_some();
        if !has_type && !fields.get("function").is_some_and(is_typed) {
            require!(fields.get("btype").is_none(), "there is a type for B, but none for A");
            let assumed = || self.assumed.data_type(workload).map(DataType::name);
            let data_type = fields.get("dtype").map_or_else(assumed, Ok)?;
            fields = fields.with("precision", data_type);
        }
        fields.call(Dialect::Recorded)
    }

    fn read_moe_layer(&self, cells: &[String]) -> Result<Call> {
        let (mut pairs, mut count) = (Vec::new(), 1);
        for (Column { written, field }, cell) in self.columns.iter().zip(cells) {
            match field.as_deref() {
                Some("callcount") => count = number(written, cell)?,
                Some(_) if !cell.is_empty() => pairs.push((&**written, &**cell)),
                Some(field) => require!(!is_among(field, MOE_SIGNS), "{written} is missing"),
                None => {}
            }
        }
        Ok(Call { count, ..moe_layer(pairs.into_iter())?.into() })
    }

    /// Reads `M,N,K` or `M,N,batch,K`, as Tensile orders them.
    fn read_bare(&mut self, cells: &[String], workload: &mut Workload) -> Result<Call> {
        let width = *self.bare_width.get_or_insert(cells.len());
        require!(cells.len() == width, "{} values, but the first row has {width}", cells.len());
        let sizes =
            cells.iter().map(|cell| number("the size", cell)).collect::<Result<Vec<_>>>()?;
        let gemm = match sizes[..] {
            [m, n, k] => Gemm::new(m, n, k),
            [m, n, batch, k] => Gemm::new(m, n, k).with_batch(batch),
            _ => return Err(invalid!("with no header, a row is M,N,K or M,N,batch,K")),
        };
        let transposes = self.assumed.transposes(workload);
        let gemm = gemm.with_transposes(transposes.starts_with('T'), transposes.ends_with('T'));
        Ok(Problem::try_from(gemm.with_data_type(self.assumed.data_type(workload)?))?.into())
    }

    /// Reads a framework's linear layer: M tokens by K inputs, times N by K weights, all row-major.
    /// In BLAS's terms the weights are A, transposed.
    fn read_layer(&self, mut fields: Fields<'_>, workload: &mut Workload) -> Result<Call> {
        let mut is_on = |name| fields.take(name).map_or(Ok(false), parse_switch);
        let (is_scaled, is_shuffled) = (is_on("scaleab")?, is_on("bpreshuffle")?);
        let weights = fields.take("qdtypew");
        let alike = fields.get("atype").filter(|it| fields.get("btype") == Some(*it));
        if let Some(both) = alike {
            _ = (fields.take("atype"), fields.take("btype"));
            fields = fields.with("precision", both);
        }
        if let Some(name) = fields.describing_besides(OF_LAYERS).next() {
            let name = excerpt(name);
            return Err(invalid!("the column `{name}` needs the columns transA and transB"));
        }
        let size = |name| fields.get(name).ok_or_else(|| invalid!("{name} is missing"));
        let (tokens, outputs) = (size("m")?, size("n")?);
        number::<u32>("m", tokens).and(number::<u32>("n", outputs))?;

        let (precision, output) = (fields.get("precision"), fields.get("dtype"));
        let input = match weights.or(precision) {
            Some(name) => DataType::spelt(name)?,
            None => self.assumed.data_type(workload)?,
        };
        let quantisation = self.assumed.quantisation(input, weights.is_some());
        let quantisation = quantisation.filter(|_| weights.is_some() || precision.is_none());
        // AITER's quantised GEMMs give bf16 unless they are told otherwise.
        let usual = quantisation.map(|_| weights.and(precision).unwrap_or("bf16"));
        let output = output.or(fields.get("ctype")).or(usual).unwrap_or(input.name());
        let bias_type = fields.get("biastype").unwrap_or(output);
        let fields = fields.with("m", outputs).with("n", tokens).with("transa", "T");
        let fields = fields.with("precision", input.name()).with("dtype", output);
        fields.with("biastype", bias_type).call_with(Dialect::Recorded, |gemm| {
            if let Some(quantisation) = quantisation {
                quantisation.apply(gemm);
            }
            if is_scaled && quantisation.is_none() {
                (gemm.epilogue.scale_a, gemm.epilogue.scale_b) = (Scale::Scalar, Scale::Scalar);
            }
            gemm.encodings[0].swizzled |= is_shuffled;
        })
    }
}
