//! The results as Markdown, ready for a page of documentation.

use super::{Report, Row};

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

fn row_cells(row: &Row) -> Vec<String> {
    let cells = row.cells();
    let result = [
        cells.verdict.to_lowercase(),
        row.note.clone().unwrap_or_default(),
    ];
    let result: Vec<_> = result.into_iter().filter(|part| !part.is_empty()).collect();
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
        result.join(": "),
    ]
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
    let rows = report.rows.iter().filter(|row| !row.is_only_a_point());
    let lines: Vec<_> = [HEADER.map(String::from).into()]
        .into_iter()
        .chain(rows.map(row_cells))
        .collect();
    if lines.len() > 1 {
        blocks.extend([table(&lines), LEGEND.into()]);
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

    use super::super::tests::{case, report};
    use super::*;
    use crate::bench::cases::Target;

    #[test]
    fn names_and_errors_stay_text() {
        let mut report = report("CUDA");
        report.add(&case(Target::None), Err(anyhow!("a | b\n<c>")), 0.0);
        let text = render(&report);
        assert!(text.contains(r#"Card \<1\> \& "2" \| 3"#), "{text}");
        assert!(text.contains(r"| failed: a \| b \<c\> |"), "{text}");
    }
}
