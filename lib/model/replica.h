/* The data that a primary and its replicas exchange. */
#ifndef MQ_MODEL_REPLICA_H
#define MQ_MODEL_REPLICA_H

#include "model/message.h"

#define MQ_REPLICAS_MAX 16 /* the most that a write can wait for */
#define MQ_HOST_SIZE 256
#define MQ_LOCATION_SIZE 1024

/* An epoch is a stretch of the log within which history cannot have forked; see
 * mq-store(5).  Its term is the number of promotions up to and including it. */
struct mq_epoch {
	uint64_t position, number, term;
	struct mq_id id;
};

/* What a store knows about one of its replicas. */
struct mq_replica {
	char name[MQ_NAME_MAX + 1];
	bool attached;
	bool in_sync; /* writes wait for it, and it can be elected */
	uint64_t written, flushed; /* log positions: written, and synced */
	bool released;	/* mq-gc keeps no log for it; only known locally */
	int64_t lag_us; /* age of the first frame that it lacks */
};

/* A store's leadership state, which mq-elect sets. */
enum mq_leadership_state {
	MQ_UNELECTED, /* not managed by mq-elect */
	MQ_NOT_LEADER,
	MQ_HANDING_OVER, /* still primary, but refuses new writes */
	MQ_LEADER
};

/* How much mq_describe fills in. */
enum mq_detail {
	MQ_OF_ROLE,
	MQ_OF_REPLICAS,
	MQ_OF_HISTORY
};

/* A store's replication status.  Zero it before the first use; it can then be
 * filled in repeatedly. */
struct mq_description {
	struct mq_id store_id;
	uint32_t instance; /* distinguishes this directory from copies */
	char host[MQ_HOST_SIZE];
	char directory[MQ_LOCATION_SIZE];

	bool replica;
	/* A replica's primary, as seen from host. */
	char primary[MQ_LOCATION_SIZE];
	bool resting; /* no write since a copy or a reboot */
	uint64_t epoch, term, end;
	uint64_t goal; /* the end that an initial copy must reach; else end */
	enum mq_leadership_state leadership;
	uint64_t
	    high_watermark; /* high watermark: readers see the log up to here */

	struct mq_buf replicas; /* struct mq_replica, sorted by name */
	struct mq_buf epochs;	/* struct mq_epoch, in order */
	struct mq_buf repairs;	/* uint64_t: where padding replaced damage */
};

static inline bool
mq_accepts_writes(const struct mq_description *d)
{
	return !d->replica &&
	    (d->leadership == MQ_UNELECTED || d->leadership == MQ_LEADER);
}

/* A position in a log, with the epoch mark of the frame before it.  The mark
 * tells apart logs whose histories have forked. */
struct mq_log_point {
	uint64_t position;
	uint32_t epoch_mark;
};

/* A replica's report of how much of the log it has. */
struct mq_replica_progress {
	uint64_t written, flushed;
	bool complete; /* has reached the minimum end, so can be promoted */
	bool full;     /* its disk has less than min-free left */
	bool damaged;  /* marked as damaged; see store/check/damage.h */

	/* How much more the replica can store before it is full, or 0 if it has
	 * plenty of room. */
	uint32_t room_kib;

	/* The replica's last frame.  Both are 0 if that frame is padding or the
	 * log is empty. */
	uint64_t last_position;
	uint32_t last_checksum;

	/* Under mq-elect, the replica's incarnation: a number that changes
	 * whenever the replica may have lost part of its log.  Otherwise 0. */
	uint64_t election_incarnation;
};

/* A replication chunk: the bytes of the log from a position on, without the
 * bodies of padding frames. */
struct mq_replication_chunk {
	uint64_t position;
	struct mq_bytes bytes;
	bool more; /* ends inside a unit, which the next chunk continues */
	bool starts_segment;
	bool sync;	     /* a writer is waiting for its flush */
	uint64_t source_end; /* the end of the sender's log */
	uint64_t
	    high_watermark; /* high watermark under mq-elect; 0 if unknown */
	/* The minimum end that the chunk's padding requires, if any. */
	struct mq_log_point min_end;

	/* In the first chunk sent to a replica whose disk is full, the space
	 * that a copy of the whole log needs.  Otherwise 0. */
	uint64_t log_bytes;
};

#define MQ_REPLICATION_CHUNK_MAX (4 * MQ_MIB)

/* Identifies a messages frame, so that it can be read from any copy of the
 * log. */
struct mq_frame_reference {
	uint64_t position;
	uint32_t size; /* 0 for none */
	uint32_t epoch_mark;
};

void mq_description_free(struct mq_description *d);

/* The epoch mark of the frame that contains position, given an array of struct
 * mq_epoch.  Returns 0 if the position is before the first epoch. */
uint32_t mq_epochs_mark(const struct mq_buf *epochs, uint64_t position);

void mq_host_name(char host[MQ_HOST_SIZE]);

/* Convert a store's location as seen on "host" to one that works on this
 * machine.  A directory on another machine becomes an ssh:// URL. */
int mq_location_from(const char *host, const char *location,
    char here[MQ_LOCATION_SIZE], struct mq_error *e);

#endif
