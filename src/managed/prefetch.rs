//! Moving managed memory on request: to a device, or back to the host.

use std::sync::Arc;

use super::ManagedMemory;
use super::access::Access;
use super::guard::ReplicaNeed;
use super::validity::Location;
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
        let Some(base) = self.find(pointer, size)? else {
            return Ok(());
        };
        let Some(device) = device else {
            return self.hand_to_host(stream, pointer, size, Access::Read, "prefetch");
        };
        let mut guard = self.begin(stream, device, vec![base], ReplicaNeed::Required)?;
        // It may have been freed while `begin` waited.
        let Some(base) = self.find(pointer, size)? else {
            return Ok(());
        };
        guard.use_range(base, pointer, size, Access::Read);
        guard
            .commit_migrations("prefetch")?
            .end_call(WaitUntil::Enqueued)
    }

    /// Lets the host touch a managed range as `access` says, once the stream gets there.
    pub fn acquire_host(
        &self,
        stream: &Arc<Stream>,
        pointer: u64,
        size: u64,
        access: Access,
    ) -> Result<()> {
        self.hand_to_host(stream, pointer, size, access, "acquire")
    }

    /// The host's access is recorded as a use at this point of the stream.
    fn hand_to_host(
        &self,
        stream: &Arc<Stream>,
        pointer: u64,
        size: u64,
        access: Access,
        cause: &'static str,
    ) -> Result<()> {
        let mut guard = self.begin(stream, stream.device, Vec::new(), ReplicaNeed::Optional)?;
        let Some(base) = self.find(pointer, size)? else {
            return Ok(());
        };
        guard.add_use(base, pointer, size, access, Location::Host);
        let guard = guard.commit(cause, |guard| {
            guard.end_submission();
            Ok(())
        })?;
        guard.end_call(WaitUntil::Enqueued)
    }
}
