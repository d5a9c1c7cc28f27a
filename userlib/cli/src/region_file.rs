// SPDX-License-Identifier: MIT OR Apache-2.0

//! The TOML file that lists regions.

use std::{borrow::Cow, fs::File, io::Read, ops::Range, path::Path};

use anyhow::{Context, Result, anyhow, bail, ensure};
use peermem::Bytes;
use serde::Deserialize;
use toml::{Spanned, Value};
use toml_parser::lexer::TokenKind;

use crate::spec::Spec;
use crate::values;

const VERSION: i64 = 1;
const MAX_SIZE: u64 = 16 << 20;
/// A region with every key has about 80 tokens, apart from blanks and comments.
const MOST_TOKENS_BETWEEN_NAMES: usize = 1000;

/// Read first, so that a later format is reported as such and not by its unknown keys.
#[derive(Deserialize)]
struct Versioned {
    version: Option<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    #[serde(rename = "version")]
    _version: Value,
    #[serde(default)]
    region: Vec<Spanned<Entry>>,
}

type Field = Option<Spanned<Value>>;

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    rename_all = "kebab-case",
    expecting = "a [[region]] table"
)]
struct Entry {
    name: Spanned<String>,
    cma: Field,
    host: Field,
    bar: Field,
    phys: Field,
    #[serde(default)]
    read_only: bool,
    cache: Field,
    #[serde(default)]
    will_sync: bool,
    numa_node: Field,
    below: Field,
    align: Field,
    cma_area: Field,
    card: Field,
    address_bits: Field,
    #[serde(default)]
    take_device: bool,
    #[serde(default)]
    allow_pin: bool,
    owner: Field,
    group: Field,
    mode: Field,
}

pub fn read(path: &Path) -> Result<Vec<Spec>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_SIZE + 1).read_to_end(&mut bytes))
        .map_err(Into::into)
        .and_then(|_| parse(&bytes))
        .with_context(|| path.display().to_string())
}

fn parse(bytes: &[u8]) -> Result<Vec<Spec>> {
    ensure!(
        bytes.len() as u64 <= MAX_SIZE,
        "the file is larger than {}",
        Bytes(MAX_SIZE)
    );
    ensure!(
        !bytes.contains(&0),
        "the file is UTF-16 or binary; save it as UTF-8"
    );
    let text = std::str::from_utf8(bytes).map_err(|error| {
        anyhow!(
            "line {}: this is not UTF-8; save the file as that",
            line(bytes, error.valid_up_to())
        )
    })?;
    let source = Source(text.trim_start_matches('\u{feff}'));

    source.check_outline()?;
    match source.deserialize::<Versioned>()?.version {
        Some(Value::Integer(VERSION)) => {}
        Some(Value::Integer(other)) => {
            bail!("the file has version {other}, and this peermem reads {VERSION}")
        }
        Some(_) => bail!("`version` must be a number without quotes: `version = {VERSION}`"),
        None => bail!("the file must start with `version = {VERSION}`"),
    }
    let mut specs = Vec::new();
    let mut names = std::collections::HashSet::new();
    for entry in source.deserialize::<Document>()?.region {
        let spec = source.spec(entry.get_ref())?;
        let place = || format!("{}: region {:?}", source.place(entry.span()), spec.name);
        spec.memory().with_context(place)?;
        ensure!(
            names.insert(spec.name.clone()),
            "{}: an earlier region has that name",
            place()
        );
        specs.push(spec);
    }
    Ok(specs)
}

fn line(bytes: &[u8], offset: usize) -> usize {
    1 + bytes
        .iter()
        .take(offset)
        .filter(|&&byte| byte == b'\n')
        .count()
}

struct Source<'a>(&'a str);

impl Source<'_> {
    fn place(&self, span: Range<usize>) -> String {
        format!("line {}", line(self.0.as_bytes(), span.start))
    }

    /// The parser needs over a hundred times the size of some files, such as one long array. This
    /// refuses those first, in constant memory. Any number of regions passes, since each has a name.
    fn check_outline(&self) -> Result<()> {
        let source = toml_parser::Source::new(self.0);
        let mut count = 0;
        for token in source.lex() {
            match token.kind() {
                TokenKind::Whitespace | TokenKind::Newline | TokenKind::Comment => continue,
                _ => count += 1,
            }
            let mut key = Cow::Borrowed("");
            if let Some(raw) = source.get(token) {
                raw.decode_key(&mut key, &mut ());
            }
            if key == "name" {
                count = 0;
            }
            ensure!(
                count <= MOST_TOKENS_BETWEEN_NAMES,
                "line {}: far more keys and values than a region has follow each other with no \
                 `name`; a region file of version {VERSION} holds only [[region]] tables, each with a name",
                line(self.0.as_bytes(), token.span().start())
            );
        }
        Ok(())
    }

    fn deserialize<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(self.0).map_err(|error| {
            let start = error.span().map_or(0, |span| span.start);
            let number = line(self.0.as_bytes(), start);
            let excerpt: String = self
                .0
                .lines()
                .nth(number - 1)
                .unwrap_or("")
                .trim()
                .chars()
                .take(80)
                .collect();
            anyhow!("line {number}, `{excerpt}`: {}", error.message())
        })
    }

    /// Parses a string, or a number as it was written, as the command line would.
    fn value<T>(
        &self,
        key: &str,
        field: &Field,
        parse: fn(&str) -> Result<T>,
    ) -> Result<Option<T>> {
        let Some(field) = field else { return Ok(None) };
        let written = &self.0[field.span()];
        let value = match field.get_ref() {
            Value::String(text) => parse(text),
            Value::Integer(_) if key == "mode" && !written.starts_with("0o") => Err(anyhow!(
                "{written} could be decimal or octal; write octal in quotes, like \"0660\""
            )),
            Value::Integer(_) => parse(written),
            other => Err(anyhow!("expected a string, found {}", other.type_str())),
        };
        value
            .map(Some)
            .with_context(|| format!("{}: {key}", self.place(field.span())))
    }

    fn spec(&self, entry: &Entry) -> Result<Spec> {
        Ok(Spec {
            name: values::name(entry.name.get_ref())
                .with_context(|| self.place(entry.name.span()))?,
            cma: self.value("cma", &entry.cma, values::size)?,
            host: self.value("host", &entry.host, values::size)?,
            bar: self.value("bar", &entry.bar, values::bar_part)?,
            phys: self.value("phys", &entry.phys, values::physical)?,
            read_only: entry.read_only,
            cache: self.value("cache", &entry.cache, values::cache)?,
            will_sync: entry.will_sync,
            numa_node: self.value("numa-node", &entry.numa_node, values::numa_node)?,
            below: self.value("below", &entry.below, values::nonzero_size)?,
            align: self.value("align", &entry.align, values::nonzero_size)?,
            cma_area: self.value("cma-area", &entry.cma_area, values::cma_area)?,
            card: self.value("card", &entry.card, |text| Ok(text.parse()?))?,
            address_bits: self.value("address-bits", &entry.address_bits, values::address_bits)?,
            take_device: entry.take_device,
            allow_pin: entry.allow_pin,
            owner: self.value("owner", &entry.owner, values::user)?,
            group: self.value("group", &entry.group, values::group)?,
            mode: self.value("mode", &entry.mode, values::mode)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::apply::check::create_arguments;

    const SAMPLE: &str = include_str!("../regions.toml");

    #[test]
    fn the_sample_reads_the_same_with_crlf_and_a_bom() {
        let clean = parse(SAMPLE.as_bytes()).unwrap();
        assert_eq!(clean[0].cma, Some(64 << 20));
        assert_eq!(
            create_arguments(&clean[1]).unwrap()[..5].join(" "),
            "fpga-results --bar=0000:3b:00.0:2:0x100000:4194304 --read-only --cache=wc --take-device"
        );
        let crlf = SAMPLE.replace('\n', "\r\n");
        let numbers = SAMPLE
            .replace("\"64M\"", "0x400_0000")
            .replace("\"0640\"", "0o640");
        for variant in [
            format!("\u{feff}{SAMPLE}"),
            format!("\u{feff}{crlf}"),
            crlf,
            numbers,
        ] {
            assert_eq!(parse(variant.as_bytes()).unwrap(), clean);
        }
    }

    #[test]
    fn any_number_of_regions_is_read_in_each_spelling() {
        let each = |spell: fn(u32) -> String| (0..2000).map(spell).collect::<String>();
        let comments = "# comment\n\n".repeat(2000);
        for regions in [
            each(|n| format!("[[region]]\nname = 'r{n}'\nhost = 4096\n")),
            each(|n| format!("[['region']]\nhost = 4096\n\"\\u006eame\" = 'r{n}'\n")),
            format!(
                "region = [{}]",
                each(|n| format!("{{'name'='r{n}',host=4096}},"))
            ),
        ] {
            let file = format!("version = 1\n{comments}{regions}");
            assert_eq!(parse(file.as_bytes()).unwrap().len(), 2000);
        }
    }

    #[test]
    fn a_wrong_file_gets_the_line_and_the_cause() {
        for (from, to, message) in [
            ("version = 1", "", "must start with `version = 1`"),
            ("version = 1", "version = \"1\"", "without quotes"),
            ("version = 1", "version = 2\nnew-key = 1", "has version 2"),
            ("\"64M\"", "\"64MB\"", "line 6: cma: \"64MB\" could count"),
            ("\"64M\"", "64M", "line 6, `cma = 64M`"),
            ("\"64M\"", "-4096", "line 6: cma: \"-4096\" is not a size"),
            (
                "\"64M\"",
                "1.5",
                "line 6: cma: expected a string, found float",
            ),
            (
                "\"0640\"",
                "420",
                "line 15: mode: 420 could be decimal or octal",
            ),
            (
                "read-only",
                "readonly",
                "line 13, `readonly = true`: unknown field",
            ),
            ("\"cam\"", "\"../cam\"", "line 5: cannot use the name"),
            (
                "\"fpga-results\"",
                "\"cam\"",
                "line 9: region \"cam\": an earlier region",
            ),
            ("cma = ", "host = 4096\ncma = ", "exactly one of"),
            ("cma = ", "take-device = true\ncma = ", "only to a BAR"),
            ("cma = ", "align = \"2M\"\nhost = ", "only to cma"),
            (
                "cache = ",
                "below = \"4G\"\ncache = ",
                "only to cma and host",
            ),
            (
                "cma = ",
                "numa-node = -1\ncma = ",
                "line 6: numa-node: \"-1\" is neither",
            ),
            (
                "cma = ",
                "card = \"3b\"\ncma = ",
                "line 6: card: cannot read",
            ),
            ("cma = ", "address-bits = 48\ncma = ", "only to a card"),
            ("cma = ", "address-bits = 65\ncma = ", "from 12 to 64"),
            ("cma = ", "below = 0\ncma = ", "zero cannot be met"),
            (
                "\"video\"",
                "\"no such group\"",
                "line 7: group: there is no group",
            ),
            ("v", "\0v", "UTF-16"),
        ] {
            let error = parse(SAMPLE.replacen(from, to, 1).as_bytes()).unwrap_err();
            assert!(format!("{error:#}").contains(message), "{error:#}");
        }
    }
}
