/* The numbers of the wire protocol, which mq-protocol(7) specifies. */
#ifndef MQ_WIRE_PROTOCOL_H
#define MQ_WIRE_PROTOCOL_H

#include "log/frame.h"

#define MQ_PROTOCOL_NAME "mq"
#define MQ_PROTOCOL_VERSION 1

enum mq_packet_type {
	/* Requests.  The server ends its reply to each, in order, with one
	 * END. */
	MQ_HELLO = 1,
	MQ_ALIVE,
	MQ_FLUSH,
	MQ_CLOSE,

	MQ_PRODUCER = 8,
	MQ_APPEND,
	MQ_STATUS,
	MQ_SEAL,
	MQ_STEP, /* store an atomic producer's batches, and commit */
	MQ_REPLICATED,
	MQ_PERFORM, /* an operation or unit of mq_submit.h */

	MQ_CONSUMER = 16,
	MQ_FETCH,
	MQ_COMMIT,
	MQ_TAKE, /* lease messages */
	MQ_WAIT,
	MQ_SETTLE, /* acknowledge, fail or extend leases */
	MQ_REFER,  /* like FETCH, but only say where the messages are */

	MQ_QUERY = 24,
	MQ_MATCHES,
	MQ_LOOKUP,
	MQ_FRAMES,

	MQ_TOPICS = 32,
	MQ_SETTINGS_GET,
	MQ_CHANGE,
	MQ_SURVEY, /* get statistics */
	MQ_SPACE,
	MQ_REQUESTS,
	MQ_SEEK,
	MQ_UNGROUP, /* delete a group */
	MQ_REDRIVE,
	MQ_TRANSACTIONS,
	MQ_DECIDE,
	MQ_GC,
	MQ_CHECK,
	MQ_DUMP,
	MQ_INDEX,
	MQ_REDRIVE_TO, /* like REDRIVE, but only to the topics given */

	MQ_DESCRIBE = 48,
	MQ_PROMOTE,
	MQ_FORGET,
	MQ_SHIP,   /* attach a replica to the source */
	MQ_PULL,   /* get the next chunk of the log */
	MQ_MIRROR, /* make the store a replica */
	MQ_APPLY,
	MQ_HOLDING, /* ask how much of the log a replica has */

	/* To a name server. */
	MQ_REGISTER = 64,
	MQ_ROUTES,
	MQ_HOLDERS, /* ask which broker groups have a topic */
	MQ_RETIRE,

	/* From the server. */
	MQ_END = 128,
	MQ_RESULT,
	MQ_PLACE,
	MQ_FRAME,
	MQ_MESSAGES,
	MQ_REFERENCE,
	MQ_SHIPMENT, /* a chunk of the log */
	MQ_BOOKMARK,

	/* These belong to no reply.  A client may ignore them, and any higher
	 * type. */
	MQ_PING = 192,
	MQ_NOTICE,
	MQ_PROGRESS
};

/* The most producers, consumers and queries open on one connection. */
#define MQ_HANDLES_MAX 256

/* Limits on the size of a packet, not counting its length field. */
#define MQ_SMALL_PACKET (4 * MQ_KIB) /* a HELLO, END or NOTICE */
#define MQ_REQUEST_MAX (8 * MQ_MIB)
#define MQ_PERFORM_MAX (MQ_FRAME_MAX + 16 * MQ_MIB)
#define MQ_REPLY_MAX (MQ_FRAME_MAX + 16 * MQ_MIB)

/* An APPEND may exceed its topic's max-message by this much. */
#define MQ_APPEND_EXTRA (2 * MQ_MIB)
#define MQ_APPEND_MESSAGES_MAX 262144
#define MQ_OUTCOMES_MAX 16384

/* A frame that decompresses to more than this is sent decompressed, so that a
 * few bytes from a server cannot make a client allocate much memory. */
#define MQ_EXPANSION_MAX (20 * MQ_MIB)

/* The most notices between two ENDs.  Maintenance requests have no limit. */
#define MQ_NOTICES_MAX 256

/* Is it a maintenance request: GC, CHECK, DUMP or INDEX? */
static inline bool
mq_is_maintenance(uint8_t type)
{
	return type >= MQ_GC && type <= MQ_INDEX;
}

#define MQ_FETCH_BYTES_MAX (4 * MQ_MIB)
#define MQ_PULL_BYTES_MAX (32 * MQ_MIB)
#define MQ_WAIT_MAX_US (60 * MQ_SECOND)

/* A code for struct mq_error: the connection has closed, failed or timed
 * out. */
#define MQ_CONNECTION_LOST (-16)

/* A code for struct mq_error: a fail-fast call stopped waiting.  The connection
 * is still open and the reply is still to come. */
#define MQ_LATE (-24)

#endif
