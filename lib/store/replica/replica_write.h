/* Frames that another store has written, as a shipment has them: one after
 * another, each padding without its body. */
#ifndef MQ_STORE_REPLICA_REPLICA_WRITE_H
#define MQ_STORE_REPLICA_REPLICA_WRITE_H

#include "store/store.h"

struct mq_verbatim {
	uint64_t position;
	struct mq_bytes bytes;

	/* Set by verifying. */
	uint64_t end;
	uint64_t dropped; /* where packing's first padding is, or UINT64_MAX */
	bool padded, sealed, has_messages;
};

/* See that they are whole units of intact frames; MQ_BAD_LOG if not, with a
 * message that does not say whose log it is.  It needs no lock. */
int mq_verbatim_verify(struct mq_verbatim *v, struct mq_error *e);

/* For a build function: make them the unit, and apply them to the state.  They
 * must last until the write returns. */
int mq_unit_add_verbatim(struct mq_store *store, const struct mq_verbatim *v,
    struct mq_error *e);

/* Write them to the selected segment, with holes for the bodies of padding. */
int mq_verbatim_write(struct mq_log *log, const struct mq_verbatim *v,
    struct mq_error *e);

#endif
