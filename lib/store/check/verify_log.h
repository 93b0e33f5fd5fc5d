/* Going through the whole log, verifying every byte, and on past damage. */
#ifndef MQ_STORE_CHECK_VERIFY_LOG_H
#define MQ_STORE_CHECK_VERIFY_LOG_H

#include "log/scan.h"
#include "store/store.h"

struct mq_damage {
	uint64_t unit;	 /* where the unit it is in starts */
	uint64_t start;	 /* of the first bad frame */
	uint64_t resume; /* the next intact frame; UINT64_MAX if none */
	bool resumes_in_unit;
	const char *what;
};

struct mq_walk {
	struct mq_store *store;
	uint64_t floor; /* from here on, a break may be a mere torn tail */
	uint64_t limit;
	/* May fail with MQ_BAD_LOG, which makes the frame count as damage. */
	int (*frame)(void *arg, const struct mq_frame *, struct mq_error *);
	/* Mends it.  If NULL, the observer is told. */
	int (*damage)(void *arg, const struct mq_damage *, struct mq_error *);
	void *arg;
	const char *work; /* for the progress line; NULL for none */
	uint64_t damages; /* counted by the walk */
};

/* Set store, floor and limit for the log as the store's view has it. */
int mq_walk_of_view(struct mq_walk *walk, struct mq_store *store,
    struct mq_error *e);

int mq_walk(struct mq_walk *walk, struct mq_error *e);

#endif
