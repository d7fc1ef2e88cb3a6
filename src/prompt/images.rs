//! Images for a prompt, as data URLs.

use std::io;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::error::PromptError;
use crate::random::Rng;

const MAX_IMAGE_MIB: u64 = 64;
const TILE_PIXELS: u32 = 16;

fn data_url(kind: &str, bytes: &[u8]) -> String {
    format!("data:image/{kind};base64,{}", BASE64_STANDARD.encode(bytes))
}

pub fn read(path: &Path) -> Result<String, PromptError> {
    read_as_url(path).map_err(|cause| PromptError::BadImage {
        path: path.into(),
        cause,
    })
}

fn read_as_url(path: &Path) -> io::Result<String> {
    if path.metadata()?.len() > MAX_IMAGE_MIB << 20 {
        return Err(io::Error::other(format!(
            "it is over the limit of {MAX_IMAGE_MIB} MiB"
        )));
    }
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let kind = match extension.to_str() {
        Some("jpg" | "jpeg") => "jpeg",
        Some(kind @ ("png" | "gif" | "webp")) => kind,
        _ => {
            return Err(io::Error::other(
                "its name must end in .png, .jpg, .jpeg, .gif or .webp",
            ));
        }
    };
    Ok(data_url(kind, &std::fs::read(path)?))
}

/// A PNG of coloured tiles. Each is different, so that no server can take it from its image cache.
pub fn generate([width, height]: [u32; 2], rng: &mut Rng) -> Result<String, PromptError> {
    let mut pixels = Vec::with_capacity(width as usize * height as usize * 3);
    for top in (0..height).step_by(TILE_PIXELS as usize) {
        let mut row = Vec::new();
        for left in (0..width).step_by(TILE_PIXELS as usize) {
            let colour = &rng.bits().to_le_bytes()[..3];
            row.extend(colour.repeat(TILE_PIXELS.min(width - left) as usize));
        }
        pixels.extend(row.repeat(TILE_PIXELS.min(height - top) as usize));
    }
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, width, height);
    encoder.set_color(png::ColorType::Rgb);
    encoder.set_compression(png::Compression::Fast);
    encoder.write_header()?.write_image_data(&pixels)?;
    Ok(data_url("png", &bytes))
}
