//! Moving managed memory on request: to a device, or back to the host.

use std::sync::Arc;

use super::ManagedMemory;
use super::access::Access;
use super::placement::ReplicaNeed;
use super::spans::{ManagedSpan, SpanTarget};
use super::strided::Region;
use crate::error::Result;
use crate::stream::{Stream, WaitUntil};

impl ManagedMemory {
    /// Makes a range valid on a device, or else on the host. It does nothing to other memory.
    pub fn prefetch(
        &self,
        stream: &Arc<Stream>,
        pointer: u64,
        size: u64,
        device: Option<usize>,
    ) -> Result<()> {
        self.bring(stream, pointer, size, device, Access::Read, "prefetch")
    }

    /// Lets the host touch a managed range as `access` says, once the stream gets there.
    pub fn acquire_host(
        &self,
        stream: &Arc<Stream>,
        pointer: u64,
        size: u64,
        access: Access,
    ) -> Result<()> {
        self.bring(stream, pointer, size, None, access, "acquire")
    }

    fn bring(
        &self,
        stream: &Arc<Stream>,
        pointer: u64,
        size: u64,
        device: Option<usize>,
        access: Access,
        cause: &'static str,
    ) -> Result<()> {
        let Some(base) = self.find(pointer, size)? else {
            return Ok(());
        };
        let span = ManagedSpan {
            base,
            pointers: pointer..pointer + size,
            target: device.map_or(SpanTarget::Host, |_| SpanTarget::Device),
        };
        let spans = self.find_spans(device.unwrap_or(stream.device), [span])?;
        let mut guard = spans.begin(stream, ReplicaNeed::Required)?;
        guard.add_use(0, Region::linear(pointer..pointer + size), access);
        let guard = match device {
            Some(_) => guard.commit_migrations(cause),
            None => guard.commit_for_host(cause),
        };
        guard?.end_call(WaitUntil::Enqueued)
    }
}
