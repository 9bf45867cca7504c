//! Which settings win. Only figures that repeat are ranked, and the current settings win ties.

use clap::ValueEnum;

use super::candidates::Candidate;
use super::figures::{MIB, Run, mebibytes, median, seconds};
use super::workload::Failure;

/// A gain in time counts if it is this share of the score,
const TIME_MARGIN: f64 = 0.2;
/// and this long,
const LEAST_TIME_GAIN: f64 = 0.005;
/// and this share of the run.
const LEAST_RUN_SHARE: f64 = 0.01;
/// A gain in EPC counts if it is this share of the score,
const SIZE_MARGIN: f64 = 0.1;
/// and this large.
const LEAST_SIZE_GAIN: f64 = 2.0 * MIB;
/// The share of the run that a smaller footprint may cost in load and stall.
const FOOTPRINT_TIME_BUDGET: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Goal {
    /// Load time plus stall: all that memory costs a short run
    Startup,
    /// Stall: the time that the running program loses to memory
    Throughput,
    /// Peak and mean EPC, for at most 5% of the run time
    Footprint,
}

/// Some settings, and what came of running them.
pub struct Row {
    pub candidate: Candidate,
    pub runs: Vec<Run>,
    /// One failure rules the settings out, whatever their other runs gave.
    pub failure: Option<Failure>,
}

impl Row {
    /// The runs, if there are some and all ended well.
    pub fn good_runs(&self) -> Option<&[Run]> {
        (self.failure.is_none() && !self.runs.is_empty()).then_some(&self.runs)
    }
}

/// How some settings compare with the current ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Better,
    /// Within the margin, or within the spread of the runs.
    Tied,
    Worse,
    /// Smaller, but at more than [`FOOTPRINT_TIME_BUDGET`].
    TooSlow,
}

impl Goal {
    pub fn name(self) -> &'static str {
        match self {
            Self::Startup => "startup",
            Self::Throughput => "throughput",
            Self::Footprint => "footprint",
        }
    }

    /// What [`Self::score`] is.
    pub fn measure(self) -> &'static str {
        match self {
            Self::Startup => "load plus stall",
            Self::Throughput => "stall",
            Self::Footprint => "the average of peak and mean EPC",
        }
    }

    pub fn show(self, score: f64) -> String {
        match self {
            Self::Startup | Self::Throughput => seconds(score),
            Self::Footprint => mebibytes(score),
        }
    }

    /// Lower is better.
    pub fn score(self, run: &Run) -> f64 {
        match self {
            Self::Startup => run.load() + run.stall(),
            Self::Throughput => run.stall(),
            Self::Footprint => f64::midpoint(run.peak(), run.mean()),
        }
    }

    pub fn median_score(self, runs: &[Run]) -> f64 {
        median(runs, |run| self.score(run))
    }

    /// The least gain over `runs` that is neither noise nor too small to matter.
    pub fn margin(self, runs: &[Run]) -> f64 {
        let score = self.median_score(runs);
        match self {
            Self::Startup | Self::Throughput => (score * TIME_MARGIN)
                .max(LEAST_TIME_GAIN)
                .max(median(runs, Run::duration) * LEAST_RUN_SHARE),
            Self::Footprint => (score * SIZE_MARGIN).max(LEAST_SIZE_GAIN),
        }
    }

    pub fn standing(self, runs: &[Run], current: &[Run]) -> Standing {
        let gain = self.median_score(current) - self.median_score(runs);
        let margin = self.margin(current);
        let beats_all = |run| current.iter().all(|old| self.score(run) < self.score(old));
        let delay = Self::Startup.median_score(runs) - Self::Startup.median_score(current);
        let budget = median(current, Run::duration) * FOOTPRINT_TIME_BUDGET;
        if gain < -margin {
            Standing::Worse
        } else if gain <= margin || !runs.iter().all(beats_all) {
            Standing::Tied
        } else if self == Self::Footprint && delay > budget.max(LEAST_TIME_GAIN) {
            Standing::TooSlow
        } else {
            Standing::Better
        }
    }

    /// Whether `runs` gain half the margin, so that with another such change they might win.
    pub fn is_promising(self, runs: &[Run], current: &[Run]) -> bool {
        let gain = self.median_score(current) - self.median_score(runs);
        gain > self.margin(current) / 2.0 && self.standing(runs, current) != Standing::TooSlow
    }

    /// The goal that this one is bought with.
    pub fn opposite(self) -> Self {
        match self {
            Self::Startup | Self::Throughput => Self::Footprint,
            Self::Footprint => Self::Startup,
        }
    }

    /// The index of the winner. Row 0 holds the current settings, which must have run. Ties among
    /// the better rows go to the cheapest for the opposite goal, and then to the fewest changes.
    pub fn choose(self, rows: &[Row]) -> usize {
        let is_better = |runs| self.standing(runs, &rows[0].runs) == Standing::Better;
        let mut better: Vec<_> = (0..rows.len()).collect();
        better.retain(|&index| rows[index].good_runs().is_some_and(is_better));
        for goal in [self, self.opposite()] {
            let score = |&index: &usize| goal.median_score(&rows[index].runs);
            better.sort_by(|a, b| score(a).total_cmp(&score(b)));
            if let Some(best) = better.first() {
                let bound = score(best) + goal.margin(&rows[*best].runs);
                better.retain(|index| score(index) <= bound);
            }
        }
        let changes = |&index: &usize| rows[index].candidate.changes.len();
        better.into_iter().min_by_key(changes).unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs of 10 s.
    fn row(load: f64, stalls: &[f64], peak_mib: u64) -> Row {
        let run = |&stall| Run {
            load_seconds: load,
            run_seconds: 10.0,
            app_stall_seconds: stall,
            epc_peak_bytes: peak_mib << 20,
            ..Run::default()
        };
        Row {
            candidate: Candidate::new("", Vec::new()),
            runs: stalls.iter().map(run).collect(),
            failure: None,
        }
    }

    #[test]
    fn each_goal_has_its_own_winner() {
        let rows = [
            row(0.02, &[2.0], 100),
            row(1.5, &[0.0], 600),
            row(0.1, &[0.5], 120),
            row(0.02, &[2.3], 60),
        ];
        let goals = [Goal::Throughput, Goal::Startup, Goal::Footprint];
        assert_eq!(goals.map(|goal| goal.choose(&rows)), [1, 2, 3]);
    }

    #[test]
    fn the_current_settings_win_ties() {
        let winner = |now: &[f64], then: &[f64]| {
            Goal::Throughput.choose(&[row(0.0, now, 100), row(0.0, then, 50)])
        };
        assert_eq!(winner(&[2.0], &[1.5]), 1);
        assert_eq!(winner(&[2.0], &[1.7]), 0, "under a fifth of the score");
        assert_eq!(winner(&[0.09], &[0.0]), 0, "under 1% of the run");
        assert_eq!(
            winner(&[1.4, 2.0, 2.1], &[1.0, 1.0, 1.5]),
            0,
            "the runs overlap"
        );
    }

    #[test]
    fn settings_that_failed_once_never_win() {
        let mut rows = [
            row(0.0, &[2.0], 100),
            row(0.0, &[0.1, 0.1], 10),
            row(0.0, &[], 0),
        ];
        rows[1].failure = Some(Failure::new("it crashed".into()));
        for goal in Goal::value_variants() {
            assert_eq!(goal.choose(&rows), 0);
        }
    }

    #[test]
    fn of_two_equally_fast_the_smaller_wins() {
        let rows = [
            row(0.0, &[2.0], 100),
            row(0.0, &[0.01], 600),
            row(0.0, &[0.05], 110),
        ];
        assert_eq!(Goal::Throughput.choose(&rows), 2);
    }

    #[test]
    fn a_small_footprint_may_not_cost_much_time() {
        let rows = [
            row(0.0, &[0.1], 100),
            row(0.0, &[3.0], 40),
            row(0.0, &[0.3], 70),
        ];
        let standing = Goal::Footprint.standing(&rows[1].runs, &rows[0].runs);
        assert_eq!(standing, Standing::TooSlow);
        assert_eq!(Goal::Footprint.choose(&rows), 2);
    }
}
