//! Reads the catalog a page at a time, as it was at one revision.

use etcd_client::{GetOptions, KeyValue};

use super::term::Term;
use crate::store::documents::{Loader, Part};
use crate::store::{Contents, StoreError};

const PAGE_KEYS_MAX: i64 = 5000;

/// Once the ids are known. Definitions are larger than keys.
const PAGE_CQS: usize = 500;

pub(super) struct View<'a> {
    term: &'a Term,
    revision: i64,
    /// The revision at which an unfinished import began.
    import_began: Option<i64>,
}

impl<'a> View<'a> {
    pub async fn now(term: &'a Term) -> Result<Self, StoreError> {
        Self::with_import_key(term, term.layout.import()).await
    }

    pub async fn with_import_key(term: &'a Term, key: String) -> Result<Self, StoreError> {
        term.lease.check()?;
        let import = term.members.range(key.into(), GetOptions::new()).await?;
        Ok(Self {
            term,
            revision: import.header().map_or(0, |header| header.revision()),
            import_began: import.kvs().first().map(KeyValue::create_revision),
        })
    }

    pub async fn contents(&self) -> Result<Contents, StoreError> {
        let cuts = self.cuts(&self.folder(Part::Progress)).await?;
        let mut loader = Loader::default();
        for part in Part::ALL {
            self.scan(
                &self.folder(part),
                &cuts,
                GetOptions::new(),
                |id, stored| {
                    // No import writes a history.
                    if part == Part::History || !self.is_staged(stored) {
                        loader.add(part, id, stored.value());
                    }
                },
            )
            .await?;
        }
        Ok(loader.finish())
    }

    /// The ids that an unfinished import has written, or `None` if there is no such import.
    pub async fn staged_ids(&self) -> Result<Option<Vec<String>>, StoreError> {
        if self.import_began.is_none() {
            return Ok(None);
        }
        let mut ids = Vec::new();
        self.scan_keys(&self.folder(Part::Progress), |id, stored| {
            ids.extend(self.is_staged(stored).then(|| id.to_owned()));
        })
        .await?;
        Ok(Some(ids))
    }

    /// The keys that are no longer UTF-8, and were reported under this id.
    pub async fn garbled_keys(&self, reported: &str) -> Result<Vec<Vec<u8>>, StoreError> {
        let mut keys = Vec::new();
        for part in Part::ALL {
            self.scan_keys(&self.folder(part), |id, stored| {
                if id == reported && stored.key_str().is_err() {
                    keys.push(stored.key().to_vec());
                }
            })
            .await?;
        }
        Ok(keys)
    }

    pub fn is_staged(&self, stored: &KeyValue) -> bool {
        self.import_began
            .is_some_and(|began| stored.create_revision() >= began)
    }

    /// For each page etcd walks the whole range asked for, so open ends would take n² steps.
    pub async fn cuts(&self, folder: &str) -> Result<Vec<String>, StoreError> {
        let (mut cuts, mut count) = (Vec::new(), 0_usize);
        self.scan_keys(folder, |id, _| {
            count += 1;
            cuts.extend(count.is_multiple_of(PAGE_CQS).then(|| id.to_owned()));
        })
        .await?;
        Ok(cuts)
    }

    fn folder(&self, part: Part) -> String {
        self.term.layout.key(part, "")
    }

    async fn scan_keys(
        &self,
        folder: &str,
        visit: impl FnMut(&str, &KeyValue),
    ) -> Result<(), StoreError> {
        let keys_only = GetOptions::new().with_keys_only();
        self.scan(folder, &[], keys_only, visit).await
    }

    /// Visits every key in `folder`. `cuts` are ids, in order, at which a page is to end.
    pub async fn scan(
        &self,
        folder: &str,
        cuts: &[String],
        options: GetOptions,
        mut visit: impl FnMut(&str, &KeyValue),
    ) -> Result<(), StoreError> {
        let folder = folder.as_bytes();
        // Ids are UTF-8, which never has this byte.
        let ends = cuts.iter().map(String::as_bytes).chain([&[0xff][..]]);
        let ends: Vec<_> = ends.map(|end| [folder, end].concat()).collect();
        let mut from = folder.to_vec();
        for end in ends {
            while from < end {
                self.term.lease.check()?;
                let options = options
                    .clone()
                    .with_range(end.clone())
                    .with_revision(self.revision)
                    .with_limit(PAGE_KEYS_MAX);
                let page = self.term.members.range(from, options).await?;
                for stored in page.kvs() {
                    let id = stored.key().get(folder.len()..).unwrap_or_default();
                    visit(&String::from_utf8_lossy(id), stored);
                }
                from = match page.kvs().last() {
                    Some(last) if page.more() => [last.key(), &[0]].concat(),
                    _ => end.clone(),
                };
            }
        }
        Ok(())
    }
}
