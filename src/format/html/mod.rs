//! The report: one page that shows a recording over time, and stores it. `docs/reference/report.md` describes the format.

mod read;
mod stored;

use std::io::{self, BufWriter, Write};

use base64::engine::general_purpose::STANDARD;
use base64::write::EncoderWriter;
use flate2::Compression;
use flate2::write::GzEncoder;

pub use self::read::{is_report, read};
use self::stored::Stored;
use super::{Style, escaped_markup};
use crate::profile::Profile;

const VERSION: u32 = 1;
/// The version follows this.
const MARK: &str = r#"<meta name="profile-report" content=""#;
const DATA: &str = r#"id="recording""#;

pub fn write(profile: &Profile, style: &Style, out: &mut impl Write) -> io::Result<()> {
    let timeline = &*profile.timeline_or_one_slot();
    write!(
        out,
        r#"<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">{MARK}{VERSION}">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:">
<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">
<title>{title}</title>
<style>{style}</style></head>
<body><div id="page"><noscript>This page needs JavaScript. Without it, run: profile render THIS_FILE &gt; graph.svg</noscript></div>
<script type="application/octet-stream" {DATA}>"#,
        title = escaped_markup(&profile.title),
        style = include_str!("page.css"),
    )?;
    // The header is made twice, first for its length, since it may be too large to hold.
    let (header, mut length) = (Stored::new(profile, timeline, style), ByteCount(0));
    serde_json::to_writer(&mut length, &header)?;
    let mut packed = GzEncoder::new(EncoderWriter::new(&mut *out, &STANDARD), Compression::new(2));
    packed.write_all(&u32::try_from(length.0).map_err(io::Error::other)?.to_le_bytes())?;
    let mut buffered = BufWriter::with_capacity(1 << 16, packed);
    serde_json::to_writer(&mut buffered, &header)?;
    let mut packed = buffered.into_inner()?;
    timeline.lanes.iter().try_for_each(|lane| packed.write_all(lane.entries.bytes()))?;
    packed.finish()?.finish()?;
    write!(out, "</script>\n<script>{}</script></body></html>\n", include_str!("page.js"))
}

struct ByteCount(usize);

impl Write for ByteCount {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
