//! Images for a prompt, as data URLs.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::random::Rng;

const MAX_IMAGE_MIB: u64 = 64;

fn data_url(kind: &str, bytes: &[u8]) -> String {
    format!("data:image/{kind};base64,{}", BASE64_STANDARD.encode(bytes))
}

pub fn read(path: &Path) -> Result<String, String> {
    let failed =
        |why: &dyn std::fmt::Display| format!("cannot use the image {}: {why}", path.display());
    if path.metadata().map_err(|error| failed(&error))?.len() > MAX_IMAGE_MIB << 20 {
        return Err(failed(&format!(
            "it is over the limit of {MAX_IMAGE_MIB} MiB"
        )));
    }
    let kind = match path
        .extension()
        .unwrap_or_default()
        .to_ascii_lowercase()
        .to_str()
    {
        Some("jpg" | "jpeg") => "jpeg".to_owned(),
        Some(kind @ ("png" | "gif" | "webp")) => kind.to_owned(),
        _ => {
            return Err(failed(
                &"its name must end in .png, .jpg, .jpeg, .gif or .webp",
            ));
        }
    };
    Ok(data_url(
        &kind,
        &std::fs::read(path).map_err(|error| failed(&error))?,
    ))
}

/// A PNG of coloured tiles. Each is different, so that no server can take it from its image cache.
pub fn generate([width, height]: [u32; 2], rng: &mut Rng) -> Result<String, String> {
    const TILE: u32 = 16;
    let mut pixels = Vec::with_capacity(width as usize * height as usize * 3);
    for top in (0..height).step_by(TILE as usize) {
        let tiles: Vec<[u8; 8]> = (0..width.div_ceil(TILE))
            .map(|_| rng.bits().to_le_bytes())
            .collect();
        let row: Vec<u8> = (0..width)
            .flat_map(|x| &tiles[(x / TILE) as usize][..3])
            .copied()
            .collect();
        (top..height.min(top + TILE)).for_each(|_| pixels.extend_from_slice(&row));
    }
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, width, height);
    encoder.set_color(png::ColorType::Rgb);
    encoder.set_compression(png::Compression::Fast);
    encoder
        .write_header()
        .and_then(|mut image| image.write_image_data(&pixels))
        .map_err(|error| error.to_string())?;
    Ok(data_url("png", &bytes))
}
