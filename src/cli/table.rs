//! Lays tables and text out so that they fit a terminal. Nothing is cut off.

use std::io::IsTerminal;
use std::iter::repeat_n;
use std::os::fd::AsFd;

use terminal_size::terminal_size_of;
use textwrap::core::{Word, display_width};
use textwrap::{Options, WordSeparator, WordSplitter};

const GAP: usize = 2;
const INDENT: &str = "    ";
/// A figure leaves its row only if the first column would otherwise be narrower than this.
const MIN_FIRST: usize = 40;
/// A word of more bytes than this may be broken after a comma. A key is seldom as long.
const LONG_WORD: usize = 72;

/// Returns the terminal's width, or `None` if the stream goes to a pipe or a file.
pub(super) fn width(stream: impl AsFd + IsTerminal) -> Option<usize> {
    // A terminal that was never given a size reports none.
    stream.is_terminal().then(|| terminal_size_of(&stream).map_or(80, |it| it.0.0.into()))
}

/// Breaks a line between words, and indents the rest further than its start.
pub(super) fn wrap(line: &str, width: Option<usize>) -> String {
    let Some(width) = width.filter(|&it| display_width(line) > it) else { return line.to_owned() };
    let indent = " ".repeat(line.len() - line.trim_start().len() + GAP);
    // Keys and flags have dashes, at which they must not be split.
    let options = Options::new(width).word_splitter(WordSplitter::NoHyphenation);
    let options = options.word_separator(WordSeparator::Custom(words));
    textwrap::fill(line, options.subsequent_indent(&indent))
}

/// Splits a line at its spaces, and a long list such as a config after its commas too.
fn words(line: &str) -> Box<dyn Iterator<Item = Word<'_>> + '_> {
    let mut start = 0;
    Box::new(WordSeparator::AsciiSpace.find_words(line).flat_map(move |word| {
        let whole = &line[start..start + word.word.len() + word.whitespace.len()];
        start += whole.len();
        let is_list = word.word.len() > LONG_WORD;
        whole.split_inclusive(move |c| is_list && c == ',').map(Word::from)
    }))
}

/// Breaks a command before its flags, so that a shell still reads it as one.
pub(super) fn wrap_command(command: &str, width: Option<usize>) -> String {
    let Some(width) = width.filter(|_| command.contains(" -")) else { return command.to_owned() };
    let starts = command.match_indices(" -").map(|(at, _)| at);
    let ends: Vec<_> = [0].into_iter().chain(starts).chain([command.len()]).collect();
    let pieces = ends.windows(2).map(|it| command[it[0]..it[1]].trim().to_owned());
    flow(pieces, "", " ", width.saturating_sub(INDENT.len() + 2)).join(&format!(" \\\n{INDENT}"))
}

/// Puts as many pieces on each line as fit.
fn flow(
    pieces: impl Iterator<Item = String>,
    indent: &str,
    gap: &str,
    width: usize,
) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for piece in pieces {
        let fits =
            |line: &&mut String| display_width(line) + gap.len() + display_width(&piece) <= width;
        match lines.last_mut().filter(fits) {
            Some(line) => *line += &format!("{gap}{piece}"),
            None => lines.push(format!("{indent}{piece}")),
        }
    }
    lines
}

/// The cells of one row. They share an allocation, since a table may have a million rows.
pub(super) struct Row {
    text: Box<str>,
    ends: Box<[usize]>,
}

impl From<Vec<String>> for Row {
    fn from(cells: Vec<String>) -> Self {
        let mut text = String::new();
        let add = |cell| {
            text += &crate::admin::printable(cell);
            text.len()
        };
        Self { ends: cells.iter().map(add).collect(), text: text.into() }
    }
}

impl Row {
    fn cell(&self, at: usize) -> &str {
        self.ends.get(at).map_or("", |&end| &self.text[*self.ends[..at].last().unwrap_or(&0)..end])
    }
}

struct Column<'h> {
    at: usize,
    heading: &'h str,
    is_figure: bool,
    width: usize,
}

impl Column<'_> {
    fn cell<'r>(&self, row: &'r Row) -> &'r str {
        row.cell(self.at)
    }

    /// Returns the cell with its heading, unless it is blank.
    fn labelled(&self, row: &Row) -> Option<String> {
        match (self.heading, self.cell(row)) {
            (_, "" | "-") => None,
            ("", cell) => Some(cell.to_owned()),
            (heading, cell) => Some(format!("{heading}: {cell}")),
        }
    }
}

/// Returns the lines of a table. The headings are marked as for [`table`](super::output::table).
///
/// If the table is wider than `width`, a column that is the same in all rows is given once, below
/// the table. If that is not enough, the widest columns of text move to a line under each row.
pub(super) fn lay_out(headings: &[&str], rows: &[Row], width: Option<usize>) -> Vec<String> {
    let columns = headings.iter().enumerate().map(|(at, marked)| {
        let heading = marked.trim_start_matches(['>', '?']);
        let cells = rows.iter().map(|row| row.cell(at));
        let width = cells.chain([heading]).map(display_width).max().unwrap_or(0);
        Column { at, heading, is_figure: marked.trim_start_matches('?').starts_with('>'), width }
    });
    let is_needed = |it: &Column| {
        !headings[it.at].starts_with('?') || rows.iter().any(|row| it.labelled(row).is_some())
    };
    let mut kept: Vec<_> = columns.filter(is_needed).collect();
    let span = |columns: &[Column]| columns.iter().map(|it| it.width + GAP).sum::<usize>();
    let Some(width) = width.filter(|&it| span(&kept) > it + GAP) else {
        return grid(&kept, rows.iter().map(|row| (row, true)));
    };

    let is_shared = |it: &mut Column| {
        rows.len() > 1 && rows.iter().all(|row| it.cell(row) == it.cell(&rows[0]))
            || rows.iter().all(|row| it.labelled(row).is_none())
    };
    let shared: Vec<_> = kept.extract_if(1.., is_shared).collect();
    let mut moved = Vec::new();
    // A few long names should not cost all rows their layout, so those get a line of their own.
    let mut firsts: Vec<_> = rows.iter().map(|row| display_width(kept[0].cell(row))).collect();
    firsts.sort_unstable();
    let usual = firsts.get(firsts.len() * 9 / 10).copied().unwrap_or(0);
    let usual = usual.max(kept[0].heading.len());
    while usual + span(&kept[1..]) > width {
        let texts = kept.iter().enumerate().skip(1).filter(|(_, it)| !it.is_figure);
        let is_cramped = kept.len() > 1 && usual.min(MIN_FIRST) + span(&kept[1..]) > width;
        let last = is_cramped.then_some(kept.len() - 1);
        let Some(at) = texts.max_by_key(|(_, it)| it.width).map(|it| it.0).or(last) else { break };
        moved.push(kept.remove(at));
    }
    moved.sort_by_key(|it| it.at);

    let room = width.saturating_sub(span(&kept[1..]));
    let fits = |row: &Row| display_width(kept[0].cell(row)) <= room;
    let mut grid = grid(&kept, rows.iter().map(|row| (row, fits(row)))).into_iter();
    let labelled = |columns: &[Column], row: &Row, indent: &str| {
        flow(columns.iter().filter_map(|it| it.labelled(row)), indent, "   ", width)
    };
    let mut lines = Vec::from_iter(grid.next());
    for (row, line) in rows.iter().zip(grid) {
        lines.extend((!fits(row)).then(|| kept[0].cell(row).to_owned()));
        lines.extend(Some(line).filter(|it| !it.is_empty()));
        lines.extend(labelled(&moved, row, INDENT));
    }
    let footer = rows.first().map(|row| labelled(&shared, row, INDENT)).unwrap_or_default();
    lines.extend((!footer.is_empty()).then(|| "In every row above:".to_owned()));
    lines.into_iter().chain(footer).map(|line| wrap(&line, Some(width))).collect()
}

/// Each row comes with whether its first cell is shown.
fn grid<'r>(
    columns: &[Column],
    rows: impl Iterator<Item = (&'r Row, bool)> + Clone,
) -> Vec<String> {
    let shown = |it: &Column, (row, has_first): (&'r Row, bool)| {
        if has_first || it.at > 0 { it.cell(row) } else { "" }
    };
    let width_of = |it: &Column| match it.at {
        0 => {
            rows.clone().map(|row| display_width(shown(it, row))).fold(it.heading.len(), usize::max)
        }
        _ => it.width,
    };
    let widths: Vec<_> = columns.iter().map(width_of).collect();
    let line = |cells: &mut dyn Iterator<Item = &str>| {
        let mut line = String::new();
        for ((cell, column), width) in cells.zip(columns).zip(&widths) {
            let room = width.saturating_sub(display_width(cell));
            let before = if column.is_figure { room } else { 0 };
            line.extend(
                repeat_n(' ', before).chain(cell.chars()).chain(repeat_n(' ', room - before + GAP)),
            );
        }
        line.trim_end().to_owned()
    };
    let heading = line(&mut columns.iter().map(|it| it.heading));
    let lines = rows.clone().map(|row| line(&mut columns.iter().map(|it| shown(it, row))));
    [heading].into_iter().chain(lines).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADINGS: &[&str] = &["problem", "device", "winner", ">ms", "config"];

    fn rows() -> Vec<Vec<String>> {
        let rows = [
            ["p:n=1", "gfx942", "a", "1.5", "TILE=128,DEPTH=4"],
            ["p:n=20", "gfx942", "b", "12", ""],
        ];
        rows.map(|row| row.map(String::from).to_vec()).to_vec()
    }

    fn lay_out(headings: &[&str], rows: &[Vec<String>], width: Option<usize>) -> Vec<String> {
        super::lay_out(headings, &Vec::from_iter(rows.iter().cloned().map(Row::from)), width)
    }

    #[test]
    fn a_table_gives_up_shared_columns_and_then_the_widest() {
        let whole = lay_out(HEADINGS, &rows(), None);
        assert_eq!(whole[1], "p:n=1    gfx942  a       1.5  TILE=128,DEPTH=4");
        assert_eq!(lay_out(HEADINGS, &rows(), Some(whole[1].len())), whole);
        let narrow = [
            "problem  winner   ms",
            "p:n=1    a       1.5",
            "    config: TILE=128,DEPTH=4",
            "p:n=20   b        12",
            "In every row above:",
            "    device: gfx942",
        ];
        assert_eq!(lay_out(HEADINGS, &rows(), Some(30)), narrow);
        let without_blanks = ["problem  device  winner  ms", "p:n=20   gfx942  b       12"];
        assert_eq!(lay_out(HEADINGS, &rows()[1..], Some(30)), without_blanks);
    }

    #[test]
    fn no_width_loses_a_cell() {
        let mut rows = rows();
        rows[0][0] = "long".repeat(30);
        for width in 12..160 {
            let lines = lay_out(HEADINGS, &rows, Some(width)).join("\n");
            assert!(lines.lines().all(|line| line.len() <= width), "{width}:\n{lines}");
            let text: String = lines.split_whitespace().collect();
            assert!(rows.iter().flatten().all(|cell| text.contains(cell)), "{width}:\n{lines}");
        }
    }

    #[test]
    fn a_long_list_is_broken_after_its_commas() {
        let text = wrap(&format!("  build: {}  end", "ROCM_VERSION=6.0,".repeat(6)), Some(45));
        let pair = "ROCM_VERSION=6.0,".repeat(2);
        assert_eq!(text, format!("  build: {pair}\n    {pair}\n    {pair}  end"));
    }

    #[test]
    fn a_command_is_continued_before_a_flag() {
        assert_eq!(wrap_command("run -a 1 -b 22 -c", Some(16)), "run -a 1 \\\n    -b 22 -c");
    }
}
