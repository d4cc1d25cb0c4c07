//! `VKFERRY_TRACE`: a JSON array of Chrome trace events, written as they happen.

use std::fs::{File, OpenOptions};
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Weak};
use std::time::{Duration, Instant, UNIX_EPOCH};

use serde_json::Value;

use crate::error::{Result, invalid};
use crate::invariants::Rank;
use crate::log::log;
use crate::os;
use crate::sync::{self, Mutex};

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
    file: BufWriter<LimitedFile>,
    /// Whether the closing bracket is the last thing written.
    ended: bool,
}

/// A file whose writes fail at the process's limit on sizes, and raise no signal.
struct LimitedFile(File);

impl Write for LimitedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // A pipe has no position, and no limit.
        if let Ok(position) = self.0.stream_position() {
            os::check_file_size(position + bytes.len() as u64)?;
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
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

impl TraceOutput {
    fn finish(&mut self) -> io::Result<()> {
        if !std::mem::replace(&mut self.ended, true) {
            self.file.write_all(ENDING.as_bytes())?;
        }
        self.file.flush()
    }
}

/// How each trace of this process begins. Its start time tells it from earlier ones with that id.
fn opening(pid: u32) -> String {
    let stat = std::fs::read_to_string("/proc/self/stat").unwrap_or_default();
    // The 22nd field. The second, in brackets, may hold spaces.
    let started = (stat.rsplit_once(')'))
        .and_then(|(_, fields)| fields.split_whitespace().nth(19)?.parse().ok())
        .unwrap_or_else(|| UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
    let args = format!(r#"{{"name":"vkferry","started":{started}}}"#);
    format!("[\n{{\"ph\":\"M\",\"pid\":{pid},\"name\":\"process_name\",\"args\":{args}}}")
}

fn starts_with(path: &Path, text: &str) -> bool {
    let mut start = vec![0; text.len()];
    let read = File::open(path).and_then(|mut file| file.read_exact(&mut start));
    read.is_ok() && start == text.as_bytes()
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
        let (mut files, opening) = (FILES.lock(), opening(pid));
        let mut file = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)?;
        let metadata = file.metadata()?;
        let identity = (metadata.dev(), metadata.ino());
        let known = files.iter().position(|known| known.identity == identity);
        if known.is_none() && metadata.is_file() && starts_with(path, &opening) {
            // Another copy of the library in this process began it.
            drop(files);
            let mut other = path.as_os_str().to_owned();
            other.push(".2");
            return Self::share(other.as_ref(), pid);
        }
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
            os::check_file_size(opening.len() as u64)?;
            file.write_all(opening.as_bytes())?;
        }
        let file = BufWriter::with_capacity(1 << 16, LimitedFile(file));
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
        self.with_output(TraceOutput::finish);
    }

    /// As `finish`, for exit: it blocks on no lock, and allocates nothing.
    pub fn finish_by(&self, deadline: Instant) {
        if let Some(mut output) = sync::retry_until(deadline, || self.output.try_lock()) {
            output.as_mut().map(TraceOutput::finish);
        }
    }

    fn append(&self, event: impl FnOnce(&mut BufWriter<LimitedFile>) -> io::Result<()>) {
        self.with_output(|output| {
            if std::mem::take(&mut output.ended) {
                output.file.flush()?;
                (output.file.get_mut().0).seek(SeekFrom::End(-(ENDING.len() as i64)))?;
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
