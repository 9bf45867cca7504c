//! The order of the runs: the current settings, the policies, what those suggest, and then repeats
//! until the winner has been confirmed.

use anyhow::{Result, bail};
use bellows_abi::config::Config;
use bellows_abi::policy::Policy;
use bellows_instance::message::Lines;

use super::candidates::{self, Candidate, POLICIES};
use super::choice::{Goal, Row, Standing};
use super::edit::Change;
use super::figures::{Run, mebibytes, seconds};
use super::workload::{Attempt, Failure};

/// Where settings are tried.
pub trait Bench {
    /// What the enclave would be told after `changes`.
    fn configure(&self, changes: &[Change]) -> Result<Config>;
    /// The text of a key's value, if the file has the key.
    fn sets(&self, key: &[&str]) -> Option<String>;
    /// Runs the workload once. It fails unless it exits with the `expected` status, if any.
    fn run(&self, changes: &[Change], expected: Option<i32>) -> Attempt<Run>;
    /// Shows a line of progress.
    fn tell(&self, line: &str);
}

/// All that was tried.
pub struct Findings {
    /// The current settings come first.
    pub rows: Vec<Row>,
    pub winner: usize,
    /// The row that adds a `commit_limit` to the best of the other settings.
    pub capped: Option<usize>,
}

struct Search<'a, B> {
    bench: &'a B,
    goal: Goal,
    repeats: usize,
    rows: Vec<Row>,
    runs_made: usize,
}

/// Finds the best settings. The winner and the current ones are run `repeats` times.
pub fn search(bench: &impl Bench, goal: Goal, repeats: usize) -> Result<Findings> {
    let mut search = Search {
        bench,
        goal,
        repeats,
        rows: Vec::new(),
        runs_made: 0,
    };
    let config = bench.configure(&[])?;
    let name = candidates::preset(config.policy, |_| None).name;
    search.add(Candidate::new(name, Vec::new()))?;
    // A program that works only once should fail here, and not seem to fail under each policy.
    search.repeat(0)?;

    let adaptive = search.add_policies(&config)?;
    search.add_derived(if config.policy == Policy::Adaptive {
        0
    } else {
        adaptive
    })?;
    let leader = search.confirm()?;
    let capped = search.add_cap(leader)?;
    let winner = match capped {
        Some(capped) if search.overtakes(capped, leader)? => capped,
        _ => leader,
    };
    Ok(Findings {
        rows: search.rows,
        winner,
        capped,
    })
}

impl<B: Bench> Search<'_, B> {
    /// Returns the row of `adaptive`.
    fn add_policies(&mut self, config: &Config) -> Result<usize> {
        let mut adaptive = 0;
        for (policy, ..) in POLICIES {
            let mut preset = candidates::preset(policy, |key| self.bench.sets(key));
            if policy == config.policy && policy != Policy::Static {
                preset.name += " preset";
            }
            match policy {
                Policy::Static => self.add_static(&preset, config)?,
                Policy::Adaptive => adaptive = self.add(preset)?,
                _ => _ = self.add(preset)?,
            }
        }
        Ok(adaptive)
    }

    /// Leaves one row: the least size that fits, or else the last one tried.
    fn add_static(&mut self, preset: &Candidate, config: &Config) -> Result<()> {
        let (first, len) = (self.rows[0].runs[0].clone(), self.rows.len());
        for bytes in candidates::static_sizes(config, &first) {
            if config.policy == Policy::Static && bytes >= config.user_max_size {
                break;
            }
            self.rows.truncate(len);
            let index = self.add(candidates::sized(preset, bytes, config, &first))?;
            if self.rows[index]
                .failure
                .as_ref()
                .is_none_or(|failure| failure.is_final)
            {
                break;
            }
        }
        Ok(())
    }

    /// Tries each idea alone, and then together those that promise to improve on `base`.
    fn add_derived(&mut self, base: usize) -> Result<()> {
        let Some(base_runs) = self.rows[base].good_runs().map(<[Run]>::to_vec) else {
            return Ok(());
        };
        let start = self.rows[base].candidate.clone();
        let config = self.bench.configure(&start.changes)?;
        let mut together = start.clone();
        for idea in candidates::derived(self.goal, &config, &base_runs[0]) {
            let index = self.add(start.plus(&idea))?;
            let runs = self.rows[index].good_runs();
            if runs.is_some_and(|runs| self.goal.is_promising(runs, &base_runs)) {
                together = together.plus(&idea);
            }
        }
        self.add(together).map(drop)
    }

    fn add_cap(&mut self, leader: usize) -> Result<Option<usize>> {
        let Row {
            candidate, runs, ..
        } = &self.rows[leader];
        let config = self.bench.configure(&candidate.changes)?;
        let neediest = runs.iter().max_by_key(|run| run.needed());
        let cap = neediest.and_then(|run| candidates::cap(&config, run));
        let capped = cap.map(|cap| candidate.plus(&cap));
        capped.map(|capped| self.add(capped)).transpose()
    }

    /// Repeats the leader in turn with the current settings, until one leads after all its runs.
    fn confirm(&mut self) -> Result<usize> {
        loop {
            let leader = self.goal.choose(&self.rows);
            if !(self.repeat(leader)? | self.repeat(0)?) {
                return Ok(leader);
            }
        }
    }

    /// Whether a row beats both the leader and the current settings, over all its runs. A limit
    /// can kill a program, so it has to earn more than a tie.
    fn overtakes(&mut self, index: usize, leader: usize) -> Result<bool> {
        while let Some(runs) = self.rows[index].good_runs()
            && [0, leader]
                .iter()
                .all(|&rival| self.goal.standing(runs, &self.rows[rival].runs) == Standing::Better)
        {
            if !self.repeat(index)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Runs new settings once, and returns their row, or that of earlier ones which are the same.
    fn add(&mut self, mut candidate: Candidate) -> Result<usize> {
        let is_news = |change: &Change| {
            self.bench.sets(&change.key) != change.value.as_ref().map(ToString::to_string)
        };
        candidate.changes.retain(is_news);
        let configure = |candidate: &Candidate| self.bench.configure(&candidate.changes).ok();
        if let config @ Some(_) = configure(&candidate)
            && let Some(same) = self
                .rows
                .iter()
                .position(|row| configure(&row.candidate) == config)
        {
            return Ok(same);
        }
        self.rows.push(Row {
            candidate,
            runs: Vec::new(),
            failure: None,
        });
        let index = self.rows.len() - 1;
        self.repeat(index)?;
        Ok(index)
    }

    /// Runs a row again unless it has had all its runs, and says whether it did.
    fn repeat(&mut self, index: usize) -> Result<bool> {
        let expected = self.rows[0].runs.first().map(|run| run.status);
        let row = &mut self.rows[index];
        if row.runs.len() >= self.repeats {
            return Ok(false);
        }
        self.runs_made += 1;
        let current = if index == 0 { " (current)" } else { "" };
        let label = format!("run {}, {}{current}", self.runs_made, row.candidate.name);
        match self.bench.run(&row.candidate.changes, expected)? {
            Ok(run) => {
                self.bench.tell(&format!(
                    "{label}: ran {}, stalled {}, peak {}",
                    seconds(run.duration()),
                    seconds(run.stall()),
                    mebibytes(run.peak())
                ));
                row.runs.push(run);
            }
            Err(Failure { cause, output, .. }) if index == 0 => {
                let lead = match expected {
                    None => "the workload must work with the current settings",
                    Some(_) => "the workload worked at first, and must work each time it is run",
                };
                let text = format!("{lead}, but {cause}\n{output}");
                bail!(Lines(text.trim_end().to_owned()));
            }
            Err(failure) => {
                self.bench.tell(&format!("{label}: {}", failure.cause));
                row.failure = Some(failure);
            }
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests;
