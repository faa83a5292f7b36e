use super::*;
use crate::problem::SizeRange;

/// Builds the table of 1 to 4096 from the configs that each size of the grid has timed.
fn table(costs: impl Fn(u32) -> Vec<(&'static str, f64)>) -> RangeTable {
    let domain = Domain::declared(&"n=1..4096".parse::<SizeRange>().unwrap());
    let timed = |(config, cost): (&str, f64)| {
        let name = ("tiled".into(), config.into());
        Timed { name, cost, workspace: 0, is_finalist: true, source: Source::User }
    };
    let sizes = domain.grid().into_iter().map(|size| {
        let timed = costs(size).into_iter().sorted_by(|a, b| a.1.total_cmp(&b.1)).map(timed);
        (size, SizeResults { timed: timed.collect(), ..SizeResults::default() })
    });
    RangeTable::new(domain, sizes.collect())
}

fn winner(table: &RangeTable, size: u32) -> &str {
    &table.vouched(size).next().unwrap().1
}

#[test]
fn a_loser_at_far_sizes_does_not_win_at_their_common_factor() {
    // 1535 and 4095 share a factor of five.
    let table = table(|size| match size {
        95 | 1535 | 4095 => vec![("large", 0.5), ("loser", 0.7), ("small", 1.0)],
        _ => vec![("large", 2.0), ("small", 1.0)],
    });
    assert_eq!([400, 401, 405].map(|it| winner(&table, it)), ["small"; 3]);
}

#[test]
fn a_size_goes_by_the_neighbours_that_run_its_code() {
    let table = table(|size| match is_aligned(size) {
        true => vec![("wide", 0.4), ("narrow", 0.5)],
        false => vec![("wide", 1.3), ("narrow", 1.0)],
    });
    let winners = [1025, 1040, 1520, 1521].map(|it| winner(&table, it));
    assert_eq!(winners, ["narrow", "wide", "wide", "narrow"]);
    let parts = Vec::from_iter(table.boundaries().into_iter().map(|it| (it.0, &*it.1.1)));
    assert_eq!(parts, [(1..=4095, "narrow"), (4096..=4096, "wide")]);
}

#[test]
fn the_boundaries_name_the_winner_of_each_size() {
    // The large tile is ruled out at 383, where its lead at 256 stands in. It loses in between.
    let table = table(|size| match size {
        ..=256 => vec![("large", 0.8), ("small", 1.0)],
        383 => vec![("small", 1.0)],
        _ => vec![("large", 1.3), ("small", 1.0)],
    });
    assert_eq!([256, 300, 383].map(|it| winner(&table, it)), ["large", "small", "large"]);
    for (sizes, name) in table.boundaries() {
        for size in sizes.filter(|&it| !is_aligned(it)) {
            assert_eq!(winner(&table, size), &*name.1, "at {size}");
        }
    }
}
