//! The contenders of a run, and comparisons between them.

use std::cell::OnceCell;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;
use vkferry_client::{Context, ContextBuilder, Properties, routes};

use super::backend::{Backend, Bare, Ferry};
use super::measure::{Contender, Effort, Round, Sample, Series, alternate};
use super::scale::Scale;
use super::side::{PageableBuffers, Side};
use crate::environment;
use crate::outcome::skip;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    Seconds,
    Bytes,
}

/// What the library did in the timed rounds.
#[derive(Clone, Debug, Serialize)]
pub struct Traffic {
    pub routes: Vec<String>,
    pub submits_per_round: f64,
}

/// The figures of one row.
pub struct Measured {
    pub unit: Unit,
    pub subject: Series,
    pub reference: Result<Series>,
    /// What one round moves.
    pub bytes: Option<usize>,
    pub traffic: Option<Traffic>,
    pub note: Option<String>,
}

impl Measured {
    fn new(unit: Unit, subject: Series, reference: Result<Series>) -> Self {
        Self {
            unit,
            subject,
            reference,
            bytes: None,
            traffic: None,
            note: None,
        }
    }

    /// Two labelled amounts of memory.
    pub fn memory(subject: (&str, f64), reference: (&str, f64)) -> Self {
        let series =
            |(label, bytes): (&str, f64)| Series::new(label, &[Sample::of(bytes.max(0.0))]);
        Self::new(Unit::Bytes, series(subject), Ok(series(reference)))
    }

    pub fn moving(mut self, bytes: usize) -> Self {
        self.bytes = Some(bytes);
        self
    }

    pub fn noting(mut self, note: String) -> Self {
        self.note = Some(note);
        self
    }
}

/// Who takes the first place in a row.
#[derive(Clone, Copy)]
pub enum Subject {
    Vkferry,
    BareVulkan,
}

pub struct Rig {
    // First, since its device belongs to the instance behind the context.
    bare: OnceCell<Side>,
    pub ours: Side,
    pub baseline: Side,
    pub context: Arc<Context>,
    pub device: Properties,
    pub scale: Scale,
    pageable: PageableBuffers,
    turns: Option<u32>,
}

/// The user's own trace file belongs to the main context, so any other has `trace` or none.
fn build_context(builder: ContextBuilder, trace: Option<&Path>) -> Result<Context> {
    let trace = trace.map(Path::as_os_str);
    Ok(environment::with("VKFERRY_TRACE", trace, || {
        builder.build()
    })?)
}

impl Rig {
    pub fn new(
        context: Context,
        baseline: Arc<dyn Backend>,
        scale: Scale,
        turns: Option<u32>,
    ) -> Result<Self> {
        let (context, pageable) = (Arc::new(context), PageableBuffers::default());
        let side = |backend| Side::new(backend, pageable.clone(), scale.large);
        Ok(Self {
            bare: OnceCell::new(),
            ours: side(Arc::new(Ferry(context.clone())))?,
            baseline: side(baseline)?,
            device: context.properties(0)?,
            context,
            scale,
            pageable,
            turns,
        })
    }

    pub fn side(&self, backend: Arc<dyn Backend>) -> Result<Side> {
        Side::new(backend, self.pageable.clone(), self.scale.large)
    }

    /// A context of its own for one row, with the device listed `copies` times.
    pub fn new_context(&self, copies: usize, trace: Option<&Path>) -> Result<Arc<Context>> {
        let builder = Context::builder().devices(&vec![self.device.index; copies]);
        Ok(build_context(builder, trace)?.into())
    }

    pub fn limited_context(&self, memory_limit: usize) -> Result<Context> {
        self.context_with(Context::builder().memory_limit(memory_limit as u64))
    }

    /// A context of its own for one row, which writes no trace.
    pub fn context_with(&self, builder: ContextBuilder) -> Result<Context> {
        build_context(builder.devices(&[self.device.index]), None)
    }

    pub fn need_replicas(&self) -> Result<()> {
        if self.device.has(vkferry_client::VKF_DEVICE_UNIFIED) {
            return skip("a unified device has no memory of its own; set VKFERRY_DISABLE=unified");
        }
        Ok(())
    }

    pub fn ferry(&self, context: &Arc<Context>) -> Result<Side> {
        self.side(Arc::new(Ferry(context.clone())))
    }

    pub fn subject(&self, subject: Subject) -> Result<&Side> {
        match (subject, self.bare.get()) {
            (Subject::Vkferry, _) => Ok(&self.ours),
            (Subject::BareVulkan, Some(bare)) => Ok(bare),
            (Subject::BareVulkan, None) => {
                let bare = self.side(Arc::new(Bare::new(&self.context)?))?;
                Ok(self.bare.get_or_init(|| bare))
            }
        }
    }

    /// The same work on the subject and on the baseline.
    pub fn versus<'a>(
        &'a self,
        subject: Subject,
        effort: Effort,
        work: impl Fn(&'a Side) -> Result<Round<'a>>,
    ) -> Result<Measured> {
        let contender = |side: &'a Side| Contender::new(side.backend.name(), work(side));
        self.compare(
            effort,
            contender(self.subject(subject)?),
            contender(&self.baseline),
        )
    }

    pub fn compare(
        &self,
        effort: Effort,
        mut subject: Contender,
        mut reference: Contender,
    ) -> Result<Measured> {
        let effort = match self.turns {
            Some(turns) => Effort::Turns(turns),
            None if !self.scale.quick => effort,
            None if effort.counts_every_round() => Effort::Rounds(1),
            None => Effort::Turns(1),
        };
        if !effort.counts_every_round() {
            subject.warm_up();
            reference.warm_up();
        }
        let before = self.counters()?;
        let rounds = alternate(effort, &mut subject, &mut reference);
        let after = self.counters();
        let mut measured = Measured::new(
            Unit::Seconds,
            subject.finish(effort)?,
            reference.finish(effort),
        );
        measured.traffic = after?.since(&before, rounds);
        Ok(measured)
    }

    fn counters(&self) -> Result<Counters> {
        let operations = routes().map(|(route, _)| Ok(self.context.route_stats(route)?.operations));
        Ok(Counters {
            operations: operations.collect::<Result<_>>()?,
            submits: self.context.stats()?.submits,
        })
    }
}

struct Counters {
    /// By route.
    operations: Vec<u64>,
    submits: u64,
}

impl Counters {
    fn since(&self, before: &Self, rounds: usize) -> Option<Traffic> {
        let was_taken =
            |route: u32| self.operations[route as usize] > before.operations[route as usize];
        let taken = routes().filter_map(|(route, name)| was_taken(route).then_some(name));
        let traffic = Traffic {
            routes: taken.collect(),
            submits_per_round: (self.submits - before.submits) as f64 / rounds as f64,
        };
        (!traffic.routes.is_empty() || self.submits > before.submits).then_some(traffic)
    }
}
