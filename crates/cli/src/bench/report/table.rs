//! The table for a terminal. Columns have fixed widths, so that each row prints as it ends.

use super::{Report, Row, Status};

/// The last cell has no limit.
fn line(cells: [&str; 10]) -> String {
    let [
        name,
        ours,
        enqueue,
        reference,
        against,
        speeds,
        ratio,
        target,
        verdict,
        rest,
    ] = cells;
    let line = format!(
        "{name:<28} {ours:>13} {enqueue:>8} {reference:>13} {against:<13} {speeds:>13} {ratio:>6} {target:<6} {verdict:<7} {rest}"
    );
    line.trim_end().into()
}

pub fn head(report: &Report) -> String {
    let header = [
        "row",
        "median",
        "enqueue",
        "reference",
        "",
        "GB/s",
        "ratio",
        "target",
        "",
        "routes; submits",
    ];
    format!("{}\n\n{}", report.heading().join("\n"), line(header))
}

pub fn row(row: &Row) -> String {
    let cells = row.cells();
    let note = row.note.clone().unwrap_or_default();
    if row.subject.is_none() {
        return format!("{:<28} {}: {note}", row.name, cells.verdict);
    }
    let traffic = row.traffic.as_ref().map_or(String::new(), |traffic| {
        let routes = match traffic.routes.is_empty() {
            true => "none".into(),
            false => traffic.routes.join("+"),
        };
        format!("{routes}; {:.1} ", traffic.submits_per_round)
    });
    let cpu = match row.cpu_ratio {
        Some(_) => format!("CPU {:<17} = {:<9} ", cells.cpu_times, cells.cpu_ratio),
        None => String::new(),
    };
    line([
        &row.name,
        &cells.subject,
        &cells.enqueue,
        &cells.reference,
        &cells.against,
        &cells.speeds,
        &cells.ratio,
        &cells.target,
        cells.verdict,
        &(cpu + &traffic + &note),
    ])
}

pub fn foot(report: &Report) -> String {
    let mut lines = vec![String::new()];
    let sweep = report.sweep_cells();
    if !sweep.is_empty() {
        lines.push(format!(
            "GB/s by the size of a copy, vkferry / {}:",
            report.baseline
        ));
        let cell = |(column, cell): (usize, &String)| {
            format!("{cell:>0$}", if column == 0 { 8 } else { 20 })
        };
        lines.extend(
            sweep
                .iter()
                .map(|line| line.iter().enumerate().map(cell).collect()),
        );
        lines.push(String::new());
    }
    let (met, short) = (report.names(Status::Met).len(), report.names(Status::Short));
    match short.len() {
        0 if met == 0 => {}
        0 => lines.push(format!("{met} of {met} targets met.")),
        count => lines.push(format!(
            "{met} of {} targets met. Short: {}",
            met + count,
            short.join(", ")
        )),
    }
    lines.push(report.tally().to_string());
    lines.join("\n")
}
