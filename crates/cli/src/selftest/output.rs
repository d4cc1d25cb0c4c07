//! Where the self-test's lines go: to stdout, and to the report if one was asked for.

use std::fs::{File, OpenOptions};
use std::io::{self, Write, stderr, stdout};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

const NAME_WIDTH: usize = 26;

pub struct Output {
    report: Option<Report>,
}

/// While it lives it is also the process's stderr, where drivers give their reasons.
struct Report {
    path: PathBuf,
    file: File,
    former_stderr: OwnedFd,
}

/// The line of a check that has a name and no result yet.
pub struct Row<'a> {
    out: &'a Output,
    name: &'a str,
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

fn redirect_stderr(to: &impl AsRawFd) -> io::Result<()> {
    // SAFETY: both descriptors are open, and stderr's stays so.
    match unsafe { libc::dup2(to.as_raw_fd(), libc::STDERR_FILENO) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

impl Report {
    fn create(path: &Path) -> io::Result<Self> {
        let file = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(true)
            // Each line reaches the disk at once, since a GPU's hang can take the machine with it.
            .custom_flags(libc::O_DSYNC)
            .open(path)?;
        let former_stderr = stderr().as_fd().try_clone_to_owned()?;
        redirect_stderr(&file)?;
        Ok(Self {
            path: path.into(),
            file,
            former_stderr,
        })
    }
}

impl Drop for Report {
    fn drop(&mut self) {
        redirect_stderr(&self.former_stderr).ok();
    }
}

impl Output {
    pub fn new(report: Option<&Path>) -> Result<Self> {
        let create = |path| Report::create(path).with_context(|| cannot_write(path));
        let report = report.map(create).transpose()?;
        Ok(Self { report })
    }

    pub fn has_report(&self) -> bool {
        self.report.is_some()
    }

    /// Another handle that writes at the report's end.
    pub fn share_report(&self) -> io::Result<Option<File>> {
        let share = |report: &Report| report.file.try_clone();
        self.report.as_ref().map(share).transpose()
    }

    /// Writes a line to the report alone.
    pub fn note(&self, line: &str) -> Result<()> {
        let Some(Report { path, file, .. }) = &self.report else {
            return Ok(());
        };
        let written = { file }.write_all(format!("{line}\n").as_bytes());
        written.with_context(|| cannot_write(path))
    }

    pub fn print(&self, line: &str) -> Result<()> {
        self.note(line)?;
        Ok(writeln!(stdout(), "{line}")?)
    }

    /// Prints a line under the last row's result.
    pub fn remark(&self, line: &str) -> Result<()> {
        self.print(&format!("{:NAME_WIDTH$}{line}", ""))
    }

    /// The name comes first, so that it shows where a driver crashed.
    pub fn start_row<'a>(&'a self, name: &'a str) -> Result<Row<'a>> {
        // In the report, the check's log comes between its name and its result.
        self.note(&format!("\nChecking: {name}"))?;
        write!(stdout(), "{name:NAME_WIDTH$}")?;
        stdout().flush()?;
        Ok(Row { out: self, name })
    }
}

impl Row<'_> {
    pub fn end(self, result: &str) -> Result<()> {
        self.out
            .note(&format!("{:NAME_WIDTH$}{result}", self.name))?;
        Ok(writeln!(stdout(), "{result}")?)
    }
}
