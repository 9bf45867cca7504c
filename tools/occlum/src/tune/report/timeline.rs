//! The chart of EPC over time. The plot is an SVG that stretches, and its labels are HTML, so that
//! they stay legible at any width.

use bellows_pal::Sample;

use super::html::{Html, html};
use super::key;
use crate::tune::figures::{MIB, Run};

/// The style and the name of each band, from the bottom.
const BANDS: [(&str, &str); 4] = [
    ("fixed", "LibOS and other"),
    ("used", "In use"),
    ("cached", "Cached"),
    ("pending", "Pending"),
];
/// The most intervals on an axis.
const INTERVALS: f64 = 5.0;

/// From 0 to a round number.
struct Axis {
    step: f64,
    end: f64,
}

impl Axis {
    fn covering(value: f64) -> Self {
        let value = value.max(1e-3);
        let least = value / INTERVALS;
        let power = 10_f64.powf(least.log10().floor());
        let mut steps = [1.0, 2.0, 5.0].into_iter().map(|factor| factor * power);
        let step = steps.find(|&step| step >= least).unwrap_or(10.0 * power);
        Self {
            step,
            end: (value / step).ceil() * step,
        }
    }

    fn percent(&self, value: f64) -> f64 {
        100.0 * value / self.end
    }

    /// Each tick, as a line and a label that are placed from `side`.
    fn ticks(&self, side: &str, unit: &str) -> Html {
        let values = (0..).map(|index| f64::from(index) * self.step);
        let ticks = values.take_while(|&value| value < self.end + self.step / 2.0);
        let tick = |value: f64| {
            let place = format!("{:.2}", self.percent(value));
            let label = format!("{}\u{a0}{unit}", (value * 1e6).round() / 1e6);
            html!(
                r#"<i class="{0}" style="{0}:{1}%"><b>{2}</b></i>"#,
                side,
                place,
                label
            )
        };
        ticks.map(tick).collect()
    }
}

/// The top of each band, in MiB.
fn tops(sample: &Sample) -> [f64; BANDS.len()] {
    let Some(pages) = sample.memory.pages else {
        return [total(sample); BANDS.len()];
    };
    let known = pages.in_use_bytes + pages.cached_bytes + pages.pending_bytes;
    let other = pages.held_bytes.saturating_sub(known);
    let mut top = 0.0;
    [
        other,
        pages.in_use_bytes,
        pages.cached_bytes,
        pages.pending_bytes,
    ]
    .map(|bytes| {
        top += bytes as f64 / MIB;
        top
    })
}

fn total(sample: &Sample) -> f64 {
    sample.memory.total_bytes().unwrap_or(0) as f64 / MIB
}

pub fn legend() -> Html {
    let bands: Html = BANDS
        .iter()
        .rev()
        .map(|(style, name)| key(style, name))
        .collect();
    html!(
        r#"<p class="legend">{}{}</p>"#,
        bands,
        key("line", "All EPC, by the emulator's count")
    )
}

/// The chart of `run`, on axes that would fit any of `peers`.
pub fn chart(title: &str, run: &Run, peers: &[&Run]) -> Html {
    let samples = || peers.iter().flat_map(|peer| &peer.timeline);
    let highest = |sample| total(sample).max(tops(sample)[BANDS.len() - 1]);
    let time = Axis::covering(samples().map(|sample| sample.seconds).fold(0.0, f64::max));
    let size = Axis::covering(samples().map(highest).fold(0.0, f64::max));
    let point = |sample: &Sample, value: f64| {
        let (x, y) = (time.percent(sample.seconds), 100.0 - size.percent(value));
        format!("{x:.2},{y:.1} ")
    };
    // Each band reaches down to the axis, and the lower ones are painted over it.
    let band = |(index, (style, _)): (usize, &(&str, &str))| {
        let top = run
            .timeline
            .iter()
            .map(|sample| point(sample, tops(sample)[index]));
        let ends = run.timeline.last().into_iter().chain(run.timeline.first());
        let points: String = top.chain(ends.map(|sample| point(sample, 0.0))).collect();
        html!(r#"<polygon class="{}" points="{}"/>"#, style, points)
    };
    let line: String = run
        .timeline
        .iter()
        .map(|sample| point(sample, total(sample)))
        .collect();
    html!(
        r#"<figure><figcaption>{0}</figcaption><div class="plot">{1}{2}
<svg viewBox="0 0 100 100" preserveAspectRatio="none" role="img" aria-label="EPC over time: {0}">
{3}<polyline points="{4}"/></svg></div></figure>"#,
        title,
        size.ticks("bottom", "MiB"),
        time.ticks("left", "s"),
        BANDS.iter().enumerate().rev().map(band).collect::<Html>(),
        line,
    )
}
