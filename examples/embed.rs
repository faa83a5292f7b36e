//! Picks the faster of two ways to count lines, once.
#![expect(clippy::print_stdout, reason = "an example shows its result")]

use finddb::{FindDb, Problem, Solvers};

fn main() -> finddb::Result<()> {
    let text = "a line of text\n".repeat(100_000);
    let counters = Solvers::new()
        .with_fn("lines", || text.lines().count())
        .with_fn("bytes", || text.bytes().filter(|&byte| byte == b'\n').count());
    let problem = Problem::new("count_lines", [("length", text.len())])?;
    let winner = FindDb::open()?.find_among(&problem, &counters)?;
    println!("{} ({})", winner.solver(), winner.source());
    Ok(())
}
