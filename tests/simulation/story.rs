//! One seed's story: clients and faults for a while, then calm, in which all must be made good.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use iotdb_cq_shim::calendar::Precision;
use iotdb_cq_shim::internals::cq::Entry;
use iotdb_cq_shim::internals::engine::{Engine, Request, Settings, Sql, Surroundings};
use iotdb_cq_shim::internals::iotdb::{DataNodes, Node, Replicas};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::client::Client;
use crate::kinds::{DAY_MS, RAW, SERIES};
use crate::process::Process;
use crate::replacing::Replacing;
use crate::store::Lease;
use crate::world::{Shared, User, Verdict, World};

const EVENTS: usize = 40;
/// A running shim has seen a step of the clock after this long.
pub const NOTICE_TIME: Duration = Duration::from_millis(1_100);

pub struct Story {
    pub world: Shared,
    /// The last is the newest. Earlier ones may not know that their term is over.
    pub leaders: Vec<Client>,
    backup: Arc<Mutex<Vec<Entry>>>,
    concurrency: usize,
    is_watched: bool,
    replaces: Option<Replacing>,
}

pub async fn tell(seed: u64, traced: bool) -> Verdict {
    let world = Shared::new(seed, traced);
    let mut story = Story {
        world: world.clone(),
        leaders: Vec::new(),
        backup: Arc::default(),
        concurrency: 1 + world.below(4),
        is_watched: seed >= crate::WATCH_SEEDS,
        replaces: [Replacing::Schedules, Replacing::Targets]
            .get(world.below(6))
            .copied(),
    };
    if world.lock().closes && world.below(3) == 0 {
        story.replaces = Some(Replacing::Targets);
    }
    // Each story leaves out some kinds of event, so that those can't hide what the others do.
    let mut left_out = [(); 12].map(|()| world.below(3) == 0);
    // A CQ that is dropped or restored after it was replaced would lay other rows.
    if story.replaces.is_some() {
        (left_out[0], left_out[3]) = (true, true);
    }
    story.ensure_leader().await;
    for (series, id) in SERIES.into_iter().enumerate().take(RAW) {
        if world.below(4) == 0 {
            world.lock().import_rows(series);
        }
        let reads_raw = world.lock().kinds[series].source == RAW;
        match reads_raw && world.below(2) == 0 {
            true => story.spawn(|client| client.create_with_history(id.to_owned())),
            false => story.spawn(|client| client.create(id.to_owned())),
        }
    }
    for _ in 0..EVENTS {
        world.delay(2_000).await;
        story.ensure_leader().await;
        match world.below(2) {
            0 => story.request(&left_out),
            _ => story.fault(&left_out).await,
        }
    }
    story.calm_down().await;
    if story.is_watched {
        story.watch(seed).await;
    }
    std::mem::take(&mut world.lock().verdict)
}

impl Story {
    pub fn newest(&self) -> &Client {
        self.leaders.last().unwrap()
    }

    /// Clients mostly find the newest leader.
    fn spawn<F: Future<Output = Option<()>> + Send + 'static>(
        &self,
        work: impl FnOnce(Client) -> F,
    ) {
        let back = usize::from(self.world.below(8) == 0).min(self.leaders.len() - 1);
        let client = self.leaders[self.leaders.len() - 1 - back].clone();
        spawn_in(&client.process.clone(), work(client));
    }

    fn request(&self, left_out: &[bool]) {
        let id = SERIES[self.world.below(RAW)].to_owned();
        let is_stored = self.world.lock().stored.contains_key(&id);
        let backup = Arc::clone(&self.backup);
        let has_login = self.world.lock().has_login;
        let is_damaged = self.world.lock().damaged.contains_key(&id);
        if self.world.lock().closes && self.world.below(4) == 0 {
            return self.spawn(|client| client.close_or_reopen(id));
        }
        match self.world.below(42) {
            choice if is_damaged && choice < 10 && !left_out[0] => {
                self.spawn(|client| client.drop_cq(id))
            }
            40.. if has_login && !left_out[2] => self.spawn(Client::undo),
            choice if has_login && is_stored && choice % 3 == 1 => {
                self.spawn(|client| client.verify(id))
            }
            choice if !is_stored && choice < 4 => self.spawn(|client| client.adopt(id)),
            choice if !is_stored && choice < 30 => self.spawn(|client| client.create(id)),
            choice
                if choice % 4 == 0
                    && let Some(what) = self.replaces =>
            {
                self.spawn(|client| client.replace(id, what))
            }
            36 if !left_out[0] => self.spawn(|client| client.hand_back(id)),
            1..3 if !left_out[0] => self.spawn(|client| client.drop_cq(id)),
            3..6 if !left_out[0] => {
                self.spawn(|client| client.drop_cq(id.clone()));
                self.spawn(|client| client.create(id));
            }
            6..20 if !left_out[1] => self.spawn(|client| client.steer(id)),
            20..31 if !left_out[2] => self.spawn(|client| client.backfill(id)),
            37 => self.spawn(|client| client.read_log(id)),
            38 if self.world.below(3) == 0 => self.spawn(Client::keep_log),
            31..34 => self.spawn(|client| async move {
                let entries = client.ask(Request::Entries).await?;
                *backup.lock().unwrap() = entries;
                Some(())
            }),
            34..36 if !left_out[3] => {
                self.spawn(|client| client.restore(backup.lock().unwrap().clone()))
            }
            _ => self.spawn(|client| client.look(id)),
        }
    }

    async fn fault(&mut self, left_out: &[bool]) {
        let world = self.world.clone();
        let is_monthly = world.lock().unit_ms > DAY_MS;
        let has_login = world.lock().has_login;
        let has_replicas = world.lock().copies.state != Replicas::Single;
        match world.below(48) {
            9..12 | 43.. if has_replicas => self.step_replicas(),
            22 if has_login && !left_out[8] => world.lock().login_sees_source = false,
            23..28 => world.lock().correct_points(),
            40..42 if !left_out[10] => world.lock().purge(),
            42 if !left_out[11] && world.below(2) == 0 => {
                let id = SERIES[world.below(RAW)];
                self.newest().process.lease.killed.cancel();
                world.lock().damage(id);
                self.elect().await;
            }
            0..2 if !left_out[4] => self.newest().process.lease.killed.cancel(),
            2 => {
                world.lock().saw("clean stop");
                self.newest().stop.cancel();
            }
            3..5 if !left_out[4] => self.elect().await,
            5..7 => self.list_nodes([world.below(2) == 0, world.below(3) > 0]),
            7..9 => self.list_nodes([true, true]),
            9..12 if !left_out[5] => self.crash_data_node().await,
            12..16 if !left_out[6] => {
                world.lock().step_clock();
                sleep(NOTICE_TIME).await;
            }
            16..19 if !left_out[7] => world.lock().change_ttl(),
            19..21 if !left_out[8] => world.lock().change_user(),
            21 if !left_out[9] => {
                let mut world = world.lock();
                world.queries_fail_until = world.uptime() + Duration::from_secs(16);
                world.note(format_args!("every query fails for a while"));
            }
            28..40 if is_monthly => {
                let ms = world.lock().rng.i64(DAY_MS..50 * DAY_MS);
                world.lock().leap(ms);
                sleep(NOTICE_TIME).await;
            }
            _ => world.lock().add_late_points(),
        }
    }

    pub async fn ensure_leader(&mut self) {
        if (self.leaders.last()).is_none_or(|leader| leader.process.lease.killed.is_cancelled()) {
            self.elect().await;
        }
    }

    async fn elect(&mut self) {
        let (term, seed, restarts) = {
            let mut world = self.world.lock();
            (world.term, world.lacks_a_node) = (world.term + 1, false);
            world.saw("election");
            world.excuse_early_rows();
            (world.term, world.rng.u64(..), world.restarts)
        };
        let (replicas, lost, grace_ms) = {
            let world = self.world.lock();
            (
                world.copies.state,
                world.copies.lost_nodes(),
                world.grace_ms,
            )
        };
        let lease = Lease {
            world: self.world.clone(),
            term,
            killed: CancellationToken::new(),
            deposed: CancellationToken::new(),
        };
        let process = Arc::new(Process {
            world: self.world.clone(),
            log: lease.open_log(),
            lease,
            is_rogue: self.world.below(3) == 0,
            data_nodes: watch::Sender::new(DataNodes {
                nodes: nodes([true, true]),
                restarts,
                lost,
                replicas,
            }),
            blind_until: Mutex::default(),
        });
        let has_login = self.world.lock().has_login;
        let surroundings = Surroundings {
            settings: Settings {
                concurrency: self.concurrency,
                min_timeout: Duration::from_secs(5),
                min_every: Duration::from_secs(1),
                grace: Duration::from_millis(grace_ms as u64),
                watch_months: if self.is_watched { 13 } else { 0 },
            },
            clock: Arc::new(self.world.clone()),
            iotdb: process.clone(),
            sql: has_login.then(|| process.clone() as Arc<dyn Sql>),
            data_nodes: process.data_nodes.subscribe(),
            seed,
        };
        let opened = Engine::open(process.clone(), Precision::Ms, surroundings).await;
        let ((engine, driver), stop) = (opened.unwrap(), CancellationToken::new());
        let leader = Client {
            world: self.world.clone(),
            process,
            engine,
            stop,
        };
        self.leaders.push(leader.clone());
        spawn_in(&leader.process.clone(), async move {
            let ended = driver.run(leader.stop).await;
            leader
                .world
                .lock()
                .note(format_args!("term {term} ends: {ended:?}"));
            leader.process.lease.killed.cancel();
        });
    }

    pub fn list_nodes(&self, running: [bool; 2]) {
        self.world.lock().lacks_a_node = running != [true; 2];
        self.world
            .lock()
            .note(format_args!("DataNodes running: {running:?}"));
        (self.newest().process.data_nodes).send_modify(|known| known.nodes = nodes(running));
    }

    async fn crash_data_node(&self) {
        if self.world.below(4) == 0 {
            self.newest().process.lease.killed.cancel();
            self.world.lock().saw("DataNode crash with no shim");
        }
        {
            let world = &mut *self.world.lock();
            world.restarts += 1;
            world.saw("DataNode crash");
            world.lose_rows();
        }
        self.world.delay(700).await;
        let restarts = self.world.lock().restarts;
        for leader in &self.leaders {
            leader
                .process
                .data_nodes
                .send_modify(|known| known.restarts = restarts);
        }
    }
}

impl World {
    /// Makes the shims' clock wrong, or corrects it.
    fn step_clock(&mut self) {
        let ms = self.rng.i64(2_000..(20 * self.unit_ms).min(35 * DAY_MS));
        let skew_ms = match (self.skew_ms, self.rng.bool()) {
            (0, true) => ms,
            (0, false) => -ms,
            _ => 0,
        };
        self.set_skew(skew_ms);
    }

    fn change_ttl(&mut self) {
        let series = self.rng.usize(..2 * RAW).min(RAW);
        let units = if self.unit_ms > DAY_MS { 6 } else { 30 };
        let ms =
            Some(self.rng.i64(self.unit_ms..units * self.unit_ms)).filter(|_| self.rng.u8(..5) > 0);
        self.set_ttl(series, ms);
        self.count(if series == RAW {
            "TTL on the source"
        } else {
            "TTL on a target"
        });
    }

    pub fn set_ttl(&mut self, series: usize, ms: Option<i64>) {
        let (now, old_ms) = (self.now(), self.rows.ttls_ms[series]);
        if ms == old_ms {
            return;
        }
        for cq in self
            .cqs
            .iter_mut()
            .filter(|cq| self.kinds[cq.series].source == series)
        {
            if let Some(old_ms) = old_ms.filter(|_| cq.knows_ttls) {
                (cq.known_cut, cq.known_cut_at) = (cq.known_cut.max(now - old_ms), now);
            }
            cq.knows_ttls = false;
        }
        self.rows.set_ttl(series, ms, now);
        (self.ttls_changed, self.term_with_ttls) = (Some(self.uptime()), None);
        let shortest = &mut self.shortest_ttls_ms[series];
        *shortest = shortest.iter().copied().chain(ms).min();
        self.note(format_args!("the TTL of {} is {ms:?}", SERIES[series]));
    }

    fn change_user(&mut self) {
        let (place, fresh) = (
            self.rng.usize(1..self.users.len()),
            self.uptime().as_millis() as i64,
        );
        let user = &mut self.users[place];
        let event = match self.rng.u8(..4) {
            _ if !user.may_read => {
                user.may_read = true;
                "privilege granted"
            }
            0 => {
                user.name = format!("u{fresh}");
                "owner renamed"
            }
            1 => {
                let name = if self.rng.bool() {
                    user.name.clone()
                } else {
                    format!("u{fresh}")
                };
                *user = User {
                    name,
                    id: fresh,
                    may_read: true,
                };
                "owner dropped"
            }
            _ => {
                user.may_read = false;
                "privilege revoked"
            }
        };
        self.users_changed = self.uptime();
        self.saw(event);
    }
}

fn spawn_in(process: &Process, work: impl Future + Send + 'static) {
    let (killed, world) = (process.lease.killed.clone(), process.world.clone());
    tokio::spawn(async move {
        tokio::select! {
            biased;
            () = killed.cancelled() => {}
            ended = AssertUnwindSafe(work).catch_unwind() => {
                world.lock().require(ended.is_ok(), format_args!("a task panicked"));
            }
        }
    });
}

fn nodes(running: [bool; 2]) -> Vec<Node> {
    let node = |(id, running)| Node {
        id,
        internal: format!("node{id}:1").parse().unwrap(),
        client: None,
        status: if running { "Running" } else { "Unknown" }.into(),
        version: None,
    };
    (0..).zip(running).map(node).collect()
}
