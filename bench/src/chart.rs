// SPDX-License-Identifier: MIT OR Apache-2.0

//! Draws the cost of registration: against size, and beside the other ways.

use crate::case::{Case, Exporter, Kind, PAGE};
use crate::plan::{HUGE_BAR, LARGE, chart_sizes};
use crate::report::{Figures, abbreviated};
use anyhow::Result;
use peermem::Bytes;
use plotters::prelude::*;
use std::path::Path;

/// Colours that stay apart for colour-blind readers.
const LINES: [(Kind, &str, RGBColor); 5] = [
    (Kind::Host, "Host memory, 4 KiB pages", RGBColor(64, 64, 64)),
    (
        Kind::Huge,
        "Host memory, huge pages",
        RGBColor(160, 160, 160),
    ),
    (Kind::Adopted, "Adopted BAR mapping", RGBColor(0, 158, 115)),
    (Kind::Bar, "BAR region", RGBColor(0, 114, 178)),
    (Kind::Cma, "CMA region", RGBColor(230, 159, 0)),
];
const FONT: (&str, u32) = ("sans-serif", 16);

/// The cases of all points.
pub fn cases() -> impl Iterator<Item = Case> {
    let line = |(kind, _, _)| chart_sizes(kind).map(move |size| Case::Register(kind, size));
    LINES.into_iter().flat_map(line)
}

pub fn draw(figures: &Figures, unit: &str, path: &Path) -> Result<()> {
    let cost = |case: Case| Some(figures.get(&case.to_string())?.total);
    let costs = || cases().filter_map(cost);
    let lowest = costs().fold(f64::MAX, f64::min);
    let highest = costs().fold(lowest, f64::max);

    let page = SVGBackend::new(path, (760, 420)).into_drawing_area();
    page.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&page)
        .caption("ibv_reg_mr and ibv_dereg_mr", ("sans-serif", 20))
        .margin(20)
        .x_label_area_size(45)
        .y_label_area_size(75)
        .build_cartesian_2d(
            PAGE.ilog2()..HUGE_BAR.ilog2(),
            (lowest / 2.0..highest * 2.0).log_scale(),
        )?;
    chart
        .configure_mesh()
        // Asking for none makes plotters loop for ever on a logarithmic axis.
        .light_line_style(TRANSPARENT)
        .bold_line_style(BLACK.mix(0.1))
        .label_style(FONT)
        .x_desc("Size")
        .x_label_formatter(&|&shift| Bytes(1 << shift).to_string())
        .y_desc(unit)
        .y_label_formatter(&|&cost| match cost {
            1e6.. => format!("{:.0} M", cost / 1e6),
            _ => format!("{:.0} k", cost / 1e3),
        })
        .draw()?;
    for (kind, label, colour) in LINES {
        let point = |size: usize| Some((size.ilog2(), cost(Case::Register(kind, size))?));
        let style = colour.filled().stroke_width(2);
        let line = LineSeries::new(chart_sizes(kind).filter_map(point), style);
        chart
            .draw_series(line.point_size(3))?
            .label(label)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperLeft)
        .background_style(WHITE)
        .label_font(FONT)
        .draw()?;
    Ok(page.present()?)
}

/// The bars, from the bottom up. Ours come with `true`.
fn peers() -> [(Case, &'static str, bool); 8] {
    let (dmabuf, peer) = (
        |it| Case::DmaBufInIommu(it, LARGE),
        |it| Case::PeerInIommu(it, LARGE),
    );
    [
        (dmabuf(Exporter::Vfio), "BAR: VFIO's dma-buf", false),
        (
            dmabuf(Exporter::Region(Kind::Bar)),
            "BAR: peermem's dma-buf",
            true,
        ),
        (peer(Kind::Bar), "BAR: peermem, peer route", true),
        (dmabuf(Exporter::Heap), "RAM: the CMA heap", false),
        (dmabuf(Exporter::Udmabuf), "RAM: udmabuf, huge pages", false),
        (peer(Kind::Huge), "RAM: pinned huge pages", false),
        (
            dmabuf(Exporter::Region(Kind::Cma)),
            "CMA: peermem's dma-buf",
            true,
        ),
        (peer(Kind::Cma), "CMA: peermem, peer route", true),
    ]
}

pub fn draw_peers(figures: &Figures, unit: &str, path: &Path) -> Result<()> {
    let bars = peers().map(|(case, label, is_ours)| {
        let cost = figures.get(&case.to_string()).map_or(0.0, |it| it.total);
        (
            cost,
            label,
            if is_ours {
                RGBColor(0, 114, 178)
            } else {
                RGBColor(160, 160, 160)
            },
        )
    });
    let highest = bars.iter().fold(1.0, |highest, bar| bar.0.max(highest));
    let page = SVGBackend::new(path, (760, 340)).into_drawing_area();
    page.fill(&WHITE)?;
    let title = format!("{unit} to register and deregister 256 MiB behind an IOMMU");
    let mut chart = ChartBuilder::on(&page)
        .caption(title, ("sans-serif", 20))
        .margin(20)
        .build_cartesian_2d(-0.55 * highest..1.15 * highest, 0.0..bars.len() as f64)?;
    for (place, (cost, label, colour)) in (0..).map(f64::from).zip(bars) {
        let bar = Rectangle::new([(0.0, place + 0.15), (cost, place + 0.85)], colour.filled());
        chart.draw_series([bar])?;
        chart.draw_series([
            Text::new(label.to_owned(), (-0.55 * highest, place + 0.7), FONT),
            Text::new(
                abbreviated(cost),
                (cost + 0.01 * highest, place + 0.7),
                FONT,
            ),
        ])?;
    }
    Ok(page.present()?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::meter::Figure;

    #[test]
    fn every_peer_has_its_figure() {
        let figure = |(case, index): ((Case, _, _), u32)| {
            (case.0.to_string(), Figure::count(f64::from(index)))
        };
        let file = tempfile::NamedTempFile::new().unwrap();
        let figures = peers().into_iter().zip(7001..).map(figure).collect();
        draw_peers(&figures, "Unit", file.path()).unwrap();
        let svg = std::fs::read_to_string(file.path()).unwrap();
        assert!((7001..7009).all(|figure| svg.contains(&figure.to_string())));
    }

    #[test]
    fn every_line_is_drawn() {
        let figure = |(index, case): (usize, Case)| {
            (
                case.to_string(),
                Figure::count(2e4 * 1.3f64.powi(index as i32)),
            )
        };
        let file = tempfile::NamedTempFile::new().unwrap();
        draw(
            &cases().enumerate().map(figure).collect(),
            "Unit",
            file.path(),
        )
        .unwrap();
        let svg = std::fs::read_to_string(file.path()).unwrap();
        assert!(LINES.iter().all(|(_, label, _)| svg.contains(label)));
        assert_eq!(svg.matches("<circle").count(), cases().count());
    }
}
