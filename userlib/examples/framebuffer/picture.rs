// SPDX-License-Identifier: MIT OR Apache-2.0

//! The test card that `paint` sends.

pub const WIDTH: usize = 640;
pub const HEIGHT: usize = 360;

const BARS: [[u8; 3]; 8] = [
    [235, 235, 235],
    [240, 200, 60],
    [70, 200, 210],
    [80, 190, 110],
    [200, 90, 190],
    [225, 85, 70],
    [70, 100, 220],
    [30, 30, 40],
];

const TITLE: [&[u8]; 7] = [
    b"###   ##   ##  # ## ## #   ##  ## # ",
    b"#  # #  # #  # ##   # # # #  # # # #",
    b"#  # #### #### #    # # # #### # # #",
    b"#  # #    #    #    # # # #    # # #",
    b"###   ###  ### #    # # #  ### # # #",
    b"#                                   ",
    b"#                                   ",
];
const TITLE_SCALE: usize = 14;
const TITLE_LEFT: usize = (WIDTH - TITLE[0].len() * TITLE_SCALE) / 2;
const TITLE_TOP: usize = 100;
const BARS_TOP: usize = 280;

fn pixel(x: usize, y: usize) -> [u8; 3] {
    let row = TITLE.get(y.wrapping_sub(TITLE_TOP) / TITLE_SCALE);
    if row.and_then(|row| row.get(x.wrapping_sub(TITLE_LEFT) / TITLE_SCALE)) == Some(&b'#') {
        [255; 3]
    } else if y >= BARS_TOP {
        BARS[x * BARS.len() / WIDTH]
    } else {
        [(16 + x / 8) as u8, (24 + y / 4) as u8, (70 + y / 3) as u8]
    }
}

/// Red, green and blue, row by row.
pub fn pixels() -> impl Iterator<Item = [u8; 3]> {
    (0..HEIGHT).flat_map(|y| (0..WIDTH).map(move |x| pixel(x, y)))
}

/// The picture as QEMU's `screendump` would save it.
pub fn ppm() -> Vec<u8> {
    format!("P6\n{WIDTH} {HEIGHT}\n255\n")
        .bytes()
        .chain(pixels().flatten())
        .collect()
}
