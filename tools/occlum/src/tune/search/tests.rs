//! The search, against a made-up workload.

use std::cell::Cell;
use std::path::Path;

use bellows_pal::{MemoryUse, PageUse, Sample};

use super::*;
use crate::config::{Edmm, Settings, TEMPLATE};
use crate::tune::edit;

const MB: usize = 1 << 20;

/// A program that uses 100 MiB for 10 s. The function gives its stall, or `None` for a crash.
struct Fake<F>(String, F);

impl<F: Fn(&Config) -> Option<f64>> Bench for Fake<F> {
    fn configure(&self, changes: &[Change]) -> Result<Config> {
        let settings = Settings::parse(&edit::apply(&self.0, changes)?)?;
        Ok(settings.resolve(Path::new("/"), Edmm::Off)?.0)
    }

    fn sets(&self, key: &[&str]) -> Option<String> {
        edit::value_text(&self.0, key)
    }

    fn tell(&self, line: &str) {
        println!("{line}");
    }

    fn run(&self, changes: &[Change], _: Option<i32>) -> Attempt<Run> {
        let memory = MemoryUse {
            epc_bytes: None,
            pages: Some(PageUse {
                held_bytes: 100 << 20,
                in_use_bytes: 100 << 20,
                ..PageUse::default()
            }),
        };
        let run = self.1(&self.configure(changes)?).map(|stall| Run {
            run_seconds: 10.0,
            app_stall_seconds: stall,
            epc_peak_bytes: 100 << 20,
            timeline: vec![Sample {
                seconds: 0.0,
                memory,
            }],
            ..Run::default()
        });
        Ok(run.ok_or_else(|| Failure::new("it crashed".into())))
    }
}

fn findings(text: &str, stall: impl Fn(&Config) -> Option<f64>) -> Findings {
    search(&Fake(text.into(), stall), Goal::Throughput, 3).unwrap()
}

fn names(findings: &Findings) -> Vec<&str> {
    findings
        .rows
        .iter()
        .map(|row| &*row.candidate.name)
        .collect()
}

#[test]
fn each_policy_runs_once_and_equal_figures_change_nothing() {
    let found = findings(TEMPLATE, |_| Some(1.0));
    let expected = [
        "adaptive",
        "static 192MB",
        "eager",
        "demand",
        "retain",
        "batched",
        "adaptive + head start",
        "adaptive + limit 128MB",
    ];
    assert_eq!(names(&found), expected);
    assert_eq!(found.winner, 0);
    let runs: Vec<_> = found.rows.iter().map(|row| row.runs.len()).collect();
    assert_eq!(runs, [3, 1, 1, 1, 1, 1, 1, 1]);
}

#[test]
fn static_grows_until_it_fits_or_is_shown_to_fail() {
    for (needed, name, fits) in [(1000, "static 1536MB", true), (9000, "static 6GB", false)] {
        let found = findings(TEMPLATE, |config| {
            (config.policy != Policy::Static || config.user_max_size > needed * MB).then_some(1.0)
        });
        assert_eq!(names(&found)[1..3], [name, "eager"]);
        assert_eq!(found.rows[1].failure.is_none(), fits);
    }
}

#[test]
fn a_lucky_first_run_does_not_win() {
    for later in [Some(1.0), None] {
        let is_first = Cell::new(true);
        let found = findings(TEMPLATE, |config| match config.policy {
            Policy::Retain if is_first.replace(false) => Some(0.0),
            Policy::Retain => later,
            _ => Some(1.0),
        });
        assert_eq!(found.winner, 0);
    }
}

#[test]
fn a_file_without_edmm_is_told_to_turn_it_on_and_keeps_its_requirements() {
    let text = TEMPLATE
        .replace(r#""enable_edmm": true"#, r#""enable_edmm": false"#)
        .replace(
            r#""edmm": {}"#,
            r#""edmm": {"strict_unmap": true, "zeroing": "free"}"#,
        );
    let found = findings(&text, |config| {
        Some(f64::from(config.policy != Policy::Eager))
    });
    let winner = &found.rows[found.winner];
    let keys: Vec<_> = winner
        .candidate
        .changes
        .iter()
        .map(|change| change.key.join("."))
        .collect();
    let expected = [
        "resource_limits.edmm.policy",
        "feature.enable_edmm",
        "resource_limits.edmm.zeroing",
    ];
    assert_eq!(keys, expected);
    assert_eq!(winner.runs.len(), 3);
}

#[test]
fn a_limit_is_recommended_only_for_a_gain_of_its_own() {
    for (stall, wins) in [(0.45, false), (0.1, true)] {
        let found = findings(TEMPLATE, |config| {
            match (config.policy, config.tuning.commit_limit) {
                (Policy::Retain, None) => Some(0.5),
                (Policy::Retain, Some(_)) => Some(stall),
                _ => Some(1.0),
            }
        });
        assert_eq!(names(&found).last(), Some(&"retain + limit 128MB"));
        assert_eq!(found.capped == Some(found.winner), wins);
        assert_eq!(found.rows[found.winner].runs.len(), 3);
    }
}
