//! The files that a run writes.

use std::fs::{self, OpenOptions};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::report::{Report, markdown, plot};

#[derive(clap::Args)]
pub struct Outputs {
    /// Write every figure to this file as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write the tables to this file as Markdown
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// Plot speed against size in this file, from the sweep-* rows
    #[arg(long, value_name = "FILE")]
    pub svg: Option<PathBuf>,
}

type Render = fn(&Report) -> Result<String>;

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

impl Outputs {
    fn wanted(&self) -> impl Iterator<Item = (&Path, Render)> {
        let formats: [(_, Render); 3] = [
            (&self.json, |report| {
                Ok(serde_json::to_string_pretty(report)? + "\n")
            }),
            (&self.markdown, |report| Ok(markdown::render(report))),
            (&self.svg, plot::render),
        ];
        formats
            .into_iter()
            .filter_map(|(path, render)| Some((path.as_deref()?, render)))
    }

    /// Finds an unwritable path before the run instead of after it, and changes no file.
    pub fn check(&self) -> Result<()> {
        self.wanted().try_for_each(|(path, _)| {
            let is_new = path.symlink_metadata().is_err();
            let opened = OpenOptions::new().append(true).create(true).open(path);
            opened.with_context(|| cannot_write(path))?;
            if is_new {
                fs::remove_file(path)?;
            }
            Ok(())
        })
    }

    /// Writes all that it can, and gives the first error.
    pub fn write(&self, report: &Report) -> Result<()> {
        let write = |(path, render): (&Path, Render)| {
            let written = render(report).and_then(|text| Ok(fs::write(path, text)?));
            written.with_context(|| cannot_write(path))
        };
        Vec::from_iter(self.wanted().map(write))
            .into_iter()
            .collect()
    }
}
