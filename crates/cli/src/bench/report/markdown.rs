//! The results as Markdown, ready for a page of documentation.

use std::iter::once;

use super::{Report, Row};
use crate::bench::cases::BARE_PREFIX;

const HEADER: [&str; 10] = [
    "Row",
    "Work",
    "Median",
    "Enqueue",
    "Against",
    "Its median",
    "GB/s",
    "Ratio",
    "Target",
    "Result",
];
const LEGEND: &str = "Each median has half the distance between its quartiles beside it. The ratio is a speed-up, \
    the reference's median over the row's; where the target is \"≤\" it is a cost, the row's over the reference's.";
const PIPELINE_LEGEND: &str = "The ratio of a pipeline is the baseline's median over the row's, \
    and \"Bare Vulkan\" is that ratio for the same work by direct Vulkan calls. CPU time is what a \
    round costs all threads, vkferry's and then the baseline's; its ratio is a cost.";

/// Names and errors come from drivers, and must stay text.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if "\\`*_[]<>|&".contains(character) {
            escaped.push('\\');
        }
        escaped.push(if character.is_control() {
            ' '
        } else {
            character
        });
    }
    escaped
}

/// The first line is the header.
fn table(lines: &[Vec<String>]) -> String {
    let line = |cells: &Vec<String>| {
        let cells: Vec<_> = cells.iter().map(|cell| escape(cell)).collect();
        format!("| {} |", cells.join(" | "))
    };
    let mut text: Vec<_> = lines.iter().map(line).collect();
    text.insert(1, "|---".repeat(lines[0].len()) + "|");
    text.join("\n")
}

fn result_cell(row: &Row, verdict: &str) -> String {
    let result = [verdict.to_lowercase(), row.note.clone().unwrap_or_default()];
    let result: Vec<_> = result.into_iter().filter(|part| !part.is_empty()).collect();
    result.join(": ")
}

fn row_cells(row: &Row) -> Vec<String> {
    let cells = row.cells();
    vec![
        row.name.clone(),
        row.work.clone(),
        cells.subject,
        cells.enqueue,
        cells.against,
        cells.reference,
        cells.speeds,
        cells.ratio,
        cells.target,
        result_cell(row, cells.verdict),
    ]
}

/// A header, and a line for each pipeline. Bare Vulkan's ratio joins the line of the row that it is
/// the limit for, and has a line of its own only without that row or with something to explain.
fn pipeline_lines(report: &Report) -> Vec<Vec<String>> {
    let header = [
        "Row",
        "Work",
        "Median",
        report.baseline,
        "Ratio",
        "Target",
        "Bare Vulkan",
        "CPU time",
        "CPU ratio",
        "Result",
    ];
    let find = |name: &str| report.rows.iter().find(|row| row.name == name);
    let is_joined = |row: &Row| {
        row.note.is_none() && row.name.strip_prefix(BARE_PREFIX).and_then(find).is_some()
    };
    let line = |row: &Row| {
        let (cells, bare) = (row.cells(), find(&format!("{BARE_PREFIX}{}", row.name)));
        vec![
            row.name.clone(),
            row.work.clone(),
            cells.subject,
            cells.reference,
            cells.ratio,
            cells.target,
            bare.map(|bare| bare.cells().ratio).unwrap_or_default(),
            cells.cpu_times,
            cells.cpu_ratio,
            result_cell(row, cells.verdict),
        ]
    };
    let rows = report
        .rows
        .iter()
        .filter(|row| row.pipeline && !is_joined(row));
    once(header.map(String::from).into())
        .chain(rows.map(line))
        .collect()
}

pub fn render(report: &Report) -> String {
    let command = report.command.replace(char::is_control, " ");
    let mut blocks = vec![
        escape(&report.heading().join(" ")),
        format!("    {command}"),
    ];
    if !report.environment.is_empty() {
        let settings = report
            .environment
            .iter()
            .map(|(name, value)| format!("{name}={value}"));
        blocks.push(escape(&format!(
            "Environment: {}",
            Vec::from_iter(settings).join(", ")
        )));
    }
    let rows = report
        .rows
        .iter()
        .filter(|row| !row.is_only_a_point() && !row.pipeline);
    let lines: Vec<_> = [HEADER.map(String::from).into()]
        .into_iter()
        .chain(rows.map(row_cells))
        .collect();
    if lines.len() > 1 {
        blocks.extend([table(&lines), LEGEND.into()]);
    }
    let pipelines = pipeline_lines(report);
    if pipelines.len() > 1 {
        blocks.extend([
            "Pipelines:".into(),
            table(&pipelines),
            PIPELINE_LEGEND.into(),
        ]);
    }
    let sweep = report.sweep_cells();
    if !sweep.is_empty() {
        blocks.extend([
            format!("GB/s by the size of a copy, vkferry / {}:", report.baseline),
            table(&sweep),
        ]);
    }
    blocks.join("\n\n") + "\n"
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::super::tests::{add_pipeline, case, report};
    use super::*;
    use crate::bench::cases::Target;

    #[test]
    fn a_bare_row_is_a_column_of_its_pipeline_if_that_ran() {
        let mut report = report("CUDA");
        for name in ["a", "bare-a", "bare-b"] {
            add_pipeline(&mut report, name, 1.0);
        }
        let lines = pipeline_lines(&report);
        let names_and_limits = Vec::from_iter(lines.iter().map(|line| [&line[0], &line[6]]));
        assert_eq!(
            names_and_limits,
            [["Row", "Bare Vulkan"], ["a", "2.00"], ["bare-b", ""]]
        );
    }

    #[test]
    fn names_and_errors_stay_text() {
        let mut report = report("CUDA");
        report.add(&case(Target::None), Err(anyhow!("a | b\n<c>")), 0.0);
        let text = render(&report);
        assert!(text.contains(r#"Card \<1\> \& "2" \| 3"#), "{text}");
        assert!(text.contains(r"| failed: a \| b \<c\> |"), "{text}");
    }
}
