//! Whether a command buffer has the barriers that hardware needs. Lavapipe runs commands one by one,
//! and validation cannot see accesses by device address, so neither notices a missing one.
//!
//! The rule is stricter than Vulkan's: any two commands are taken to conflict.

use ash::vk::{AccessFlags as Access, PipelineStageFlags as Stage};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Agent {
    Shader,
    Transfer,
    Host,
}

/// One side of a memory barrier.
#[derive(Clone, Copy)]
pub struct Scope(pub Stage, pub Access);

impl Scope {
    fn has_stage_of(self, agent: Agent) -> bool {
        self.0.intersects(match agent {
            Agent::Shader => Stage::COMPUTE_SHADER | Stage::ALL_COMMANDS,
            Agent::Transfer => Stage::TRANSFER | Stage::ALL_COMMANDS,
            Agent::Host => Stage::HOST,
        })
    }

    fn has_reads_of(self, agent: Agent) -> bool {
        let reads = match agent {
            Agent::Shader => Access::SHADER_READ,
            Agent::Transfer => Access::TRANSFER_READ,
            Agent::Host => Access::HOST_READ,
        };
        self.has_stage_of(agent) && self.1.intersects(reads | Access::MEMORY_READ)
    }

    fn has_writes_of(self, agent: Agent) -> bool {
        let writes = match agent {
            Agent::Shader => Access::SHADER_WRITE,
            Agent::Transfer => Access::TRANSFER_WRITE,
            Agent::Host => Access::HOST_WRITE,
        };
        self.has_stage_of(agent) && self.1.intersects(writes | Access::MEMORY_WRITE)
    }
}

/// A command buffer that is being recorded.
#[derive(Default)]
pub struct Recording {
    last: Option<(&'static str, Agent)>,
    /// The destinations of the barriers since then that cover its writes.
    cleared: Vec<Scope>,
}

impl Recording {
    pub fn barrier(&mut self, source: Scope, destination: Scope) {
        // Every queue can copy, so a leading barrier must cover at least that.
        let writer = self.last.map_or(Agent::Transfer, |(_, agent)| agent);
        if source.has_writes_of(writer) {
            self.cleared.push(destination);
        }
    }

    pub fn command(&mut self, name: &'static str, agent: Agent) -> Result<(), String> {
        let mut cleared = std::mem::take(&mut self.cleared).into_iter();
        let is_clear = cleared.any(|to| to.has_reads_of(agent) && to.has_writes_of(agent));
        match self.last.replace((name, agent)) {
            _ if is_clear => Ok(()),
            Some((last, _)) => Err(format!(
                "{name} follows {last} with no barrier between them"
            )),
            None => Err(format!("{name} starts a command buffer with no barrier")),
        }
    }

    pub fn end(self) -> Result<(), String> {
        match self.last {
            Some((last, _)) if !self.cleared.iter().any(|to| to.has_reads_of(Agent::Host)) => Err(
                format!("{last} ends a command buffer with no barrier to the host"),
            ),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Records "d" for a dispatch, "c" for a copy, and barriers: "|" between all commands, "t" from
    /// copies only, "x" with no memory dependency, and "h" to the host.
    fn record(script: &str) -> Result<(), String> {
        let all = Scope(
            Stage::ALL_COMMANDS,
            Access::MEMORY_READ | Access::MEMORY_WRITE,
        );
        let mut recording = Recording::default();
        for step in script.chars() {
            match step {
                'd' => recording.command("dispatch", Agent::Shader)?,
                'c' => recording.command("copy", Agent::Transfer)?,
                't' => recording.barrier(Scope(Stage::TRANSFER, Access::TRANSFER_WRITE), all),
                'x' => recording.barrier(Scope(Stage::ALL_COMMANDS, Access::empty()), all),
                'h' => recording.barrier(all, Scope(Stage::HOST, Access::HOST_READ)),
                _ => recording.barrier(all, all),
            }
        }
        recording.end()
    }

    #[test]
    fn barriers_around_every_command_pass() {
        for script in ["", "|dh", "|d|ctdh", "tch|"] {
            assert_eq!(record(script), Ok(()), "{script}");
        }
    }

    #[test]
    fn a_missing_or_weak_barrier_is_named() {
        for (script, cause) in [
            ("dh", "dispatch starts"),
            ("|dch", "copy follows dispatch"),
            ("|dtch", "copy follows dispatch"),
            ("|cxdh", "dispatch follows copy"),
            ("|chdh", "dispatch follows copy"),
            ("|d|", "no barrier to the host"),
        ] {
            assert!(record(script).unwrap_err().contains(cause), "{script}");
        }
    }
}
