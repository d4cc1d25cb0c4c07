//! A run's results, judged against their targets. The JSON output is these structs.

pub mod markdown;
pub mod plot;
pub mod table;

use std::collections::BTreeMap;

use anyhow::{Error, Result};
use serde::Serialize;

use super::cases::{Case, Point, Target};
use super::measure::Series;
use super::rig::{Measured, Traffic, Unit};
use crate::outcome::{Tally, is_skip};
use crate::units;

#[derive(Serialize)]
pub struct Report {
    pub command: String,
    pub environment: BTreeMap<String, String>,
    pub library: String,
    pub device: String,
    pub driver: String,
    pub software: bool,
    pub cpus: usize,
    /// "CUDA" or "memcpy".
    pub baseline: &'static str,
    /// CUDA's version, or why it is not the baseline.
    pub baseline_detail: String,
    pub quick: bool,
    pub rows: Vec<Row>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Met,
    Short,
    /// The bytes were right, and no target applies.
    #[default]
    Measured,
    Skipped,
    Failed,
}

#[derive(Default, Serialize)]
pub struct Row {
    pub name: String,
    pub work: String,
    pub status: Status,
    /// The error, the reason for a skip, or a further figure.
    pub note: Option<String>,
    pub unit: Option<Unit>,
    pub bytes: Option<usize>,
    pub subject: Option<Series>,
    pub reference: Option<Series>,
    /// Reference over subject; but subject over reference in a row with `at_most`.
    pub ratio: Option<f64>,
    pub at_least: Option<f64>,
    pub at_most: Option<f64>,
    /// The subject's CPU time over the reference's.
    pub cpu_ratio: Option<f64>,
    pub cpu_at_most: Option<f64>,
    /// Whether its work is a whole pipeline.
    pub pipeline: bool,
    pub traffic: Option<Traffic>,
    pub point: Option<Point>,
    /// How long the row took, with its setup and its checks.
    pub wall_seconds: f64,
}

impl Report {
    pub fn add(&mut self, case: &Case, result: Result<Measured>, wall_seconds: f64) -> &Row {
        let mut row = Row {
            name: case.name.clone(),
            work: case.work.clone(),
            cpu_at_most: case.cpu_at_most.filter(|_| self.baseline == "CUDA"),
            pipeline: case.is_pipeline,
            point: case.point,
            wall_seconds,
            ..Row::default()
        };
        match case.target {
            Target::OverCuda(least) if self.baseline == "CUDA" => row.at_least = Some(least),
            Target::AtLeast(least) => row.at_least = Some(least),
            Target::AtMost(most) => row.at_most = Some(most),
            Target::OverCuda(_) | Target::None => {}
        }
        match result {
            Ok(measured) => row.take(measured, self.quick),
            Err(error) if is_skip(&error) => row.stop(Status::Skipped, &error),
            Err(error) => row.stop(Status::Failed, &error),
        }
        self.rows.push(row);
        &self.rows[self.rows.len() - 1]
    }

    pub fn names(&self, status: Status) -> Vec<&str> {
        let rows = self.rows.iter().filter(|row| row.status == status);
        rows.map(|row| row.name.as_str()).collect()
    }

    /// A row that is short of its target still passes: its bytes were right.
    pub fn tally(&self) -> Tally {
        let (failed, skipped) = (
            self.names(Status::Failed).len(),
            self.names(Status::Skipped).len(),
        );
        Tally {
            passed: self.rows.len() - failed - skipped,
            failed,
            skipped,
        }
    }

    /// Sentences that say what ran where, and against what.
    pub fn heading(&self) -> Vec<String> {
        let software = if self.software {
            ", a software device"
        } else {
            ""
        };
        let mut lines = vec![
            format!(
                "vkferry {} on {}{software}, with {} and {} CPUs.",
                self.library, self.device, self.driver, self.cpus
            ),
            format!(
                "The baseline is {} ({}).",
                self.baseline, self.baseline_detail
            ),
        ];
        if self.quick {
            lines.push(
                "This quick run checks bytes. Its figures mean little, and are not judged.".into(),
            );
        }
        lines
    }

    /// The sweep's curves, each with its measured points in order of size.
    pub fn curves(&self) -> Vec<Curve> {
        let points: Vec<_> = self
            .rows
            .iter()
            .filter_map(|row| Some((row.point?, row.speeds()?)))
            .collect();
        let curves = points.chunk_by(|left, right| left.0.curve == right.0.curve);
        let curve = |points: &[(Point, Speeds)]| Curve {
            name: points[0].0.curve,
            points: points
                .iter()
                .map(|&(point, speeds)| (point.size, speeds))
                .collect(),
        };
        curves.map(curve).collect()
    }

    /// The sweep as cells: a header, then a line for each size. Empty without a sweep.
    pub fn sweep_cells(&self) -> Vec<Vec<String>> {
        let curves = self.curves();
        let mut lines = BTreeMap::new();
        for (column, curve) in curves.iter().enumerate() {
            for &(size, speeds) in &curve.points {
                let line = lines
                    .entry(size)
                    .or_insert_with(|| vec![String::new(); curves.len()]);
                line[column] = speeds.text();
            }
        }
        let header = (
            "Size".into(),
            curves.iter().map(|curve| curve.name.into()).collect(),
        );
        let body = lines
            .into_iter()
            .map(|(size, cells)| (units::size(size), cells));
        let all = (!curves.is_empty())
            .then_some(header)
            .into_iter()
            .chain(body);
        all.map(|(first, rest): (String, Vec<String>)| [vec![first], rest].concat())
            .collect()
    }
}

pub struct Curve {
    pub name: &'static str,
    pub points: Vec<(usize, Speeds)>,
}

/// In GB/s.
#[derive(Clone, Copy)]
pub struct Speeds {
    pub subject: f64,
    pub reference: Option<f64>,
}

impl Speeds {
    fn text(&self) -> String {
        let reference = self.reference.map_or("-".into(), units::figure);
        format!("{} / {reference}", units::figure(self.subject))
    }
}

/// A row's figures as text, each empty where it does not apply.
pub struct Cells {
    pub subject: String,
    pub enqueue: String,
    pub reference: String,
    pub against: String,
    pub speeds: String,
    pub ratio: String,
    pub target: String,
    /// The subject's CPU time, then the reference's.
    pub cpu_times: String,
    /// With its target, if it has one.
    pub cpu_ratio: String,
    pub verdict: &'static str,
}

impl Row {
    fn stop(&mut self, status: Status, error: &Error) {
        self.status = status;
        self.note = Some(format!("{error:#}"));
    }

    fn take(&mut self, measured: Measured, quick: bool) {
        let subject = measured.subject.value.median;
        self.subject = Some(measured.subject);
        self.unit = Some(measured.unit);
        (self.bytes, self.traffic, self.note) = (measured.bytes, measured.traffic, measured.note);
        let reference = match measured.reference {
            Ok(reference) => self.reference.insert(reference).value.median,
            Err(error) if is_skip(&error) => return self.stop(Status::Measured, &error),
            Err(error) => return self.stop(Status::Failed, &error),
        };
        let ratio = if self.at_most.is_some() {
            subject / reference
        } else {
            reference / subject
        };
        self.ratio = ratio.is_finite().then_some(ratio);
        let cpu_ratio = self.cpu_times().map(|[ours, theirs]| ours / theirs);
        self.cpu_ratio = cpu_ratio.filter(|ratio| ratio.is_finite());
        let verdicts = [
            self.at_least.map(|least| ratio >= least),
            self.at_most.map(|most| ratio <= most),
            self.meets_cpu_target(),
        ];
        self.status = match verdicts.into_iter().flatten().reduce(|a, b| a && b) {
            Some(true) if !quick => Status::Met,
            Some(false) if !quick => Status::Short,
            _ => Status::Measured,
        };
    }

    /// The subject's and the reference's.
    fn cpu_times(&self) -> Option<[f64; 2]> {
        let seconds = |series: &Option<Series>| series.as_ref()?.cpu_seconds;
        Some([seconds(&self.subject)?, seconds(&self.reference)?])
    }

    fn meets_cpu_target(&self) -> Option<bool> {
        Some(self.cpu_ratio? <= self.cpu_at_most?)
    }

    fn cpu_ratio_text(&self) -> Option<String> {
        let ratio = units::figure(self.cpu_ratio?);
        Some(match self.meets_cpu_target().zip(self.cpu_at_most) {
            Some((true, most)) => format!("{ratio} ≤ {most}"),
            Some((false, most)) => format!("{ratio} > {most}"),
            None => ratio,
        })
    }

    /// Whether it is shown only as a point of the sweep.
    pub fn is_only_a_point(&self) -> bool {
        self.point.is_some() && self.status == Status::Measured
    }

    fn speeds(&self) -> Option<Speeds> {
        let bytes = self.bytes? as f64;
        let speed = |series: &Series| bytes / series.value.median / 1e9;
        Some(Speeds {
            subject: speed(self.subject.as_ref()?),
            reference: self.reference.as_ref().map(speed),
        })
    }

    fn figure(&self, series: &Series) -> String {
        let median = match self.unit {
            Some(Unit::Bytes) => units::size(series.value.median as usize),
            _ => units::time(series.value.median),
        };
        match series.samples {
            1 => median,
            _ => format!("{median} ±{:.0}%", 100.0 * series.value.spread()),
        }
    }

    pub fn cells(&self) -> Cells {
        let (subject, reference) = (self.subject.as_ref(), self.reference.as_ref());
        let at_least = self.at_least.map(|least| format!("≥ {least}"));
        let text = Option::<String>::unwrap_or_default;
        Cells {
            subject: text(subject.map(|series| self.figure(series))),
            enqueue: text(subject.and_then(|series| Some(units::time(series.enqueue?.median)))),
            reference: text(reference.map(|series| self.figure(series))),
            against: text(reference.map(|series| series.label.clone())),
            speeds: text(self.speeds().map(|speeds| speeds.text())),
            ratio: text(self.ratio.map(units::figure)),
            target: text(at_least.or(self.at_most.map(|most| format!("≤ {most}")))),
            cpu_times: text(
                self.cpu_times()
                    .map(|times| times.map(units::time).join(" / ")),
            ),
            cpu_ratio: text(self.cpu_ratio_text()),
            verdict: match self.status {
                Status::Met => "met",
                Status::Short => "SHORT",
                Status::Measured => "",
                Status::Skipped => "skipped",
                Status::Failed => "FAILED",
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;
    use crate::outcome::skip;

    pub fn report(baseline: &'static str) -> Report {
        Report {
            command: "vkferry bench".into(),
            environment: BTreeMap::new(),
            library: "0.1.0".into(),
            device: "Card <1> & \"2\" | 3".into(),
            driver: "Driver".into(),
            software: false,
            cpus: 2,
            baseline,
            baseline_detail: "detail".into(),
            quick: false,
            rows: Vec::new(),
        }
    }

    pub fn case(target: Target) -> Case {
        Case::new("row", "work", target, |_| skip("not run"))
    }

    fn judged(
        baseline: &'static str,
        target: Target,
        subject: f64,
        reference: f64,
    ) -> (Status, Option<f64>) {
        let measured = Measured::memory(("ours", subject), ("theirs", reference));
        let mut report = report(baseline);
        let row = report.add(&case(target), Ok(measured), 0.0);
        (row.status, row.ratio)
    }

    #[test]
    fn a_speed_up_and_a_cost_are_judged_in_opposite_directions() {
        assert_eq!(
            judged("CUDA", Target::OverCuda(4.0), 1.0, 4.0),
            (Status::Met, Some(4.0))
        );
        assert_eq!(
            judged("CUDA", Target::AtLeast(4.0), 2.0, 4.0),
            (Status::Short, Some(2.0))
        );
        assert_eq!(
            judged("CUDA", Target::AtMost(2.0), 4.0, 2.0),
            (Status::Met, Some(2.0))
        );
        assert_eq!(
            judged("CUDA", Target::AtMost(2.0), 6.0, 2.0),
            (Status::Short, Some(3.0))
        );
    }

    #[test]
    fn targets_for_cuda_are_not_met_against_memcpy() {
        assert_eq!(
            judged("memcpy", Target::OverCuda(4.0), 1.0, 8.0),
            (Status::Measured, Some(8.0))
        );
    }

    /// A pipeline that is twice as fast as the baseline, on `cpu` times its CPU time.
    pub fn add_pipeline<'a>(report: &'a mut Report, name: &str, cpu: f64) -> &'a Row {
        let case = Case {
            name: name.into(),
            cpu_at_most: Some(2.0),
            is_pipeline: true,
            ..case(Target::OverCuda(1.5))
        };
        let mut measured = Measured::memory(("ours", 1.0), ("theirs", 2.0));
        measured.subject.cpu_seconds = Some(cpu);
        measured.reference.as_mut().unwrap().cpu_seconds = Some(1.0);
        report.add(&case, Ok(measured), 0.0)
    }

    #[test]
    fn a_fast_row_is_short_if_it_takes_too_much_of_the_cpu() {
        for (baseline, cpu, status, text) in [
            ("CUDA", 2.0, Status::Met, "2.00 ≤ 2"),
            ("CUDA", 3.0, Status::Short, "3.00 > 2"),
            ("memcpy", 3.0, Status::Measured, "3.00"),
        ] {
            let mut report = report(baseline);
            let row = add_pipeline(&mut report, "row", cpu);
            assert_eq!((row.status, row.cells().cpu_ratio.as_str()), (status, text));
        }
    }

    #[test]
    fn a_failed_baseline_fails_the_row_and_keeps_our_figure() {
        let mut measured = Measured::memory(("ours", 1.0), ("theirs", 1.0));
        measured.reference = Err(anyhow!("refused"));
        let mut report = report("CUDA");
        let row = report.add(&case(Target::None), Ok(measured), 0.0);
        assert_eq!(
            (row.status, row.cells().subject.as_str()),
            (Status::Failed, "1 B")
        );
        assert_eq!(report.tally().to_string(), "0 passed, 1 failed, 0 skipped");
    }
}
