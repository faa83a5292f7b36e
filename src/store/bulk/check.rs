//! Looks for damage in a store.

use rusqlite::Connection;

use crate::Result;
use crate::store::sqlite::{read, rule_copy};
use crate::store::{ALL_PROBLEMS, Store};

/// Each column that holds another table's id.
const REFERENCES: [(&str, &str, &str); 9] = [
    ("measurement", "problem", "problem"),
    ("measurement", "run", "run"),
    ("measurement", "target", "target"),
    ("measurement", "solver", "solver"),
    ("measurement", "config", "phrase"),
    ("measurement", "note", "phrase"),
    ("decision", "problem", "problem"),
    ("decision", "run", "run"),
    ("summary", "problem", "problem"),
];

/// The check of the rows stops at this many findings, which is enough to show that a store is
/// damaged.
const MAX_FINDINGS: usize = 100;

impl Store {
    /// What is wrong with the store: its pages, its references, its blobs or its summaries.
    pub fn check(&self) -> Result<Vec<String>> {
        self.findings(check_all)
    }

    /// Runs only SQLite's own quick check of the pages, which is much faster than [`Self::check`].
    pub fn check_pages(&self) -> Result<Vec<String>> {
        self.findings(|connection, findings| ask_sqlite(connection, "quick_check", findings))
    }

    fn findings(
        &self,
        check: impl Fn(&Connection, &mut Vec<String>) -> rusqlite::Result<()>,
    ) -> Result<Vec<String>> {
        self.read(|connection| {
            let mut findings = Vec::new();
            if let Err(error) = check(connection, &mut findings) {
                findings.push(error.to_string());
            }
            Ok(findings)
        })
    }
}

fn ask_sqlite(
    connection: &Connection,
    pragma: &str,
    findings: &mut Vec<String>,
) -> rusqlite::Result<()> {
    connection.pragma_query(None, pragma, |row| {
        let lines = row.get_ref(0)?.as_str()?.lines();
        findings.extend(lines.filter(|it| *it != "ok" && !it.starts_with("***")).map(String::from));
        Ok(())
    })
}

fn check_all(connection: &Connection, findings: &mut Vec<String>) -> rusqlite::Result<()> {
    ask_sqlite(connection, "integrity_check", findings)?;
    // A repeated id, or one past the counter, would mix the rows of two problems.
    let sql = "SELECT count(DISTINCT id) < count(*)
                   OR ifnull(max(id), 0) > (SELECT ifnull(min(last), -1) FROM problem_counter)
               FROM problem";
    if connection.query_row(sql, [], |row| row.get(0))? {
        findings.push("the numbers of the problems are repeated, or past their counter".to_owned());
    }
    for (table, column, other) in REFERENCES {
        let sql = format!(
            "SELECT count(*) FROM {table}
             WHERE {column} IS NOT NULL AND {column} NOT IN (SELECT id FROM {other})"
        );
        let dangling: i64 = connection.query_row(&sql, [], |row| row.get(0))?;
        if dangling > 0 {
            findings.push(format!("{dangling} {table} rows name a missing {column}"));
        }
    }
    if read::format(connection)? > 1 {
        let mut copies = connection.prepare("SELECT body FROM rule_copy")?;
        for body in copies.query_map([], |row| row.get::<_, Vec<u8>>(0))? {
            if rule_copy::decode(&body?).is_none() {
                findings.push("the second copy of some bans or pins is damaged".to_owned());
            }
        }
    }
    let mut problems = connection.prepare("SELECT key, id FROM problem")?;
    for problem in problems.query_map([], |row| <(String, i64)>::try_from(row))? {
        if findings.len() >= MAX_FINDINGS {
            break;
        }
        let (key, id) = problem?;
        let id = read::ProblemId::new(&key, id);
        let name = if key == ALL_PROBLEMS { "the rules for all problems" } else { &key };
        match (read::rows(connection, id), read::summary(connection, id)?) {
            (Err(error), _) => findings.push(format!("{name}: {error}")),
            (Ok(rows), _) if rows.damaged > 0 => {
                findings.push(format!("{name}: {} rows are damaged", rows.damaged));
            }
            (Ok(rows), Some(summary)) => {
                if rows.into_record().abridge() != summary {
                    findings.push(format!("{name}: the summary does not match the rows"));
                }
            }
            (Ok(_), None) => {}
        }
    }
    Ok(())
}
