/*
 * A store's part in elections.  The file "elected" exists if the store is under
 * mq-elect.  Because that is on disk, nothing is written after a reboot until
 * mq-elect has made the store the primary again.
 */
#ifndef MQ_STORE_REPLICA_ELECTION_H
#define MQ_STORE_REPLICA_ELECTION_H

#include "store/store.h"

/* The content of the file "elected". */
struct mq_election_file {
	bool elected;
	char broker[MQ_NAME_MAX + 1];
	bool joined; /* the broker group has been seen in etcd */
};

int mq_election_file_read(const struct mq_dir *dir,
    struct mq_election_file *enrolment, struct mq_error *e);

/*
 * Durably write or remove the file.  Takes effect at the next mq_election_load.
 */
int mq_election_file_write(const struct mq_dir *dir,
    const struct mq_election_file *enrolment, struct mq_error *e);

/* Update the control page from the file.  The caller holds the write lock. */
int mq_election_load(struct mq_store *store, struct mq_error *e);

/*
 * Call this when the store may have lost frames.  It gets a new election
 * incarnation, and gives up any leadership.
 */
void mq_election_renew(struct mq_control *control);

/*
 * Before a manual change of role, with the write lock held: fail if mq-elect is
 * running.  mq_election_leave then also takes the store out of the election.
 */
int mq_election_need_idle(const struct mq_store *store, struct mq_error *e);
int mq_election_leave(struct mq_store *store, struct mq_error *e);

/*
 * Call this after an operation has failed.  If the store is under mq-elect and
 * the cause is the disk, record the error in run/failure and return true.
 * mq-elect reads it there, since its own probe of the disk might succeed.
 */
bool mq_election_record_failure(const struct mq_store *store,
    const struct mq_error *failure);

/* If run/failure holds an error, move it to *failure and return true. */
bool mq_election_collect_failure(const struct mq_dir *dir,
    struct mq_error *failure);

/* The store's leadership status, as an enum mq_leadership_state, or -1. */
int mq_store_leadership(const struct mq_store *store, struct mq_error *e);

static inline bool
mq_leadership_is_held(uint32_t leadership)
{
	return leadership == MQ_HANDING_OVER || leadership == MQ_LEADER;
}

#endif
