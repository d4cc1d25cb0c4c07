//! `VKFERRY_TRACE`: a JSON array of Chrome trace events, written as they happen.

use std::fs::{File, OpenOptions};
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Weak};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::error::{Result, invalid};
use crate::invariants::Rank;
use crate::log::log;
use crate::sync::Mutex;

const ENDING: &str = "\n]\n";

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
/// The files that this process has traced to. Contexts that name the same one share it.
static FILES: Mutex<Vec<TracedFile>> = Mutex::new(Rank::TracedFiles, Vec::new());

/// A file that the process has traced to, and its trace while a context still has that.
struct TracedFile {
    /// The device and the inode.
    identity: (u64, u64),
    trace: Weak<Trace>,
}

/// One trace file, shared by the contexts that name it.
pub struct Trace {
    path: PathBuf,
    pid: u32,
    /// `None` after a failed write.
    output: Mutex<Option<TraceOutput>>,
}

/// The open file of a `Trace`.
struct TraceOutput {
    file: BufWriter<File>,
    /// Whether the closing bracket is the last thing written.
    ended: bool,
}

/// One operation on a stream's track.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    pub name: &'a str,
    /// The bytes moved, and the route's name.
    pub traffic: Option<(u64, &'static str)>,
    /// Why the library moved these bytes by itself.
    pub cause: Option<&'static str>,
}

impl<'a> Span<'a> {
    pub fn named(name: &'a str) -> Self {
        Self {
            name,
            traffic: None,
            cause: None,
        }
    }
}

impl Trace {
    /// `%p` in the path stands for the process id.
    pub fn open(path: &Path) -> Result<Arc<Self>> {
        LazyLock::force(&EPOCH);
        let pid = std::process::id();
        let path = match path.to_str() {
            Some(text) => text.replace("%p", &pid.to_string()).into(),
            None => path.to_owned(),
        };
        Self::share(&path, pid).map_err(|error| {
            invalid!("cannot write the trace to {path:?}: {error}; set VKFERRY_TRACE to a writable file, or unset it")
        })
    }

    fn share(path: &Path, pid: u32) -> io::Result<Arc<Self>> {
        let mut files = FILES.lock();
        let mut file = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)?;
        let metadata = file.metadata()?;
        let identity = (metadata.dev(), metadata.ino());
        let known = files.iter().position(|known| known.identity == identity);
        if let Some(trace) = known.and_then(|at| files[at].trace.upgrade()) {
            return Ok(trace);
        }
        // An earlier context's events stay.
        let ended = known.is_some() && metadata.len() > ENDING.len() as u64;
        if ended {
            file.seek(SeekFrom::End(0))?;
        } else {
            if metadata.is_file() {
                file.set_len(0)?;
            }
            let name = r#""name":"process_name","args":{"name":"vkferry"}"#;
            file.write_all(format!("[\n{{\"ph\":\"M\",\"pid\":{pid},{name}}}").as_bytes())?;
        }
        let file = BufWriter::with_capacity(1 << 16, file);
        let trace = Arc::new(Self {
            path: path.to_owned(),
            pid,
            output: Mutex::new(Rank::TraceOutput, Some(TraceOutput { file, ended })),
        });
        files.retain(|known| known.identity != identity);
        files.push(TracedFile {
            identity,
            trace: Arc::downgrade(&trace),
        });
        Ok(trace)
    }

    pub fn name_track(&self, track: u64, name: &str) {
        let (pid, name) = (self.pid, Value::from(name));
        self.append(|file| {
            write!(
                file,
                r#"{{"ph":"M","pid":{pid},"tid":{track},"name":"thread_name","args":{{"name":{name}}}}}"#
            )
        });
    }

    pub fn span(&self, track: u64, start: Instant, length: Duration, span: Span) {
        let (pid, start, length) = (self.pid, (start - *EPOCH).as_nanos(), length.as_nanos());
        self.append(|file| {
            write!(
                file,
                r#"{{"ph":"X","pid":{pid},"tid":{track},"ts":{}.{:03},"dur":{}.{:03},"name":"#,
                start / 1000,
                start % 1000,
                length / 1000,
                length % 1000
            )?;
            serde_json::to_writer(&mut *file, span.name)?;
            if let Some((bytes, route)) = span.traffic {
                write!(file, r#","args":{{"bytes":{bytes},"route":"{route}""#)?;
                if let Some(cause) = span.cause {
                    write!(file, r#","cause":"{cause}""#)?;
                }
                file.write_all(b"}")?;
            }
            file.write_all(b"}")
        });
    }

    /// Makes the file complete JSON. A later event reopens the array.
    pub fn finish(&self) {
        self.with_output(|output| {
            if !std::mem::replace(&mut output.ended, true) {
                output.file.write_all(ENDING.as_bytes())?;
            }
            output.file.flush()
        });
    }

    fn append(&self, event: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) {
        self.with_output(|output| {
            if std::mem::take(&mut output.ended) {
                output.file.seek(SeekFrom::End(-(ENDING.len() as i64)))?;
            }
            output.file.write_all(b",\n")?;
            event(&mut output.file)
        });
    }

    fn with_output(&self, write: impl FnOnce(&mut TraceOutput) -> io::Result<()>) {
        let mut output = self.output.lock();
        if let Some(Err(error)) = output.as_mut().map(write) {
            log!(Warning, "the trace {:?} stops here: {error}", self.path);
            *output = None;
        }
    }
}
