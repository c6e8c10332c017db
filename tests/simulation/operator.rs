//! What users and operators do, each as a few requests.

use iotdb_cq_shim::calendar::Timestamp;
use iotdb_cq_shim::internals::cq::{Entry, Progress, State, Steering, Token};
use iotdb_cq_shim::internals::engine::{
    Acknowledge, BackfillEvent, BackfillRequest, DetailsQuery, NewCq, OneCq, OverviewQuery, Query,
    Reading, Request, Resume, Set, Watch,
};
use uuid::Uuid;

use crate::client::Client;
use crate::cqs::{Cq, number};
use crate::kinds::{RAW, SERIES, define, series};

/// A watcher gives up after so many looks.
const LOOKS_MAX: usize = 60;

impl Client {
    pub fn one_in(&self, count: usize) -> bool {
        self.world.below(count) == 0
    }

    /// A time up to so many units back, as an operator types it.
    pub fn ago(&self, units: i64) -> i64 {
        let mut world = self.world.lock();
        let ms_max = units * world.unit_ms;
        world.wall() - world.rng.i64(0..ms_max)
    }

    fn new_cq(&self, id: &str) -> NewCq {
        let policy = if self.one_in(3) { "DISCARD" } else { "BLOCKED" };
        let world = &mut *self.world.lock();
        let number = world.cqs.len();
        let mut definition = define(&world.kinds[series(id)].sql(id, policy, number));
        definition.user = world.users[world.rng.usize(..world.users.len())]
            .name
            .clone();
        let token = Token(Uuid::from_u128(number as u128));
        let new = NewCq::new(definition, token, Timestamp(world.wall()));
        let live_from = world.kinds[series(id)].last_end(new.created.0 - 1);
        world.cqs.push(Cq::new(new.clone(), live_from));
        new
    }

    pub async fn create(self, id: String) -> Option<()> {
        let create = Request::Create(Box::new(self.new_cq(&id)));
        match self.ask(create.clone()).await {
            // As after a change of leader.
            Some(()) if self.one_in(10) => self.ask(create).await,
            result => result,
        }
    }

    pub async fn drop_cq(self, id: String) -> Option<()> {
        self.ask(Request::Drop(id)).await
    }

    pub async fn adopt(self, id: String) -> Option<()> {
        let NewCq {
            definition, token, ..
        } = self.new_cq(&id);
        self.world.lock().cqs[number(token)].was_adopted = true;
        let progress = Progress::at(self.world.lock().cqs[number(token)].first_index());
        let entry = Entry {
            definition,
            token,
            state: State::Adopting,
            progress,
            steering: Steering::default(),
        };
        self.ask::<()>(Request::Insert(vec![entry])).await?;
        self.world.delay(3_000).await;
        self.submit(Request::Move(id, token, State::Active))
            .await
            .map(drop)
    }

    pub async fn hand_back(self, id: String) -> Option<()> {
        let token = self.world.lock().stored.get(&id)?.token;
        self.submit(Request::Move(id.clone(), token, State::HandingBack))
            .await?;
        self.world.delay(3_000).await;
        self.ask(Request::HandBack(id, token)).await
    }

    pub async fn restore(self, backup: Vec<Entry>) -> Option<()> {
        for entry in &backup {
            self.submit(Request::Drop(entry.definition.id.clone()))
                .await;
        }
        self.world.delay(2_000).await;
        self.ask(Request::Insert(backup)).await
    }

    pub async fn steer(self, id: String) -> Option<()> {
        let source = self.world.lock().kinds[series(&id)].source;
        let set = Set {
            id: id.clone(),
            ..Set::default()
        };
        let time = |units| Some(self.ago(units).to_string());
        let (has_login, unit_ms) = {
            let world = self.world.lock();
            (world.has_login, world.unit_ms)
        };
        let request = match self.world.below(if has_login { 28 } else { 22 }) {
            22.. => Request::Set(Set {
                recheck: Some(format!("{}ms", 20 * unit_ms)),
                ..set
            }),
            20..22 => Request::Set(Set {
                delay_ms: Some(900 * self.world.below(4) as u64),
                ..set
            }),
            0..3 => Request::Pause(OneCq { id }),
            3..7 => Request::Resume(Resume {
                id,
                from: None,
                force: self.one_in(2),
            }),
            7..9 => Request::Resume(Resume {
                id,
                from: time(8),
                force: self.one_in(2),
            }),
            9..13 => Request::Set(Set {
                refresh_ms: Some(1_000 + 700 * self.world.below(4) as u64),
                ..set
            }),
            13 => Request::Set(Set {
                refresh_ms: Some(0),
                ..set
            }),
            14..16 => {
                let other = if source == RAW { 0 } else { source };
                Request::Set(Set {
                    after: Some(vec![SERIES[other].to_owned()]),
                    ..set
                })
            }
            16 => Request::Set(Set {
                infer: Some(self.one_in(2)),
                ..set
            }),
            17 => Request::Acknowledge(Acknowledge {
                id,
                ..Acknowledge::default()
            }),
            18 => Request::Acknowledge(Acknowledge {
                id,
                from: time(20),
                to: time(4),
                reason: self.world.lock().closes.then(|| "seen".to_owned()),
                user: None,
            }),
            _ => Request::CancelBackfills(OneCq { id }),
        };
        self.submit(request).await.map(drop)
    }

    pub async fn look(self, id: String) -> Option<()> {
        let request = match self.world.below(8) {
            7 => {
                let query_body = "SELECT sum(v) INTO root.b.d(v) FROM root.a.d".to_owned();
                Request::Neighbours(Query {
                    id,
                    query_body,
                    refresh_ms: None,
                })
            }
            0 => Request::Show,
            1 => Request::List,
            2 => Request::Status(id),
            3 => Request::History(OneCq { id }),
            4 if self.world.below(2) == 0 => Request::Details(DetailsQuery {
                id,
                until: None,
                reading: Reading::Values,
            }),
            4 => Request::Overview(OverviewQuery {
                is_backfilling: false,
                search: id,
                health: None,
                offset: 0,
                limit: 3,
            }),
            5 => Request::Summary,
            _ => Request::States(vec![id]),
        };
        self.submit(request).await.map(drop)
    }

    pub async fn backfill(self, id: String) -> Option<()> {
        let mut request = BackfillRequest {
            id,
            force: self.one_in(8),
            restart: self.one_in(2),
            ..BackfillRequest::default()
        };
        match self.world.below(4) {
            0 => request.last = Some(1 + self.world.below(3) as u64),
            1 => request.touching = Some(self.ago(12).to_string()),
            _ => {
                let (a, b) = (self.ago(20), self.ago(6));
                (request.from, request.to) =
                    (Some(a.min(b).to_string()), Some(a.max(b).to_string()));
            }
        }
        self.run_backfill(request).await
    }

    /// Gives a new CQ a past, so that there are rows to revise.
    pub async fn create_with_history(self, id: String) -> Option<()> {
        self.clone().create(id.clone()).await?;
        self.world.delay(500).await;
        let request = BackfillRequest {
            id,
            from: Some(self.ago(24).to_string()),
            to: Some(self.world.lock().wall().to_string()),
            restart: true,
            ..BackfillRequest::default()
        };
        self.run_backfill(request).await
    }

    async fn run_backfill(self, request: BackfillRequest) -> Option<()> {
        if self.one_in(4) {
            self.submit(Request::PlanBackfill(request.clone())).await?;
        }
        if self.one_in(8) {
            return self.submit(Request::StartBackfill(request)).await.map(drop);
        }
        let (watcher, began, restores, cqs) = {
            let mut world = self.world.lock();
            let cqs = Vec::from_iter(world.stored.values().map(|entry| number(entry.token)));
            (
                Uuid::from_u128(world.rng.u128(..)),
                world.now(),
                world.restores,
                cqs,
            )
        };
        let is_fresh = request.restart;
        let (watch, _): (Watch, BackfillEvent) =
            self.ask(Request::Backfill(request, watcher)).await?;
        for _ in 0..if self.one_in(6) { 1 } else { LOOKS_MAX } {
            self.world.delay(1_500).await;
            let event: BackfillEvent = self.ask(Request::Watch(watch.clone())).await?;
            let mut world = self.world.lock();
            if let Some(error) = event.error {
                if error.contains("failed") {
                    world.saw("backfill gave up");
                }
                return None;
            } else if event.done == event.total {
                world.saw("backfill succeeded");
                // One that goes on with an older backfill may have run some periods long ago.
                let (began, cqs) = if is_fresh {
                    (began, cqs)
                } else {
                    (i64::MIN, Vec::new())
                };
                return (world.restores == restores)
                    .then(|| world.promise_backfill(&watch, &event, began, &cqs));
            }
        }
        self.submit(Request::Leave(watch)).await.map(drop)
    }
}
