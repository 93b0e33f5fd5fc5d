/* Changing one ledger within a unit, and the cursor with it: the cursor is
 * always the first message that is not done, as retention and lag expect. */
#ifndef MQ_BROKER_LEASE_INFLIGHT_UPDATE_H
#define MQ_BROKER_LEASE_INFLIGHT_UPDATE_H

#include "broker/broker.h"
#include "store/state/work_records.h"

/* All zeros to begin. */
struct mq_book {
	struct mq_store *store;
	struct mq_bytes group;
	struct mq_queue queue;
	struct mq_ledger ledger; /* as it was when opened */
	bool exists;
	uint64_t cursor;

	/* The first never offered; the caller may raise it. */
	uint64_t next_offset;

	struct mq_run last;
	bool hurries; /* a member that sleeps would now have something to do */
	bool clock_moved; /* the close must record that */
	struct mq_buf runs, body;
};

/* Read the ledger and the cursor, with no lock. */
int mq_book_peek(struct mq_book *book, struct mq_store *store,
    struct mq_bytes group, struct mq_queue queue, struct mq_error *e);

/* The same for a build function.  Without a topic's name the ledger's is used;
 * and if there is no ledger either, nothing may be noted. */
int mq_book_open(struct mq_book *book, struct mq_store *store,
    struct mq_bytes group, struct mq_queue queue, struct mq_error *e);

/* The ledger does not show a note until the close, which adds the frames. */
void mq_book_note(struct mq_book *book, const struct mq_run *run);
int mq_book_close(struct mq_book *book, struct mq_error *e);
void mq_book_free(struct mq_book *book);

/* These are for build functions too.  Forget a ledger, so that all from the
 * cursor on is new again; or all the ledgers of a group or, if that is NULL, of
 * a topic. */
int mq_book_drop(struct mq_store *store, struct mq_bytes group,
    struct mq_queue_id queue, struct mq_error *e);
int mq_books_drop(struct mq_store *store, uint64_t generation,
    const char *group, struct mq_error *e);

/* Before the queue is read in order: drop its ledger, unless a lease is open.
 */
int mq_book_hand_over(struct mq_store *store, const char *group,
    struct mq_queue_id queue, struct mq_error *e);

/* Move the group's cursor, and keep its filter. */
int mq_cursor_add(struct mq_store *store, struct mq_bytes group,
    struct mq_queue queue, uint64_t offset, struct mq_error *e);

#endif
