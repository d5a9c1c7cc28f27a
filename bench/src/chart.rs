// SPDX-License-Identifier: MIT OR Apache-2.0

//! Draws the cost of registering 256 MiB on mlx5, beside the other ways.

use crate::case::{Case, Exporter, Kind};
use crate::plan::{LARGE, Measurement, Setup};
use crate::report::{Figures, abbreviated};
use anyhow::Result;
use plotters::prelude::*;
use std::path::Path;

const FONT: (&str, u32) = ("sans-serif", 16);
const OURS: RGBColor = RGBColor(0, 114, 178);
const THEIRS: RGBColor = RGBColor(160, 160, 160);

/// From the bottom up.
fn bars() -> [(Measurement, &'static str, RGBColor); 8] {
    use {Exporter::*, Kind::*};
    let dmabuf = |exporter| (Setup::Mlx5, Case::DmaBuf(exporter, LARGE));
    let peer = |kind| (Setup::Mlx5Peer, Case::Register(kind, LARGE));
    [
        (dmabuf(Vfio), "BAR: VFIO's dma-buf", THEIRS),
        (dmabuf(Region(Bar)), "BAR: peermem's dma-buf", OURS),
        (peer(Bar), "BAR: peermem, peer route", OURS),
        (dmabuf(Heap), "RAM: the CMA heap", THEIRS),
        (dmabuf(Udmabuf), "RAM: udmabuf, huge pages", THEIRS),
        (peer(Huge), "RAM: pinned huge pages", THEIRS),
        (dmabuf(Region(Cma)), "CMA: peermem's dma-buf", OURS),
        (peer(Cma), "CMA: peermem, peer route", OURS),
    ]
}

pub fn draw(figures: &Figures, unit: &str, path: &Path) -> Result<()> {
    let bars = bars().map(|(it, label, colour)| (figures.cost(it).unwrap_or(0.0), label, colour));
    let highest = bars.iter().fold(1.0, |highest, bar| bar.0.max(highest));
    let page = SVGBackend::new(path, (760, 340)).into_drawing_area();
    page.fill(&WHITE)?;
    let title = format!("{unit} to register and deregister 256 MiB on mlx5");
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
    fn every_bar_has_its_figure_and_is_measured() {
        let (mut figures, rows) = (Figures::default(), crate::plan::pick(&[]).unwrap());
        for ((bar, ..), cost) in bars().into_iter().zip(7001..) {
            assert!(
                rows.iter()
                    .flat_map(|row| row.measurements())
                    .any(|it| it == bar)
            );
            figures.set(bar, Some(Figure::count(cost.into())));
        }
        let file = tempfile::NamedTempFile::new().unwrap();
        draw(&figures, "Unit", file.path()).unwrap();
        let svg = std::fs::read_to_string(file.path()).unwrap();
        assert!((7001..7009).all(|figure| svg.contains(&figure.to_string())));
    }
}
