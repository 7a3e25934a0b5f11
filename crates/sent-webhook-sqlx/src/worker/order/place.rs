//! Gives each job in the backlog a place among its contact's jobs.

use std::collections::{HashMap, hash_map::Entry};

use crate::{
    Error,
    backend::{Backend, Contact, KeyBytes, NewJobs, Place, UnplacedJob},
    place,
};

const BACKFILL_BATCH_SIZE: i64 = 2000;
/// Longer bodies are read a few at a time.
const MAX_BODY_BYTES: i64 = 16 * 1024;
const LONG_BODIES_AT_ONCE: usize = 8;

/// Which jobs have their places.
pub(super) enum Placed {
    Some,
    LiveJobs,
    All,
}

/// Does one batch.
pub(super) async fn place_new_jobs(
    db: &mut (dyn Backend + '_),
    batch_size: usize,
) -> Result<Placed, Error> {
    let arrears = db.order_arrears().await?;
    if arrears.backfill_before > 0 {
        db.backfill_order(arrears.backfill_before, BACKFILL_BATCH_SIZE)
            .await?;
        return Ok(Placed::Some);
    }
    if !arrears.has_unplaced {
        return Ok(Placed::All);
    }
    let taken = db.take_order_backlog(batch_size, MAX_BODY_BYTES).await?;

    let mut placing = Placing::default();
    let mut long = Vec::new();
    for job in &taken.jobs {
        match &job.body {
            Some(body) => placing.add(job, body),
            None => long.push(job),
        }
    }
    for jobs in long.chunks(LONG_BODIES_AT_ONCE) {
        let ids: Vec<_> = jobs.iter().map(|job| job.id.0).collect();
        for row in db.entries(&ids).await? {
            if let Some(job) = jobs.iter().find(|job| job.id == row.id) {
                placing.add(job, &row.body);
            }
        }
    }
    db.save_places(&placing.places).await?;
    let contacts: Vec<_> = placing.contacts.into_values().collect();
    db.note_new_jobs(&contacts).await?;

    Ok(if taken.ids < batch_size {
        Placed::All
    } else if taken.has_replays {
        Placed::LiveJobs
    } else {
        Placed::Some
    })
}

#[derive(Default)]
struct Placing {
    places: Vec<Place>,
    contacts: HashMap<KeyBytes, NewJobs>,
}

impl Placing {
    fn add(&mut self, job: &UnplacedJob, body: &[u8]) {
        let place = place::of_job(job, body);
        let new = NewJobs {
            contact: Contact {
                key: place.contact,
                namespace: job.namespace.clone(),
            },
            job: job.id,
            position: place.position.clone(),
            due_at: job.due_at,
        };
        match self.contacts.entry(place.contact) {
            Entry::Occupied(known) if !outranks(&new, known.get()) => {}
            entry => {
                entry.insert_entry(new);
            }
        }
        self.places.push(place);
    }
}

/// A contact's row names its last running job, or else its earliest.
fn outranks(new: &NewJobs, known: &NewJobs) -> bool {
    if new.is_running() != known.is_running() {
        new.is_running()
    } else if new.is_running() {
        new.position > known.position
    } else {
        new.position < known.position
    }
}
