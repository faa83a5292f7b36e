//! `report`.

use std::fs;
use std::process::Command;

use serde_json::json;

use super::names::{ODD, with_odd_names};
use super::*;

/// Replaces the page with what the browser made of it.
const PROBE: &str = "<script>onload = () => {
    const all = selector => [...document.querySelectorAll(selector)];
    const cells = selector => all(selector).map(row => [...row.cells].map(it => it.textContent.trim()));
    const seen = {
        title: document.title,
        tags: [...new Set(all('body *').map(it => it.localName))],
        scripts: document.scripts.length,
        loaded: performance.getEntriesByType('resource').length,
        overflows: document.documentElement.scrollWidth > innerWidth,
        brokenLinks: all('a').filter(it => !document.querySelector(it.getAttribute('href'))).length,
        tiles: all('.tiles b').map(it => it.textContent),
        gains: cells('#gains tr:has(td)'),
        failures: cells('#failures tr:has(td)'),
        levels: cells('#p0 .cards tr:has(td)'),
        dotsFromTop: all('#p0 circle')
            .sort((a, b) => a.getBoundingClientRect().y - b.getBoundingClientRect().y)
            .map(it => it.textContent),
        crosses: all('#p0 path.failed').length,
        bestFalls: document.querySelector('#p0 .best').getBoundingClientRect().height > 50,
    };
    const escape = c => '\\\\u' + c.charCodeAt().toString(16).padStart(4, '0');
    document.documentElement.textContent = JSON.stringify(seen).replace(/[<>&]/g, escape);
}</script>";

/// The page's own policy forbids every script. Without it, the probe runs, and so would a name
/// that had become markup.
fn in_chromium(sandbox: &Sandbox) -> Value {
    let page = sandbox.admin("report").expect(0).stdout;
    assert!(page.contains("default-src 'none'"));
    let page = page.replace("Content-Security-Policy", "none");
    let path =
        sandbox.write("probed.html", page.replacen("<title>", &format!("{PROBE}<title>"), 1));
    let mut chromium = Command::new("chromium");
    // Chromium's sandbox does not start as root.
    chromium.args(["--headless", "--no-sandbox", "--disable-gpu", "--window-size=900,900"]);
    chromium.args(["--disable-background-networking", "--no-proxy-server"]);
    chromium.args(["--host-resolver-rules=MAP * ~NOTFOUND", "--user-data-dir=profile"]);
    chromium.arg("--dump-dom").arg(path).current_dir(sandbox.path(""));
    chromium.envs(["SESSION", "SYSTEM"].map(|it| (format!("DBUS_{it}_BUS_ADDRESS"), "disabled:")));
    let output =
        chromium.env("HOME", sandbox.path("")).output().expect("chromium is not installed");
    let dom = Ended::from(output).expect(0).stdout;
    serde_json::from_str(&dom[dom.find('{').unwrap()..=dom.rfind('}').unwrap()]).expect(&dom)
}

#[test]
#[ignore = "needs Chromium"]
fn chromium_shows_gains_convergence_parameters_and_failures() {
    let sandbox = tuned();
    let seen = in_chromium(&sandbox);
    let device = &sandbox.admin_json("list")[0]["device"];
    assert_eq!(seen["tiles"], json!(["3", "18", "4.00×", "3"]));
    assert_eq!(
        seen["gains"][0],
        json!([SMALL, device, "tiled", "4.000 first", "1.000", "4.00×", ""])
    );
    let dots = [
        "plain : 5.000 ms",
        "tiled TILE=1: 4.000 ms",
        "racy : 3.000 ms",
        "tiled TILE=2: 2.000 ms",
        "tiled TILE=8: 1.000 ms",
    ];
    assert_eq!(seen["dotsFromTop"], json!(dots));
    assert_eq!([&seen["crosses"], &seen["bestFalls"]], [&json!(1), &json!(true)]);
    let level = |value, ms| [value, "1", ms, ms, ""];
    assert_eq!(
        seen["levels"],
        json!([level("1", "4.000"), level("2", "2.000"), level("8", "1.000")])
    );
    let example = format!("{SMALL} TILE=4too many registers");
    assert_eq!(seen["failures"], json!([["tiled", "limit", "3", example]]));
    assert_eq!([&seen["loaded"], &seen["brokenLinks"]], [0, 0]);
    assert_eq!(seen["overflows"], false);
}

#[test]
#[ignore = "needs Chromium"]
fn chromium_shows_names_as_text() {
    let seen = in_chromium(&with_odd_names().0);
    assert_eq!(seen["title"], "finddb report: user.db");
    assert_eq!([&seen["scripts"], &seen["loaded"]], [1, 0]);
    assert!(!seen["tags"].as_array().unwrap().contains(&json!("img")));
    let markup = ODD.rsplit('\u{202e}').next().unwrap();
    for cell in ["/gains/0/2", "/failures/0/0", "/dotsFromTop/0"] {
        assert!(seen.pointer(cell).unwrap().as_str().unwrap().contains(markup), "{cell}: {seen}");
    }
    // A message loses what looks like the folders of a path.
    let example = seen["failures"][0][3].as_str().unwrap();
    assert!(example.ends_with("pre><img script>');DROP TABLE run;--"), "{example}");
    assert_eq!(seen["overflows"], false);
}

#[test]
fn no_name_becomes_markup() {
    let page = with_odd_names().0.admin("report").expect(0).stdout;
    assert!(page.contains("&#39;&quot;&gt;&lt;/title&gt;&lt;/pre&gt;&lt;img src=x&gt;"));
    assert!(!page.contains("<img") && !page.contains("<script"));
}

#[test]
fn a_built_in_winners_gain_is_the_one_that_tune_reported() {
    let sandbox = Sandbox::new();
    let tuned = sandbox.json(&["tune", GEMM, "--evals", "12", "--only-solver", "CpuGemmPacked"]);
    let page = sandbox.admin("report").expect(0).stdout;
    let gain = format!("<b>{:.2}×</b>", tuned[0]["gain"].as_f64().unwrap());
    assert!(page.contains("<small>default</small>") && page.contains(&gain), "{gain}: {page}");
}

#[test]
fn filters_and_top_narrow_the_page_and_no_store_is_replaced_by_it() {
    let sandbox = tuned();
    for (flags, problems, shown) in [("--top 1", 3, 1), ("--op blur", 2, 2), ("--op none", 0, 0)] {
        let line = &sandbox.admin_json(&format!("report -o page.html {flags}"))[0];
        assert_eq!([&line["problems"], &line["shown"]], [problems, shown]);
        let page = fs::read_to_string(sandbox.path("page.html")).unwrap();
        assert_eq!(page.matches("<section").count(), shown);
    }
    sandbox.admin_refuses("report -o user.db", "is a store");
    sandbox.admin_refuses("report -o absent/page.html", "cannot write absent/page.html");
    sandbox.admin("check").expect(0);
}
