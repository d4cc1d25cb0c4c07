//! The sweep as an SVG: a panel of speed against size for each kind of copy.

use anyhow::{Result, ensure};
use plotters::coord::Shift;
use plotters::prelude::*;

use super::{Curve, Report};
use crate::units;

const PANEL: (u32, u32) = (480, 320);
const TITLE_HEIGHT: u32 = 40;
const FONT: &str = "sans-serif";
const OURS: RGBColor = RGBColor(0, 100, 180);
const THEIRS: RGBColor = RGBColor(220, 110, 0);

pub fn render(report: &Report) -> Result<String> {
    let curves = report.curves();
    ensure!(!curves.is_empty(), "no row of the sweep was measured");
    let (columns, rows) = (curves.len().min(2), curves.len().div_ceil(2));
    let size = (2 * PANEL.0, rows as u32 * PANEL.1 + TITLE_HEIGHT);
    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        page.fill(&WHITE)?;
        let title = format!("vkferry and {} on {}", report.baseline, report.device);
        let panels = page
            .titled(&title, (FONT, 22))?
            .split_evenly((rows, columns));
        for (panel, curve) in panels.iter().zip(&curves) {
            draw(panel, curve, report.baseline)?;
        }
        page.present()?;
    }
    Ok(svg)
}

/// Both axes are logarithmic: x is the power of 4 of a size, and y the power of 10 of a speed.
fn draw(panel: &DrawingArea<SVGBackend, Shift>, curve: &Curve, baseline: &str) -> Result<()> {
    let x = |size: usize| size.ilog(4) as i32;
    let points = curve.points.iter();
    let ours: Vec<_> = points
        .clone()
        .map(|&(size, speeds)| (x(size), speeds.subject))
        .collect();
    let theirs: Vec<_> = points
        .filter_map(|&(size, speeds)| Some((x(size), speeds.reference?)))
        .collect();
    let speeds = ours.iter().chain(&theirs).map(|&(_, speed)| speed.log10());
    let lowest = 10f64.powf(speeds.clone().fold(f64::MAX, f64::min).floor());
    let highest = 10f64.powf(speeds.fold(f64::MIN, f64::max).floor() + 1.0);
    let (first, last) = (ours[0].0, ours[ours.len() - 1].0);

    let mut chart = ChartBuilder::on(panel)
        .caption(curve.name, (FONT, 18))
        .margin(10)
        .margin_right(30)
        .x_label_area_size(40)
        .y_label_area_size(56)
        .build_cartesian_2d(first..last.max(first + 1), (lowest..highest).log_scale())?;
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .label_style((FONT, 12))
        .axis_desc_style((FONT, 14))
        .x_labels(12)
        .x_label_formatter(&|&power| units::size(1 << (2 * power)))
        .x_desc("Size of each copy")
        .y_labels(7)
        .y_label_formatter(&|&speed| format!("{}", speed as f32))
        .y_desc("GB/s")
        .draw()?;
    for (label, points, colour) in [("vkferry", ours, OURS), (baseline, theirs, THEIRS)] {
        let style = colour.filled().stroke_width(2);
        chart
            .draw_series(LineSeries::new(points, style).point_size(3))?
            .label(label)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::LowerRight)
        .label_font((FONT, 14))
        .background_style(WHITE.mix(0.7))
        .draw()?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::tests::{case, report};
    use super::*;
    use crate::bench::cases::{Point, Target};
    use crate::bench::rig::Measured;

    #[test]
    fn one_point_is_drawn_and_the_device_name_stays_text() {
        let (mut report, mut case) = (report("CUDA"), case(Target::None));
        assert!(render(&report).is_err());
        case.point = Some(Point {
            curve: "Upload",
            size: 4096,
        });
        let measured = Measured::memory(("ours", 1.0), ("theirs", 2.0)).moving(1 << 30);
        report.add(&case, Ok(measured), 0.0);
        let svg = render(&report).unwrap();
        assert!(svg.contains("Card &lt;1&gt; &amp;"), "{svg}");
        assert_eq!(svg.matches("<circle").count(), 2);
    }
}
