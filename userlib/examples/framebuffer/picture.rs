// SPDX-License-Identifier: MIT OR Apache-2.0

//! The test card that `paint` sends.

pub const WIDTH: usize = 640;
pub const HEIGHT: usize = 480;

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
const TITLE_TOP: usize = 140;
const BARS_TOP: usize = 380;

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

/// Red, green and blue, row by row. Each frame is turned a little further to the left.
fn pixels(frame: usize) -> impl Iterator<Item = [u8; 3]> {
    let turn = frame % 32 * WIDTH / 32;
    (0..HEIGHT).flat_map(move |y| (0..WIDTH).map(move |x| pixel((x + turn) % WIDTH, y)))
}

/// The picture as a display takes it.
pub fn xrgb(frame: usize) -> Vec<u8> {
    pixels(frame)
        .flat_map(|[red, green, blue]| [blue, green, red, 0])
        .collect()
}

/// The picture as QEMU's `screendump` would save it.
pub fn ppm(frame: usize) -> Vec<u8> {
    format!("P6\n{WIDTH} {HEIGHT}\n255\n")
        .bytes()
        .chain(pixels(frame).flatten())
        .collect()
}
