//! The process's counters, and the fault that is to come.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Mutex;

use crate::lock;

/// Fails calls of `site`: the next `spared` succeed, and then one fails, or all do.
pub struct Fault {
    pub site: String,
    pub spared: u64,
    pub lasts: bool,
}

static FAULT: Mutex<Option<Fault>> = Mutex::new(None);
static TO_HOLD: Mutex<Option<String>> = Mutex::new(None);
static COUNTERS: Mutex<BTreeMap<(&str, &str), i64>> = Mutex::new(BTreeMap::new());

/// The next call of `site` waits until the counters of "held" are forgotten.
pub fn hold(site: &str) {
    *lock(&TO_HOLD) = Some(site.into());
}

pub fn arm(fault: Option<Fault>) {
    *lock(&FAULT) = fault;
}

/// Counts a call, and says whether it must fail.
pub fn is_due(site: &'static str) -> bool {
    add("calls", site, 1);
    if lock(&TO_HOLD).take_if(|held| held == site).is_some() {
        add("held", site, 1);
        while lock(&COUNTERS).contains_key(&("held", site)) {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
    }
    let mut armed = lock(&FAULT);
    let Some(fault) = armed.as_mut().filter(|fault| fault.site == site) else {
        return false;
    };
    if fault.spared > 0 {
        fault.spared -= 1;
        return false;
    }
    if !fault.lasts {
        *armed = None;
    }
    add("injected", site, 1);
    true
}

pub fn add(group: &'static str, name: &'static str, change: i64) {
    *lock(&COUNTERS).entry((group, name)).or_default() += change;
}

pub fn set(group: &'static str, name: &'static str, value: i64) {
    lock(&COUNTERS).insert((group, name), value);
}

pub fn raise(group: &'static str, name: &'static str, value: i64) {
    let mut counters = lock(&COUNTERS);
    let most = counters.entry((group, name)).or_default();
    *most = value.max(*most);
}

pub fn forget(group: &str) {
    lock(&COUNTERS).retain(|(of, _), _| *of != group);
}

/// A line of "group name value" for each counter.
pub fn report() -> String {
    let mut text = String::new();
    for ((group, name), value) in lock(&COUNTERS).iter() {
        writeln!(text, "{group} {name} {value}").expect("a string grows");
    }
    text
}
