/* Walking the whole log, verifying every byte and continuing past damage. */
#ifndef MQ_STORE_CHECK_VERIFY_LOG_H
#define MQ_STORE_CHECK_VERIFY_LOG_H

#include "log/scan.h"
#include "store/store.h"

struct mq_damage {
	uint64_t unit;	 /* start of the unit that has the damage */
	uint64_t start;	 /* of the first bad frame */
	uint64_t resume; /* the next intact frame; UINT64_MAX if none */
	bool resumes_in_unit;
	const char *what;
};

struct mq_verify_log {
	struct mq_store *store;
	uint64_t floor; /* from here on, a bad frame may be just a torn tail */
	uint64_t limit;
	/*
	 * Called for each intact frame.  If it fails with MQ_BAD_LOG, the frame
	 * counts as damage.
	 */
	int (*frame)(void *arg, const struct mq_frame *, struct mq_error *);
	/*
	 * Called to repair damage.  If NULL, the damage is reported to the
	 * observer.
	 */
	int (*damage)(void *arg, const struct mq_damage *, struct mq_error *);
	void *arg;
	const char *work; /* label of the progress line; NULL for none */
	uint64_t damages; /* result: how many places were damaged */
};

/*
 * Set the walk's store, floor and limit to cover the log in the store's view.
 */
int mq_verify_log_init(struct mq_verify_log *walk, struct mq_store *store,
    struct mq_error *e);

int mq_verify_log(struct mq_verify_log *walk, struct mq_error *e);

#endif
