//! Tables with a GEMM in each row.

use super::{Assumed, Call, Workload, has_content, log_line};
use crate::error::{Result, invalid, require};
use crate::formats::text::{Lines, cells};
use crate::formats::workload::blas::{Dialect, Fields, number, plain_name};
use crate::gemm::{ProblemFactory, Scale};
use crate::problem::excerpt;
use crate::units::parse_switch;
use crate::{DataType, Gemm, Problem};

/// The first line of hipBLASLt's tuning file.
fn is_version(line: &str) -> bool {
    line.trim_start_matches('"').to_ascii_lowercase().starts_with("git version")
}

fn is_header(cells: &[String]) -> bool {
    ["m", "n", "k"].iter().all(|size| cells.iter().any(|cell| plain_name(cell) == *size))
}

fn split(line: &str) -> Result<Vec<String>> {
    let cells = cells::split(line, cells::separator_of(line));
    Ok(cells
        .ok_or_else(|| invalid!("a quote is not closed"))?
        .into_iter()
        .map(|cell| cell.trim().to_owned())
        .collect())
}

/// How many lines stand above the table, if these are the first lines of one.
pub(super) fn titles(head: &[&str]) -> Option<usize> {
    const MAX_TITLES: usize = 4;
    let cells = |line: &str| split(line).unwrap_or_default();
    let first = head.first()?;
    let sizes = cells(first).iter().take_while(|cell| cell.parse::<f64>().is_ok()).count();
    if is_version(first) || sizes >= 3 {
        return Some(0);
    }
    let at = head.iter().take(MAX_TITLES + 1).position(|line| is_header(&cells(line)))?;
    // A problem above the header must not be lost as a title.
    head[..at]
        .iter()
        .all(|line| line.parse::<Problem>().is_err() && !line.contains(" -"))
        .then_some(at)
}

pub(super) fn read(
    name: &str,
    mut lines: Lines<'_>,
    mut titles: usize,
    options: &ProblemFactory,
    workload: &mut Workload,
) -> Result<()> {
    let assumed = Assumed::new(name, options);
    let mut table = Table { assumed, options, header: Vec::new(), bare_width: None };
    while let Some(line) = lines.next_line()? {
        let text = line.text.trim();
        if has_content(text) && titles > 0 {
            titles -= 1;
            workload.remarks.insert(format!("passed over `{}`, above the header", excerpt(text)));
        } else if has_content(text) && !is_version(text) {
            let row = line.text.trim_matches(' ');
            table.read_row(row, workload).map_err(|cause| line.error(cause))?;
        }
    }
    Ok(())
}

struct Table<'a> {
    assumed: Assumed,
    options: &'a ProblemFactory,
    header: Vec<String>,
    /// The cells in the first row, if there is no header.
    bare_width: Option<usize>,
}

impl Table<'_> {
    fn read_row(&mut self, line: &str, workload: &mut Workload) -> Result<()> {
        let mut cells = split(line)?;
        let is_data = cells.iter().any(|cell| cell.parse::<f64>().is_ok());
        let width = if is_data { self.header.len() } else { 0 };
        while cells.len() > width && cells.pop_if(|cell| cell.is_empty()).is_some() {}
        if !is_data && is_header(&cells) {
            self.header = cells;
            return Ok(());
        }
        if self.header.is_empty() {
            return self.read_bare(&cells, workload);
        }
        require!(
            cells.len() == self.header.len(),
            "{} values, but the header has {}",
            cells.len(),
            self.header.len()
        );
        // Beside `;` or tabs, a spreadsheet writes a decimal comma.
        let cells: Vec<_> = cells.iter().map(|cell| cell.replace(',', ".")).collect();
        let fields =
            Fields::new(self.header.iter().zip(&cells).map(|(name, cell)| (&**name, &**cell)));
        // The header decides, since an empty cell must not turn its row into a layer, which swaps M
        // and N.
        let is_transpose = |name: &String| ["transa", "transb"].contains(&&*plain_name(name));
        if self.header.iter().any(is_transpose) {
            let has_type = ["atype", "precision"].iter().any(|name| fields.get(name).is_some());
            if has_type {
                return log_line::add(&fields, Dialect::Recorded, workload);
            }
            require!(fields.get("btype").is_none(), "there is a type for B, but none for A");
            let data_type = self.data_type(&fields, workload)?;
            let fields = fields.with("precision", data_type.name());
            return log_line::add(&fields, Dialect::Recorded, workload);
        }
        self.read_layer(&fields, workload)
    }

    /// `M,N,K` or `M,N,batch,K`, as Tensile orders them.
    fn read_bare(&mut self, cells: &[String], workload: &mut Workload) -> Result<()> {
        let width = *self.bare_width.get_or_insert(cells.len());
        require!(cells.len() == width, "{} values, but the first row has {width}", cells.len());
        let sizes =
            cells.iter().map(|cell| number("the size", cell)).collect::<Result<Vec<_>>>()?;
        let gemm = match sizes[..] {
            [m, n, k] => Gemm::new(m, n, k),
            [m, n, batch, k] => Gemm::new(m, n, k).with_batch(batch),
            _ => return Err(invalid!("with no header, a row is M,N,K or M,N,batch,K")),
        };
        let Assumed { data_type, transposes } = &self.assumed;
        self.assumed.remark_on_type(self.options, workload);
        self.assumed.remark_on_transposes(self.options, workload);
        let gemm = gemm.with_transposes(transposes.starts_with('T'), transposes.ends_with('T'));
        workload.calls.push(Problem::try_from(gemm.with_data_type(*data_type))?.into());
        Ok(())
    }

    fn data_type(&self, fields: &Fields<'_>, workload: &mut Workload) -> Result<DataType> {
        let named = ["qdtypew", "dtype", "type"].iter().find_map(|name| fields.get(name));
        if named.is_none() {
            self.assumed.remark_on_type(self.options, workload);
        }
        named.map_or(Ok(self.assumed.data_type), DataType::spelt)
    }

    /// A framework's linear layer: M tokens by K inputs, times N by K weights, all row-major.
    fn read_layer(&self, fields: &Fields<'_>, workload: &mut Workload) -> Result<()> {
        let unread = fields.describing_besides("m n k batchcount dtype callcount");
        workload.remarks.extend(unread.map(|name| {
            format!("passed over the column `{}`, which needs a column transA", excerpt(name))
        }));
        let size = |name| fields.number(name)?.ok_or_else(|| invalid!("{name} is missing"));
        let is_on = |name| fields.get(name).map_or(Ok(false), parse_switch);
        let input = self.data_type(fields, workload)?;
        let output = fields.get("outdtype").map_or(Ok(input), DataType::spelt)?;
        let mut gemm = Gemm::new(size("n")?, size("m")?, size("k")?)
            .with_batch(fields.number("b")?.or(fields.number("batchcount")?).unwrap_or(1))
            .with_transposes(true, false)
            .with_types([input, input, output]);
        if is_on("bias")? {
            gemm = gemm.with_bias(output);
        }
        if is_on("scaleab")? {
            gemm = gemm.with_scales(Scale::Scalar, Scale::Scalar);
        }
        gemm.encodings[0].swizzled = is_on("bpreshuffle")?;
        let count = fields.number("callcount")?.unwrap_or(1);
        workload.calls.push(Call { count, ..Problem::try_from(gemm)?.into() });
        Ok(())
    }
}
