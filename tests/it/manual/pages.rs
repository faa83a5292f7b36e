//! The manual's Markdown, as prose and blocks of code.

use std::fs;

use crate::support::project_file;

/// A fenced block, or an indented one, which counts as `sh`.
pub struct Block {
    pub language: String,
    pub text: String,
}

/// The path and the text of the README and of every page in `docs/`.
pub fn pages() -> Vec<(String, String)> {
    let docs = files_below("docs").into_iter().filter(|path| path.ends_with(".md"));
    docs.chain(["README.md".to_owned()]).map(|path| (path.clone(), read(&path))).collect()
}

fn files_below(path: &str) -> Vec<String> {
    let Ok(entries) = fs::read_dir(project_file(path)) else { return vec![path.to_owned()] };
    let paths = entries.map(|it| format!("{path}/{}", it.unwrap().file_name().display()));
    paths.flat_map(|path| files_below(&path)).collect()
}

pub fn read(path: &str) -> String {
    fs::read_to_string(project_file(path)).unwrap()
}

/// A page's lines of prose, and its blocks.
pub fn split(page: &str) -> (Vec<&str>, Vec<Block>) {
    let (mut prose, mut blocks) = (Vec::new(), Vec::new());
    let mut lines = page.lines();
    while let Some(line) = lines.next() {
        if let Some(language) = line.trim_start().strip_prefix("```") {
            let inside = lines.by_ref().take_while(|line| line.trim() != "```");
            let text = inside.flat_map(|line| [line, "\n"]).collect();
            blocks.push(Block { language: language.into(), text });
        } else if line.starts_with("    ") && prose.last() == Some(&"") {
            blocks.push(Block { language: "sh".into(), text: line.trim_start().into() });
        } else {
            prose.push(line);
        }
    }
    (prose, blocks)
}

impl Block {
    /// The file that the block shows, if its first line is a comment with only that name.
    pub fn file_name(&self) -> Option<&str> {
        let (mark, name) = self.text.lines().next()?.split_once(' ')?;
        let is_data = !["sh", "rust", "python"].contains(&self.language.as_str());
        (is_data && ["#", "//"].contains(&mark) && !name.contains(' ')).then_some(name)
    }

    pub fn commands(&self) -> impl Iterator<Item = &str> {
        self.text.lines().filter(|_| self.language == "sh")
    }
}
