//! Every reader against its sample: saved in other ways, and damaged at random.

use std::path::Path;

use fastrand::Rng;

use super::*;
use crate::formats::results::export;
use crate::record::Wanted;

/// Each sample's name, format, records and entries.
const SAMPLES: [(&str, Format, u64, u64); 13] = [
    ("gfx90a68.HIP.fdb.txt", Format::MiopenFind, 3, 5),
    ("gfx803_36.OpenCL.fdb.txt", Format::MiopenFind, 2, 3),
    ("gfx942130.HIP.3_5_2_0a1b.udb.txt", Format::MiopenPerf, 2, 3),
    ("gfx803_36.cd.pdb.txt", Format::MiopenPerf, 2, 3),
    ("tunableop_results0.csv", Format::TunableOp, 4, 4),
    ("tunableop_untuned0.csv", Format::TunableOpUntuned, 3, 3),
    ("hipblaslt_tuning.txt", Format::HipBlasLt, 2, 2),
    ("bf16_tuned_gemm.csv", Format::Aiter, 3, 3),
    ("E=6,N=640,device_name=Example_GPU.json", Format::VllmMoe, 3, 3),
    ("cache.json", Format::KernelTuner, 3, 3),
    ("scale_T4.json", Format::T4, 2, 2),
    ("finddb.csv", Format::Csv, 2, 2),
    ("finddb.jsonl", Format::JsonLines, 2, 2),
];

fn sample(name: &str) -> String {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples");
    std::fs::read_to_string(folder.join(name)).unwrap()
}

fn import_with(options: Options, name: &str, bytes: &[u8]) -> Result<(Store, Summary)> {
    let store = Store::in_memory()?;
    let summary = Importer::new(options)?.read(name, bytes)?.store(&store)?.remove(0);
    Ok((store, summary))
}

fn import(name: &str, bytes: impl AsRef<[u8]>) -> Result<(Store, Summary)> {
    import_with(Options::default(), name, bytes.as_ref())
}

fn exported(store: &Store, format: Format) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    let summary = match format {
        Format::TunableOpUntuned => export::untuned(&[store], &store.misses()?, folder.path()),
        _ => {
            let options = Default::default();
            export::export(&[store], |_| true, |_, _| (), format, &options, folder.path())
        }
    }?;
    Ok(std::fs::read(&summary.files[0].0).unwrap())
}

fn content(store: &Store) -> (u128, Vec<Wanted>) {
    let misses = store.misses().unwrap().into_iter().map(|miss| miss.wanted);
    (store.digest(|_, _| ()).unwrap(), misses.collect())
}

#[test]
fn formats_are_told_from_content_and_a_second_import_changes_nothing() {
    for (name, format, records, entries) in SAMPLES {
        let text = sample(name);
        let file = if format == Format::VllmMoe { name } else { "file" };
        let (store, first) = import(file, &text).unwrap();
        assert_eq!((first.format, first.records, first.entries), (format, records, entries));
        assert_eq!(first.arrivals.added + first.repeats.total() + first.untuned, entries, "{name}");

        let before = content(&store);
        let again = Importer::new(Options::default()).unwrap().read(file, text.as_bytes());
        let again = again.unwrap().store(&store).unwrap()[0].arrivals;
        assert_eq!((again.added, again.known), (0, first.arrivals.added), "{name}");
        assert_eq!(content(&store), before, "{name}");
    }
}

#[test]
fn an_export_comes_back_as_it_went_and_our_own_formats_lose_nothing() {
    for (name, format, ..) in SAMPLES {
        let (store, summary) = import(name, sample(name)).unwrap();
        let once = exported(&store, format).unwrap();
        let (copy, again) = import(name, &once).unwrap();
        assert_eq!(again.entries, summary.entries - summary.repeats.total(), "{name}");
        assert_eq!(str::from_utf8(&exported(&copy, format).unwrap()), str::from_utf8(&once));
        for own in [Format::Csv, Format::JsonLines].into_iter().filter(|_| summary.untuned == 0) {
            let (copy, _) = import("file", exported(&store, own).unwrap()).unwrap();
            assert_eq!(content(&copy), content(&store), "{name} as {own:?}");
        }
    }
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    for (name, format, ..) in SAMPLES {
        let clean = sample(name);
        let utf16 = |order: fn(u16) -> [u8; 2]| -> Vec<u8> {
            format!("\u{feff}{clean}").encode_utf16().flat_map(order).collect()
        };
        let mut texts = vec![
            clean.replace('\n', "\r\n"),
            clean.replace('\n', "\r"),
            format!("\u{feff}{clean}"),
            format!("\n  \n{}", clean.replace('\n', " \t\n\n  ")),
        ];
        // A perf-db's last config cannot be told from a cut one.
        texts.extend((name != "gfx803_36.cd.pdb.txt").then(|| clean.trim_end().to_owned()));
        if !matches!(format, Format::KernelTuner | Format::T4 | Format::VllmMoe) {
            texts.push(format!("Results of the night run\n;;;\n# by node 3\n{clean},,,\n"));
        }
        if matches!(format, Format::TunableOp | Format::HipBlasLt | Format::Aiter) {
            texts.extend([";", "\t", " , "].map(|separator| clean.replace(',', separator)));
        }
        let respelt = |from: &[&str]| {
            from.iter().fold(clean.clone(), |text, it| text.replace(it, &it.to_uppercase()))
        };
        texts.push(respelt(&["Validator", "GemmTunableOp", "transA", "bf16_r", "time_ms", "0x0"]));
        texts.push(respelt(&["ConvAsm3x3U", "GemmFwdRest", "miopenConvolution"]));
        texts
            .push(clean.replace("\"Rows\"", "\" Rows \"").replace(": \"time\", ", ": \"Time \", "));
        texts.push(clean.replace("NCHW", "nchw").replace("FP32", "fp32").replace("_TN,", "_tn,"));
        texts.retain(|text| !(name.contains("OpenCL") && text.contains(['X', 'h'])));

        let expected = content(&import(name, &clean).unwrap().0);
        let encoded = [utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)];
        for bytes in texts.into_iter().map(String::into_bytes).chain(encoded) {
            let shown = String::from_utf8_lossy(&bytes);
            let (store, _) = import(name, &bytes).unwrap_or_else(|it| panic!("{it}\n{shown}"));
            assert_eq!(content(&store), expected, "{shown}");
        }
    }
}

#[test]
fn a_bad_line_is_named_by_its_number_and_can_be_skipped() {
    for (name, good, bad, cause) in [
        ("gfx90a68.HIP.fdb.txt", ":12.125,", ":fast,", "2: ConvWinograd3x3MultipassWrW<3-2>: time"),
        ("gfx803_36.cd.pdb.txt", "24-10-10-3x3-24-10-10-6-1x1-1x1-1x1-0-", "", "2: `NCHW-FP32-F="),
        ("gfx803_36.cd.pdb.txt", "3x3U:", "3x3U ", "2: entry `ConvAsm3x3U 3,2,1`"),
        ("tunableop_results0.csv", "-77,0.5", "-77,half", "5: time `half` is not a number"),
        ("tunableop_untuned0.csv", "nt_16_8", "nt_16_x", "2: `nt_16_x"),
        ("hipblaslt_tuning.txt", ",58,", ",", "5: 24 values, but the header has 25"),
        ("bf16_tuned_gemm.csv", ",8.5,", ",fast,", "2: us `fast` is not a number"),
        ("cache.json", "\"time\": 0.375", "\"time\": \"quick\"", "11: time \"quick\""),
        ("scale_T4.json", "\"runtime\"", "\"odd\"", "3: unknown invalidity `odd`"),
        ("finddb.csv", "65536", "-1", "3: workspace `-1`"),
        ("finddb.jsonl", "\"limit\",", "\"limit\"", "2: bad JSON"),
    ] {
        let text = sample(name).replace(good, bad);
        let message = import(name, &text).map(drop).unwrap_err().to_string();
        assert!(message.starts_with(&format!("{name}:{cause}")), "{message}");

        let options = Options { skip_bad_lines: true, ..Options::default() };
        let (_, summary) = import_with(options, name, text.as_bytes()).unwrap();
        let details = summary.skipped.details("skipped");
        let bad_lines = details.iter().find(|it| it.what == "bad lines").unwrap();
        assert!(cause.starts_with(&format!("{}:", bad_lines.lines[0])), "{name}");
        assert_eq!(summary.records + 1, import(name, sample(name)).unwrap().1.records);
    }
}

fn damaged(mut bytes: Vec<u8>, keeps_length: bool, rng: &mut Rng) -> Vec<u8> {
    let words = "0 -1 1e999 NaN 4294967295 18446744073709551615 2147483647 é \u{1f600} \u{0} \" ' , ; \
        : = x - _ { } [ ] \\ \n \r null \"time\" \"cache\" \"results\" \"times\" \"__header__\" []";
    let words: Vec<_> = words.split(' ').collect();
    for _ in 0..rng.usize(1..4) {
        let start = rng.usize(..=bytes.len());
        let word_length = bytes[start..].iter().take_while(|it| it.is_ascii_alphanumeric()).count();
        let word = rng.choice(&words).unwrap().bytes();
        match if keeps_length { 0 } else { rng.u8(..8) } {
            0 => bytes.iter_mut().skip(start).take(1).for_each(|byte| *byte = rng.u8(..)),
            1 => bytes.truncate(start),
            2 => drop(bytes.drain(start..rng.usize(start..=bytes.len().min(start + 30)))),
            3 => bytes.extend_from_within(start..),
            4 => drop(bytes.splice(start..start, word)),
            _ => drop(bytes.splice(start..start + word_length, word)),
        }
    }
    bytes
}

/// No writer panics on rows that were imported either, and every export can be read again.
#[test]
fn no_reader_panics_on_a_damaged_file() {
    let rounds = std::env::var("FINDDB_TEST_ROUNDS").map_or(150, |it| it.parse().unwrap());
    let mut samples = Vec::from(SAMPLES.map(|it| (it.0, it.1, sample(it.0).into_bytes())));
    let (configs, _) = import(samples[2].0, &samples[2].2).unwrap();
    let sqlite = exported(&configs, Format::MiopenPerfSqlite).unwrap();
    samples.push(("gfx942130.db", Format::MiopenPerfSqlite, sqlite));

    for (name, format, clean) in samples {
        let mut accepted = 0;
        for seed in 0..rounds {
            let mut rng = Rng::with_seed(seed);
            let bytes = damaged(
                clean.clone(),
                format == Format::MiopenPerfSqlite && seed % 4 > 0,
                &mut rng,
            );
            let (forced, skip_bad_lines) = (rng.bool().then_some(format), rng.bool());
            let options = Options { format: forced, skip_bad_lines, ..Options::default() };
            let Ok((store, _)) = import_with(options, name, &bytes) else { continue };
            accepted += 1;
            for format in [format, *rng.choice(Format::ALL).unwrap()] {
                let Ok(bytes) = exported(&store, format) else { continue };
                let name = if format == Format::Aiter { "bf16_tuned_gemm.csv" } else { name };
                if let Err(error) = import(name, &bytes) {
                    panic!("{name}, seed {seed}: {error}\n{}", String::from_utf8_lossy(&bytes));
                }
            }
        }
        assert!((1..rounds).contains(&accepted), "{name}: {accepted} were accepted");
    }
}
