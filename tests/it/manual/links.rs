use std::path::Path;

use super::pages::{pages, read, split};
use crate::support::project_file;

/// The anchor of a line that is a heading.
fn anchor(line: &str) -> Option<String> {
    let title = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase();
    Some(title.replace(' ', "-").replace(|it: char| !it.is_alphanumeric() && it != '-', ""))
}

#[test]
fn every_link_leads_to_a_file_and_its_heading() {
    let mut broken = Vec::new();
    for (path, page) in pages() {
        let prose = split(&page).0.join("\n");
        // Every other piece is code, such as `kernel[grid](...)`.
        let prose: String = prose.split('`').step_by(2).collect();
        let links = prose.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let beside = Path::new(&path).with_file_name(file).display().to_string();
            let target = if file.is_empty() { &path } else { &beside };
            let has_heading =
                || split(&read(target)).0.into_iter().filter_map(anchor).any(|it| it == heading);
            if !(Path::new(&project_file(target)).exists() && (heading.is_empty() || has_heading()))
            {
                broken.push(format!("{path}: {link}"));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
