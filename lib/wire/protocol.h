/* The numbers of the wire protocol, which mq-protocol(7) specifies. */
#ifndef MQ_WIRE_PROTOCOL_H
#define MQ_WIRE_PROTOCOL_H

#include "log/frame.h"

#define MQ_PROTOCOL_NAME "mq"
#define MQ_PROTOCOL_VERSION 1

enum mq_packet_type {
	/* From the client.  Each is answered, in order, by one END. */
	MQ_HELLO = 1,
	MQ_ALIVE,
	MQ_FLUSH,
	MQ_CLOSE,

	MQ_PRODUCER = 8,
	MQ_APPEND,
	MQ_STATUS,
	MQ_SEAL,
	MQ_STEP,
	MQ_REPLICATED,

	MQ_CONSUMER = 16,
	MQ_FETCH,
	MQ_COMMIT,
	MQ_TAKE,
	MQ_WAIT,
	MQ_SETTLE,
	MQ_REFER,

	MQ_QUERY = 24,
	MQ_MATCHES,
	MQ_LOOKUP,
	MQ_FRAMES,

	MQ_TOPICS = 32,
	MQ_SETTINGS_GET,
	MQ_CHANGE,
	MQ_SURVEY,
	MQ_SPACE,
	MQ_REQUESTS,
	MQ_SEEK,
	MQ_UNGROUP,
	MQ_REDRIVE,
	MQ_TRANSACTIONS,
	MQ_DECIDE,
	MQ_GC,
	MQ_CHECK,
	MQ_DUMP,
	MQ_INDEX,

	MQ_DESCRIBE = 48,
	MQ_PROMOTE,
	MQ_FORGET,
	MQ_SHIP,
	MQ_PULL,
	MQ_MIRROR,
	MQ_APPLY,
	MQ_HOLDING,

	/* To a name server. */
	MQ_REGISTER = 64,
	MQ_ROUTES,
	MQ_HOLDERS,
	MQ_RETIRE,

	/* From the server. */
	MQ_END = 128,
	MQ_RESULT,
	MQ_PLACE,
	MQ_FRAME,
	MQ_MESSAGES,
	MQ_REFERENCE,
	MQ_SHIPMENT,
	MQ_BOOKMARK,

	/* These need no answer, and may be ignored, as may any higher. */
	MQ_PING = 192,
	MQ_NOTICE,
	MQ_PROGRESS
};

#define MQ_HANDLES_MAX 256

/* Of a packet, after its length. */
#define MQ_SMALL_PACKET (4 * MQ_KIB) /* a hello; an end or a notice */
#define MQ_REQUEST_MAX (8 * MQ_MIB)
#define MQ_REPLY_MAX (MQ_FRAME_MAX + 16 * MQ_MIB)

/* An append may have its topic's max-message and so much more. */
#define MQ_APPEND_EXTRA (2 * MQ_MIB)
#define MQ_APPEND_MESSAGES_MAX 262144
#define MQ_OUTCOMES_MAX 16384

/* A frame that expands to more is sent expanded, so that a client's memory
 * follows the bytes that have come. */
#define MQ_EXPANSION_MAX (20 * MQ_MIB)

/* Between two ends, but for the findings of upkeep. */
#define MQ_NOTICES_MAX 256

static inline bool
mq_is_upkeep(uint8_t type)
{
	return type >= MQ_GC && type <= MQ_INDEX;
}

#define MQ_FETCH_BYTES_MAX (4 * MQ_MIB)
#define MQ_PULL_BYTES_MAX (32 * MQ_MIB)
#define MQ_WAIT_MAX_US (60 * MQ_SECOND)

/* A code of this layer's own: the stream has ended, failed or fallen silent. */
#define MQ_LINK_LOST (-16)

/* And another: the caller was in a hurry, and the answer is still to come. */
#define MQ_LATE (-24)

#endif
