//! The encodings that Ruby source may be written in.

use encoding_rs::Encoding;

use crate::runtime::functions::decoded;

/// Each has its place in `Encoding.list`, which is the same from 3.1 to 4.0.
const LABELS: [(u8, &str); 40] = [
    (10, "euc-jp"),
    (11, "shift_jis"),
    (12, "big5"),
    (13, "big5"),
    (16, "euc-kr"),
    (18, "euc-kr"),
    (20, "gb18030"),
    (21, "gbk"),
    (22, "iso-8859-1"),
    (23, "iso-8859-2"),
    (24, "iso-8859-3"),
    (25, "iso-8859-4"),
    (26, "iso-8859-5"),
    (27, "iso-8859-6"),
    (28, "iso-8859-7"),
    (29, "iso-8859-8"),
    (30, "iso-8859-9"),
    (31, "iso-8859-10"),
    (32, "iso-8859-11"),
    (33, "iso-8859-13"),
    (34, "iso-8859-14"),
    (35, "iso-8859-15"),
    (36, "iso-8859-16"),
    (37, "koi8-r"),
    (38, "koi8-u"),
    (39, "shift_jis"),
    (40, "windows-1250"),
    (41, "windows-1251"),
    (42, "windows-1252"),
    (43, "windows-1253"),
    (44, "windows-1254"),
    (45, "windows-1257"),
    (62, "ibm866"),
    (64, "windows-1258"),
    (76, "big5"),
    (83, "gbk"),
    (89, "windows-1256"),
    (90, "windows-1255"),
    (91, "tis-620"),
    (92, "windows-874"),
];

/// `flags` are those of the string, and have its encoding.
pub fn decode(bytes: &[u8], flags: u64) -> String {
    let label = LABELS.iter().find(|&&(index, _)| u64::from(index) == flags >> 22 & 127);
    let encoding = label.and_then(|(_, label)| Encoding::for_label(label.as_bytes()));
    let text =
        encoding.and_then(|encoding| encoding.decode_without_bom_handling_and_without_replacement(bytes));
    text.map_or_else(|| decoded(bytes), String::from)
}
