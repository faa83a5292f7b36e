//! AITER's tuned tables: CSV with the winner for each GEMM, or each fused MoE layer, on each device.
//!
//! A row's note holds its table's usual name and all its cells, since versions differ in their
//! columns.

use itertools::Itertools;
use serde_json::{Map, Value as Json, json};

use super::Format;
use super::output::{Output, is_plain};
use super::sink::{Key, Sink};
use super::traits::{Probe, Reader, Writer};
use crate::error::{Result, invalid, require};
use crate::formats::text::{Input, cells};
use crate::formats::workload::Workload;
use crate::formats::workload::field_names::{is_among, plain_name};
use crate::formats::workload::table::{self, Table, value_of};
use crate::gemm::ProblemFactory;
use crate::problem::excerpt;
use crate::record::{Measurement, RowId, stored_text};
use crate::space::is_identifier;
use crate::{Config, Target};

/// The columns that say which device a row is for, and how its winner did.
const NOT_CONFIG: &str = "gfx cunum libtype us us1 us2 tflops bw errratio err1 err2";
/// The columns that name a winner, wherever they stand.
const WINNER: &str =
    "solidx kernelid splitk kernelname tag blockm maxm ksplit kernelname1 kernelname2 run1stage";
/// The columns that AITER spells in mixed case.
const MIXED_CASE: &str =
    "B M N K scaleAB kernelId splitK kernelName errRatio kernelName1 kernelName2";
/// The words of a quantised table's name, in their order. Only the name tells such tables apart.
const KINDS: [&str; 6] = ["asm", "a8w8", "a4w4", "blockscale", "mxscale", "bpreshuffle"];
/// The architectures that AITER itself assumes for a row that has only a count of compute units.
const ARCHITECTURES: [(u32, &str); 3] = [(80, "gfx942"), (304, "gfx942"), (256, "gfx950")];

/// Returns how many of a header's columns come before those of the winner, if it is AITER's.
fn key_width(names: &[String]) -> Option<usize> {
    let plain: Vec<_> = names.iter().map(|name| plain_name(name)).collect();
    let has = |name: &str| plain.iter().any(|it| it == name);
    let first_of = |list| plain.iter().position(|name| is_among(name, list));
    if has("token") && has("modeldim") {
        return first_of("blockm maxm");
    }
    let is_tuned = has("solidx") || has("kernelid") || has("splitk") && has("us");
    let is_gemm = is_tuned && ["m", "n", "k"].into_iter().all(has) && !has("transa");
    first_of("libtype solidx kernelid splitk").filter(|_| is_gemm)
}

pub(crate) struct TableReader;

impl Reader for TableReader {
    fn recognise(&self, line: &Probe<'_>) -> Option<usize> {
        key_width(&line.cells).map(|_| 1)
    }

    fn slot(&self, row: &Measurement) -> Option<String> {
        let (table, cells) = read_note(row)?;
        Some(format!("{table} {:?}", tag_of(cells)))
    }

    fn read(&self, input: Input<'_>, sink: &mut Sink<'_>) -> Result<()> {
        let (options, mut workload) = (ProblemFactory::new(), Workload::default());
        let mut gemms = Table::new(sink.base_name(), &options);
        let mut header: Option<Header> = None;
        sink.each_line(input, |sink, line, text| {
            let mut cells =
                table::split(text, text).ok_or_else(|| invalid!("a quote is not closed"))?;
            if let Some(key_width) = key_width(&cells) {
                gemms.set_header(&cells, &mut workload);
                header = None;
                header = Some(Header::new(cells, key_width, sink.base_name())?);
                sink.skip(line, "headers");
                return Ok(());
            }
            let header = header.as_ref().ok_or_else(|| invalid!("there is no header above it"))?;
            let width = header.names.len();
            while cells.len() > width && cells.pop_if(|cell| cell.is_empty()).is_some() {}
            // AITER reads its tables with pandas, which lets a row leave out its last cells.
            if cells.len() >= header.min_width() && !sink.may_be_cut {
                cells.resize(width.max(cells.len()), String::new());
            }
            require!(cells.len() == width, "{} values, but the header has {width}", cells.len());
            let cells = header.tidy(cells, cells::separator_of(text))?;
            let problem = if header.table.contains("moe") {
                table::moe_layer(header.described(&cells, false))?
            } else {
                gemms.read_row(&cells, &mut workload)?.problem
            };
            let row = header.row(&cells, sink)?;
            sink.record(line, problem.key(), Key::None, vec![row])
        })
    }
}

fn is_described((name, cell): &(&str, &str)) -> bool {
    is_identifier(name) && !cell.is_empty() && !is_among(&plain_name(name), NOT_CONFIG)
}

struct Header {
    names: Vec<String>,
    key_width: usize,
    /// The name that AITER gives a table of this kind.
    table: String,
}

impl Header {
    fn new(mut names: Vec<String>, key_width: usize, file: &str) -> Result<Self> {
        while names.pop_if(|name| name.is_empty()).is_some() {}
        // One table of batched GEMMs spells its sizes in lower case.
        let keeps_sizes = file.contains("mxscale");
        for name in &mut names {
            let mut known = MIXED_CASE.split(' ').filter(|it| !keeps_sizes || it.len() > 1);
            let known = known.find(|it| it.eq_ignore_ascii_case(&name.replace([' ', '-'], "")));
            *name = known.map_or(name.to_ascii_lowercase().replace([' ', '-'], "_"), String::from);
        }
        require!(names.iter().all_unique(), "the header repeats a column");
        let has = |name: &str| names.iter().any(|it| it.eq_ignore_ascii_case(name));
        let file = file.to_ascii_lowercase();
        let is_named = |word: &&str| file.split(|c: char| !c.is_alphanumeric()).contains(word);
        let mut kind = KINDS.into_iter().filter(is_named).join("_");
        let table = if has("max_m") {
            "tuned_grouped_fmoe.csv".to_owned()
        } else if has("token") {
            format!("tuned_{}.csv", if has("shared_expert_id") { "fhmoe" } else { "fmoe" })
        } else {
            if has("dtype") || kind.is_empty() && is_named(&"bf16") {
                "bf16".clone_into(&mut kind);
            } else if has("q_dtype_w") && !kind.contains("w8") && !kind.contains("w4") {
                kind = ["a8w8", &kind].join("_").trim_end_matches('_').to_owned();
            }
            require!(
                ["bf16", "a8w8", "a4w4"].iter().any(|it| kind.contains(it)),
                "no column gives the type, so the file's name must, as a8w8_tuned_gemm.csv does"
            );
            format!("{kind}_tuned{}_gemm.csv", if has("b") { "_batched" } else { "" })
        };
        Ok(Self { names, key_width, table })
    }

    /// A row must reach its time, or else the last column.
    fn min_width(&self) -> usize {
        self.names.iter().position(|name| name == "us").map_or(self.names.len(), |at| at + 1)
    }

    fn pairs<'a>(&'a self, cells: &'a [String]) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.names.iter().zip(cells).map(|(name, cell)| (&**name, &**cell))
    }

    /// Returns the cells that describe the winner, or else those that describe an MoE layer. Versions
    /// add columns to MoE tables, and such a column is told by its place.
    fn described<'a>(
        &'a self,
        cells: &'a [String],
        of_winner: bool,
    ) -> impl Iterator<Item = (&'a str, &'a str)> {
        let is_winner = |at: usize, name: &str| {
            let is_later = self.table.contains("moe") && at >= self.key_width;
            is_among(name, WINNER) || is_later && !is_among(name, table::OF_MOE_LAYERS)
        };
        let pairs = self.pairs(cells).enumerate();
        let pairs = pairs.filter(move |(at, it)| is_winner(*at, &plain_name(it.0)) == of_winner);
        pairs.map(|it| it.1).filter(is_described)
    }

    /// Undoes what a spreadsheet does to cells, since AITER compares them as they are written.
    fn tidy(&self, cells: Vec<String>, separator: char) -> Result<Vec<String>> {
        let tidy = |(name, cell): (&String, String)| {
            let lower = cell.to_ascii_lowercase();
            Ok(match &*lower {
                "true" => "True".to_owned(),
                "false" => "False".to_owned(),
                _ if name.starts_with("kernelName") => cell,
                _ if cell.contains(',') => cells::number(name, &cell, separator)?.to_string(),
                _ if is_among(name, "gfx libtype") || lower.starts_with("torch.") => lower,
                _ => cell,
            })
        };
        self.names.iter().zip(cells).map(tidy).collect()
    }

    fn row(&self, cells: &[String], sink: &mut Sink<'_>) -> Result<Measurement> {
        let get = |name| {
            let mut pairs = self.pairs(cells);
            pairs.find(|it| plain_name(it.0) == name && !it.1.is_empty()).map(|it| it.1)
        };
        let units = get("cunum").map(|text| {
            let units = text.strip_suffix(".0").unwrap_or(text).parse();
            units.map_err(|_| invalid!("cu_num `{}` is not a whole number", excerpt(text)))
        });
        let units = units.transpose()?.unwrap_or(0);
        let usual = ARCHITECTURES.iter().find(|it| it.0 == units).map(|it| it.1);
        let arch = get("gfx").or(usual).unwrap_or_default();
        let is_arch = arch.is_empty() || arch.starts_with("gfx");
        require!(is_arch, "gfx is `{}`, not an architecture such as gfx942", excerpt(arch));
        let microseconds = get("us").map(|it| cells::number("us", it, ',')).transpose()?;
        let winner = self.described(cells, true);
        let config = Config::new(winner.map(|(name, cell)| (name, value_of(cell))));
        let columns: Map<_, _> =
            self.pairs(cells).map(|it| (it.0.to_owned(), it.1.into())).collect();
        let note = json!({ "table": self.table, "cells": columns });
        Ok(Measurement {
            target: sink.target(Target::new(arch, units, "")),
            solver: get("libtype").map_or("AITER".to_owned(), |it| format!("AITER_{it}")).into(),
            config: Some(stored_text(&config)),
            time_ms: microseconds.map(|it| it / 1000.0),
            note: Format::Aiter.note(&note.to_string()),
            ..Measurement::default()
        })
    }
}

type Cells = Vec<(String, String)>;

/// Returns the name of a row's table, and its cells.
fn read_note(row: &Measurement) -> Option<(String, Cells)> {
    let note: Json = serde_json::from_str(Format::Aiter.read_note(row)?).ok()?;
    let cells = note["cells"].as_object()?.iter();
    let cells = cells.map(|(name, cell)| Some((name.clone(), cell.as_str()?.to_owned())));
    Some((note["table"].as_str()?.replace('/', "_"), cells.collect::<Option<_>>()?))
}

/// A row with a tag is a fallback, and has a key of its own.
fn tag_of(cells: Cells) -> Option<String> {
    cells.into_iter().find(|it| it.0 == "_tag" && !it.1.is_empty()).map(|it| it.1)
}

/// Holds the rows until the end, because the header has the columns of all of them. One table
/// holds any number of devices.
#[derive(Default)]
pub(crate) struct TableWriter {
    table: String,
    rows: Vec<(RowId, Cells)>,
}

impl Writer for TableWriter {
    fn refusal(&self, _: &str, row: &Measurement) -> Option<&'static str> {
        let Some((_, cells)) = read_note(row) else {
            return Some("measurements of solvers that AITER does not know");
        };
        let mut texts = cells.iter().flat_map(|(name, cell)| [name, cell]);
        let fits = texts.all(|it| it.parse::<f64>().is_ok() || is_plain(it, &[]));
        (!fits).then_some("results with a name that a spreadsheet would run")
    }

    fn file_of(&self, _: &str, row: &Measurement) -> String {
        read_note(row).map(|(table, _)| table).unwrap_or_default()
    }

    fn write(&mut self, _: &str, mut rows: Vec<&Measurement>, out: &mut Output) -> Result<()> {
        // AITER refuses a table that repeats a key.
        out.keep_first(&mut rows, |row| {
            (&row.target.arch, row.target.units, read_note(row).and_then(|it| tag_of(it.1)))
        });
        for row in rows {
            let (table, mut cells) = read_note(row).unwrap_or_default();
            // The import may have filed the row under another device than its cells name.
            for (name, cell) in cells.iter_mut().filter(|_| row.target.arch.starts_with("gfx")) {
                match &**name {
                    "gfx" => cell.clone_from(&row.target.arch),
                    "cu_num" if row.target.units > 0 => *cell = row.target.units.to_string(),
                    _ => {}
                }
            }
            self.table = table;
            self.rows.push((row.id, cells));
            out.count(1);
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>, out: &mut Output) -> Result<String> {
        self.rows.sort();
        // A column that only some rows have goes after the one that it follows in those rows.
        let mut names: Vec<&str> = Vec::new();
        for (_, cells) in &self.rows {
            let mut next = 0;
            for (name, _) in cells {
                let at = names.iter().position(|it| it == name);
                names.splice(next..next, at.is_none().then_some(&**name));
                next = at.unwrap_or(next) + 1;
            }
        }
        writeln!(out, "{}", names.iter().map(|it| quoted(it)).join(","))?;
        for (_, cells) in &self.rows {
            let get = |name: &str| cells.iter().find(|it| it.0 == name).map(|it| &*it.1);
            let units = get("cu_num").and_then(|it| it.parse().ok());
            // A missing cell gets what AITER fills in when it merges tables.
            let filler = |name: &str| match name {
                "gfx" => ARCHITECTURES.iter().find(|it| Some(it.0) == units).map_or("", |it| it.1),
                "bias" | "scaleAB" | "bpreshuffle" => "False",
                _ if is_among(name, "_tag libtype q_dtype_w kernelName us") => "",
                _ => "0",
            };
            let mut line = names.iter().map(|name| quoted(get(name).unwrap_or(filler(name))));
            writeln!(out, "{}", line.join(","))?;
        }
        Ok(self.table.clone())
    }
}

fn quoted(cell: &str) -> String {
    if cell.contains([',', '"']) {
        format!("\"{}\"", cell.replace('"', "\"\""))
    } else {
        cell.into()
    }
}
