/* Whether the store is under mq-elect.  The file "elected" says so by being
 * there, so that after a reboot nothing is written before a new mandate. */
#ifndef MQ_STORE_REPLICA_ELECTION_H
#define MQ_STORE_REPLICA_ELECTION_H

#include "store/store.h"

struct mq_enrolment {
	bool elected;
	char broker[MQ_NAME_MAX + 1];
	bool joined; /* etcd has been seen to know the group */
};

int mq_enrolment_read(const struct mq_dir *dir, struct mq_enrolment *enrolment,
    struct mq_error *e);

/* It is durable when this returns, and counts from the next load. */
int mq_enrolment_write(const struct mq_dir *dir,
    const struct mq_enrolment *enrolment, struct mq_error *e);

/* With the write lock held, make the control page agree with the file. */
int mq_election_load(struct mq_store *store, struct mq_error *e);

/* The store may have lost frames: it begins a new life, with no mandate. */
void mq_election_renew(struct mq_control *control);

/* With the write lock held, before something is done by hand: fail if mq-elect
 * is running.  The second then takes the store out of the election. */
int mq_election_need_idle(const struct mq_store *store, struct mq_error *e);
int mq_election_leave(struct mq_store *store, struct mq_error *e);

/* Call this after an operation has failed.  If the store is under mq-elect and
 * the disk is the cause, leave the error in run/failure for mq-elect, whose own
 * probe may not meet it, and return true. */
bool mq_election_note_failure(const struct mq_store *store,
    const struct mq_error *failure);

/* Move that error to *failure and return true, if there is one. */
bool mq_election_take_failure(const struct mq_dir *dir,
    struct mq_error *failure);

/* Returns an enum mq_mandate, or -1. */
int mq_store_mandate(const struct mq_store *store, struct mq_error *e);

static inline bool
mq_mandate_is_held(uint32_t mandate)
{
	return mandate == MQ_HANDING_OVER || mandate == MQ_IN_OFFICE;
}

#endif
