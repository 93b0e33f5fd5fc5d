/* What stores and their replicas tell one another. */
#ifndef MQ_MODEL_REPLICA_H
#define MQ_MODEL_REPLICA_H

#include "model/message.h"

#define MQ_REPLICAS_MAX 16 /* that a write can ask for */
#define MQ_HOST_SIZE 256
#define MQ_LOCATION_SIZE 1024

/* The term counts the promotions up to and including this epoch. */
struct mq_epoch {
	uint64_t position, number, term;
	struct mq_id id;
};

struct mq_replica {
	char name[MQ_NAME_MAX + 1];
	bool attached;
	bool in_sync;		/* writes wait for it, and it can be elected */
	uint64_t held, flushed; /* positions */
	bool released;	/* mq-gc keeps nothing for it; only known locally */
	int64_t lag_us; /* the age of the first frame that it lacks */
};

/* What mq-elect allows a store to do. */
enum mq_mandate {
	MQ_UNELECTED, /* it is not under mq-elect */
	MQ_NO_MANDATE,
	MQ_HANDING_OVER, /* it is the primary, but takes no more writes */
	MQ_IN_OFFICE
};

enum mq_detail {
	MQ_OF_ROLE,
	MQ_OF_REPLICAS,
	MQ_OF_HISTORY
};

/* All zeros to begin.  It may be filled again. */
struct mq_description {
	struct mq_id store_id;
	uint32_t instance; /* tells this directory from its copies */
	char host[MQ_HOST_SIZE];
	char directory[MQ_LOCATION_SIZE];

	bool replica;
	char primary[MQ_LOCATION_SIZE]; /* of a replica, as seen from host */
	bool resting; /* not written to since it was copied or rebooted */
	uint64_t epoch, term, end;
	uint64_t goal; /* where a first copy ends; otherwise the end */
	enum mq_mandate mandate;
	uint64_t horizon; /* readers see the log up to here */

	struct mq_buf replicas; /* struct mq_replica, by name */
	struct mq_buf epochs;	/* struct mq_epoch, in order */
	struct mq_buf repairs;	/* uint64_t: where padding stands for damage */
};

static inline bool
mq_takes_writes(const struct mq_description *d)
{
	return !d->replica &&
	    (d->mandate == MQ_UNELECTED || d->mandate == MQ_IN_OFFICE);
}

/* A place in one history: a position, and the mark of the frame before it. */
struct mq_landmark {
	uint64_t position;
	uint32_t epoch_mark;
};

/* How much of the log a replica has. */
struct mq_holding {
	uint64_t held, flushed;
	bool whole;   /* it could be promoted */
	bool full;    /* its disk has less than min-free left */
	bool damaged; /* it has the mark of store/check/damage.h */

	/* What it can still store before it is full; 0 if that is ample. */
	uint32_t room_kib;

	/* Of its last frame; both 0 if that is padding, or there is none. */
	uint64_t last_position;
	uint32_t last_checksum;

	/* Under mq-elect, names the run since it last lost any. */
	uint64_t life;
};

/* The log from a position on, but for the bodies of padding. */
struct mq_shipment {
	uint64_t position;
	struct mq_bytes bytes;
	bool more; /* it stops inside a unit, and the next goes on from there */
	bool starts_segment;
	bool sync;		  /* a writer waits for it to be flushed */
	uint64_t source_end;	  /* of the log that it comes from */
	uint64_t horizon;	  /* under mq-elect; 0 if it is not known */
	struct mq_landmark whole; /* what its padding counts on, if any */

	/* In the first shipment to a full replica, what a copy of the whole log
	 * would take; otherwise 0. */
	uint64_t log_bytes;
};

#define MQ_SHIPMENT_MAX (4 * MQ_MIB)

/* A messages frame, named so that any copy of the log can supply it. */
struct mq_reference {
	uint64_t position;
	uint32_t size; /* 0 for none */
	uint32_t epoch_mark;
};

void mq_description_free(struct mq_description *d);

/* The mark of the frame that holds position; 0 if no epoch does. */
uint32_t mq_epochs_mark(const struct mq_buf *epochs, uint64_t position);

void mq_host_name(char host[MQ_HOST_SIZE]);

/* How to reach from here what is called location on that host: a directory of
 * another machine is reached by ssh. */
int mq_location_from(const char *host, const char *location,
    char here[MQ_LOCATION_SIZE], struct mq_error *e);

#endif
