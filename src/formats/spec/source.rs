//! A source file, and the kernel that a config makes of it.

use std::path::{Path, PathBuf};

use super::formula::{Scope, c_text};
use super::read_text;
use crate::formats::text::node::Node;
use crate::{Includes, Kernel, Result, Space, Value};

/// In Kernel Tuner, a parameter with this in its name is for `#pragma unroll`, which takes no
/// macro.
const UNROLL_MARK: &str = "loop_unroll_factor";

pub(super) struct Source {
    name: String,
    pub text: String,
    pub includes: Includes,
    /// These are never defined as macros, which would break the template that declares them.
    template_parameters: Vec<String>,
}

impl Source {
    /// `file` is relative to `folder`. Its own folder is searched for headers, then `others`.
    pub fn read(file: &Node, folder: &Path, others: &[PathBuf], params: &Space) -> Result<Self> {
        let path = folder.join(file.text()?);
        let text = read_text(&path).map_err(|cause| file.error(cause))?;
        let home = Path::new(".").join(path.parent().unwrap_or(folder));
        Self::new(file, text, &[&[home], others].concat(), params)
    }

    pub fn new(file: &Node, text: String, folders: &[PathBuf], params: &Space) -> Result<Self> {
        // A parameter may name a header.
        let texts = params.params().flat_map(|it| it.1).filter_map(Value::as_text);
        let macros: String = texts.map(|text| format!("#define X {text}\n")).collect();
        let includes = Includes::scan(&(macros + &text), folders);
        Ok(Self {
            name: file.text()?.replace(['"', '\\', '\n'], "_"),
            includes: includes.map_err(|cause| file.error(cause))?,
            template_parameters: template_parameters(&text),
            text,
        })
    }

    pub fn mentions(&self, name: &str) -> bool {
        words(&self.text).any(|word| word == name)
    }

    /// The macros go above the source, and not on the command line, where a name such as `T` would
    /// also reach the compiler's own headers.
    pub fn kernel(&self, name: &str, defines: &[(&str, Value)], scope: &Scope<'_>) -> Kernel {
        let (mut prelude, mut text) = (String::new(), self.text.clone());
        let params = scope.config.iter().filter(|(name, _)| {
            !self.template_parameters.iter().any(|it| it == name)
                && !defines.iter().any(|it| it.0 == *name)
        });
        for (name, value) in params.chain(defines.iter().map(|(name, value)| (*name, value))) {
            let value = c_text(value);
            if !name.contains(UNROLL_MARK) {
                prelude += &format!("#define {name} {value}\n");
                continue;
            }
            prelude += &format!("constexpr int {name} = {value};\n");
            if value == "0" {
                let is_kept = |line: &str| !words(line).eq(["pragma", "unroll", name]);
                text =
                    text.lines().flat_map(|it| [if is_kept(it) { it } else { "" }, "\n"]).collect();
            }
        }
        let source = format!("{prelude}#line 1 \"{}\"\n{text}", self.name);
        Kernel::new(source, &instantiated(name, scope)).includes(self.includes.clone())
    }
}

fn is_word_part(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

pub(super) fn words(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.split(|c| !is_word_part(c)).filter(|word| !word.is_empty())
}

/// Fills in a template's arguments, so that `scale<T, N>` becomes `scale<float, 4>`.
fn instantiated(name: &str, scope: &Scope<'_>) -> String {
    let (function, arguments) = name.split_at(name.find('<').unwrap_or(name.len()));
    let pieces = arguments.split_inclusive(|c| !is_word_part(c)).map(|piece| {
        let word = piece.trim_end_matches(|c| !is_word_part(c));
        scope.value(word).map_or(piece.to_owned(), |value| c_text(value) + &piece[word.len()..])
    });
    function.to_owned() + &pieces.collect::<String>()
}

fn template_parameters(source: &str) -> Vec<String> {
    let lists = source
        .split("template")
        .skip(1)
        .filter_map(|rest| Some(rest.trim_start().strip_prefix('<')?.split_once('>')?.0));
    let declarations = lists.flat_map(|list| list.split(',')).filter_map(|it| it.split('=').next());
    declarations.filter_map(|it| words(it).skip(1).last()).map(str::to_owned).collect()
}
