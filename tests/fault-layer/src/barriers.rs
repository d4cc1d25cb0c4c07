//! Whether a queue's barriers are wide enough for hardware. Lavapipe runs commands one by one, and
//! validation cannot see accesses by device address, so neither notices one that is too narrow.
//!
//! The rules are stricter than Vulkan's. Each command is taken to conflict with all that come
//! before the last barrier, also in earlier command buffers. The commands between two barriers must
//! be of one stage; [`crate::run`] tests that they are independent.

use ash::vk::{AccessFlags as Access, PipelineStageFlags as Stage};

const DEVICE_STAGES: Stage =
    Stage::from_raw(Stage::COMPUTE_SHADER.as_raw() | Stage::TRANSFER.as_raw());

/// Who touches memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Agent {
    Shader,
    Transfer,
    Host,
}

impl Agent {
    const ALL: [Self; 3] = [Self::Shader, Self::Transfer, Self::Host];

    fn stage(self) -> Stage {
        [Stage::COMPUTE_SHADER, Stage::TRANSFER, Stage::HOST][self as usize]
    }

    fn reads(self) -> Access {
        let reads = [
            Access::SHADER_READ,
            Access::TRANSFER_READ,
            Access::HOST_READ,
        ];
        reads[self as usize]
    }

    fn writes(self) -> Access {
        let writes = [
            Access::SHADER_WRITE,
            Access::TRANSFER_WRITE,
            Access::HOST_WRITE,
        ];
        writes[self as usize]
    }
}

/// One side of a memory barrier.
#[derive(Clone, Copy)]
pub struct Scope(pub Stage, pub Access);

impl Scope {
    /// Its stages, with `ALL_COMMANDS` and the aliases in `also_all` spelled out.
    fn stages(self, also_all: Stage) -> Stage {
        match self.0.intersects(Stage::ALL_COMMANDS | also_all) {
            true => self.0 | DEVICE_STAGES,
            false => self.0,
        }
    }

    /// The reads and writes that it names together with their stage.
    fn accesses(self) -> Access {
        let mut accesses = Access::empty();
        for agent in Agent::ALL {
            let kinds = [
                (agent.reads(), Access::MEMORY_READ),
                (agent.writes(), Access::MEMORY_WRITE),
            ];
            for (access, any) in kinds {
                if self.stages(Stage::NONE).contains(agent.stage())
                    && self.1.intersects(access | any)
                {
                    accesses |= access;
                }
            }
        }
        accesses
    }
}

/// What a command buffer holds, as far as this check cares.
pub enum Step {
    /// One barrier command: the source and destination of each of its global memory barriers.
    Barrier(Vec<(Scope, Scope)>),
    Command(&'static str, Agent),
}

/// How far the barriers so far have carried some earlier writes.
#[derive(Clone, Copy)]
struct Writes {
    by: &'static str,
    /// The stages that wait until the writes are available. A barrier from one of them extends the
    /// chain of dependencies.
    chain: Stage,
    visible_to: Access,
}

/// The writes that a queue's next command must see.
#[derive(Default)]
pub struct History {
    /// Of the latest dispatch, of the latest transfer, and of other queues.
    writes: [Option<Writes>; 3],
}

impl History {
    const OTHER_QUEUES: usize = 2;

    /// A semaphore wait shows the writes of other queues to these stages only.
    pub fn wait(&mut self, stages: Stage) {
        let scope = Scope(stages, Access::MEMORY_READ | Access::MEMORY_WRITE);
        let writes = self.writes[Self::OTHER_QUEUES].get_or_insert(Writes {
            by: "a semaphore wait",
            chain: DEVICE_STAGES,
            visible_to: Scope(DEVICE_STAGES, scope.1).accesses(),
        });
        writes.chain &= scope.stages(Stage::TOP_OF_PIPE);
        writes.visible_to &= scope.accesses();
    }

    /// Checks the queue's next command buffer. With `ends_in_flag`, its last command tells the host
    /// that the others are done, so it must run alone, after a barrier to the host.
    pub fn submit(&mut self, steps: &[Step], ends_in_flag: bool) -> Result<(), String> {
        let last = steps
            .iter()
            .rposition(|step| matches!(step, Step::Command(..)));
        let mut previous = None;
        for (index, step) in steps.iter().enumerate() {
            if ends_in_flag && Some(index) == last {
                // Nothing on the device reads a flag, and a later signal shows it to the host.
                return self.show_to_host("a flag is set");
            }
            match (previous.replace(step), step) {
                (_, Step::Barrier(parts)) => self.barrier(parts),
                (None, Step::Command(name, _)) => {
                    return Err(format!("{name} starts a command buffer with no barrier"));
                }
                (Some(Step::Barrier(_)), &Step::Command(name, agent)) => {
                    self.start_run(name, agent)?
                }
                (Some(Step::Command(last, stage)), Step::Command(name, agent))
                    if agent != stage =>
                {
                    return Err(format!(
                        "{name} follows {last} with no barrier between them"
                    ));
                }
                _ => {}
            }
        }
        self.show_to_host("a command buffer ends")
    }

    fn show_to_host(&self, what: &str) -> Result<(), String> {
        let mut own = self.writes[..Self::OTHER_QUEUES].iter().flatten();
        match own.find(|writes| !writes.visible_to.contains(Access::HOST_READ)) {
            Some(Writes { by, .. }) => Err(format!("{what} with no barrier from {by} to the host")),
            None => Ok(()),
        }
    }

    fn barrier(&mut self, parts: &[(Scope, Scope)]) {
        let writers = [Some(Agent::Shader), Some(Agent::Transfer), None];
        for (writes, writer) in self.writes.iter_mut().zip(writers) {
            let Some(writes) = writes else { continue };
            // The parts of one barrier do not chain to each other.
            let chain = writes.chain & DEVICE_STAGES;
            for (source, destination) in parts {
                if writer.is_some_and(|writer| source.accesses().contains(writer.writes()))
                    || source.stages(Stage::BOTTOM_OF_PIPE).intersects(chain)
                {
                    writes.chain |= destination.stages(Stage::TOP_OF_PIPE);
                    writes.visible_to |= destination.accesses();
                }
            }
        }
    }

    fn start_run(&mut self, name: &'static str, agent: Agent) -> Result<(), String> {
        let needed = agent.reads() | agent.writes();
        let mut earlier = self.writes.iter().flatten();
        if let Some(Writes { by, visible_to, .. }) =
            earlier.find(|w| !w.visible_to.contains(needed))
        {
            let missing = needed & !*visible_to;
            return Err(format!(
                "{name} follows {by} with no barrier that covers {missing:?}"
            ));
        }
        self.writes[agent as usize] = Some(Writes {
            by: name,
            chain: Stage::NONE,
            visible_to: Access::NONE,
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// C, T and H are a stage with its reads and writes, and A is all commands. The rest are weak:
    /// c has no access, r only reads, w only writes, and b is the bottom of the pipe.
    fn scope(letters: &str) -> Scope {
        let whole = |agent: Agent| (agent.stage(), agent.reads() | agent.writes());
        let parts = letters.chars().map(|letter| match letter {
            'C' => whole(Agent::Shader),
            'T' => whole(Agent::Transfer),
            'H' => whole(Agent::Host),
            'A' => (
                Stage::ALL_COMMANDS,
                Access::MEMORY_READ | Access::MEMORY_WRITE,
            ),
            'c' => (Stage::COMPUTE_SHADER, Access::NONE),
            'r' => (Stage::COMPUTE_SHADER, Access::SHADER_READ),
            'w' => (Stage::COMPUTE_SHADER, Access::SHADER_WRITE),
            'b' => (Stage::BOTTOM_OF_PIPE, Access::MEMORY_WRITE),
            _ => panic!("{letter} is no scope"),
        });
        parts.fold(Scope(Stage::NONE, Access::NONE), |all, (stage, access)| {
            Scope(all.0 | stage, all.1 | access)
        })
    }

    /// A script has commands, barriers such as "C>T", semaphore waits such as "wait:T", and ";"
    /// between command buffers. A "flag" is a transfer that the host polls for.
    fn check(script: &str) -> Result<(), String> {
        let mut history = History::default();
        script.split(';').try_for_each(|buffer| {
            let mut steps = Vec::new();
            for word in buffer.split_whitespace() {
                match (word, word.split_once('>')) {
                    ("dispatch", _) => steps.push(Step::Command("dispatch", Agent::Shader)),
                    ("copy", _) => steps.push(Step::Command("copy", Agent::Transfer)),
                    ("flag", _) => steps.push(Step::Command("flag", Agent::Transfer)),
                    (_, Some((from, to))) => {
                        steps.push(Step::Barrier(vec![(scope(from), scope(to))]))
                    }
                    _ => history.wait(scope(&word["wait:".len()..]).0),
                }
            }
            history.submit(&steps, buffer.contains("flag"))
        })
    }

    #[test]
    fn full_narrow_and_chained_barriers_pass() {
        for script in [
            "",
            "A>A dispatch A>A copy A>H",
            "C>C dispatch dispatch w>C dispatch w>H",
            "C>T copy T>C dispatch C>C dispatch C>T copy copy T>H",
            "C>T copy T>HC; C>C dispatch C>H; C>T copy T>HC; c>T copy T>H",
            "T>T copy T>H; T>T copy T>H",
            "C>C dispatch C>c b>T copy T>H",
            "C>C dispatch C>HT flag; C>C dispatch C>H",
            "wait:A C>T copy T>H",
            "wait:C C>T copy T>H",
        ] {
            assert_eq!(check(script), Ok(()), "{script}");
        }
    }

    #[test]
    fn a_missing_or_narrow_barrier_is_named() {
        for (script, cause) in [
            ("dispatch C>H", "dispatch starts a command buffer"),
            (
                "C>C dispatch C>HC; dispatch C>H",
                "dispatch starts a command buffer",
            ),
            (
                "A>A dispatch copy A>H",
                "copy follows dispatch with no barrier between",
            ),
            ("C>C dispatch T>T copy A>H", "copy follows dispatch"),
            ("C>C dispatch C>C copy A>H", "copy follows dispatch"),
            ("C>C dispatch r>C dispatch C>H", "dispatch follows dispatch"),
            ("C>C dispatch b>C dispatch C>H", "dispatch follows dispatch"),
            ("C>C dispatch c>C dispatch C>H", "dispatch follows dispatch"),
            ("C>C dispatch C>r dispatch C>H", "covers SHADER_WRITE"),
            ("C>C dispatch C>w dispatch C>H", "covers SHADER_READ"),
            (
                "C>C dispatch C>H H>C dispatch C>H",
                "dispatch follows dispatch",
            ),
            ("C>T copy T>H; C>C dispatch C>H", "dispatch follows copy"),
            ("C>C dispatch C>H; T>T copy T>H", "copy follows dispatch"),
            (
                "wait:T C>C dispatch C>H",
                "dispatch follows a semaphore wait",
            ),
            ("C>C dispatch", "from dispatch to the host"),
            ("C>C dispatch C>A", "from dispatch to the host"),
            ("C>C dispatch C>T flag", "a flag is set"),
            ("C>T copy flag", "a flag is set"),
            ("C>T copy C>H", "from copy to the host"),
        ] {
            let fault = check(script).expect_err(script);
            assert!(fault.contains(cause), "{script}: {fault}");
        }
    }
}
