/* Encoding and decoding the fields of packets.  One function does both for each
 * field or record, so client and server cannot disagree.  In "x =
 * mq_code_u64(c, x)", an encoder writes x and returns it, and a decoder ignores
 * x and returns what it read.  A decoder checks bounds and sets in.bad if a
 * check fails, so the caller tests once, after the last field. */
#ifndef MQ_WIRE_CODEC_H
#define MQ_WIRE_CODEC_H

#include "broker/consume/resume.h"
#include "broker/produce/producer.h"
#include "wire/packet.h"

struct mq_codec {
	struct mq_buf *out; /* NULL in a decoder */
	struct mq_decoder in;

	/* Optional: where a decoder records how it modifies its fields. */
	struct mq_buf *changes;
};

/* An encoder that writes to out, which it clears first. */
struct mq_codec mq_encoder(struct mq_buf *out);

/* A decoder.  The strings that it returns point into fields, which it modifies
 * to terminate them, so fields can be decoded only once. */
struct mq_codec mq_decoder_of(struct mq_bytes fields);

/* Undo a decoder's changes, so that its fields can be decoded again. */
void mq_codec_undo(struct mq_buf *changes);

static inline bool
mq_code_more(const struct mq_codec *c)
{
	return mq_decoder_more(&c->in);
}

uint64_t mq_code_up_to(struct mq_codec *c, uint64_t value, uint64_t max);
uint64_t mq_code_u64(struct mq_codec *c, uint64_t value);
uint32_t mq_code_u32(struct mq_codec *c, uint32_t value);
bool mq_code_bool(struct mq_codec *c, bool value);
int64_t mq_code_time(struct mq_codec *c, int64_t time_us);
int64_t mq_code_duration(struct mq_codec *c, int64_t us);
enum mq_flush mq_code_flush(struct mq_codec *c, enum mq_flush flush);

/* Bytes may be absent, with data NULL, and text may be NULL.  A name never
 * is. */
struct mq_bytes mq_code_bytes(struct mq_codec *c, struct mq_bytes bytes);
const char *mq_code_text(struct mq_codec *c, const char *text);
const char *mq_code_name(struct mq_codec *c, const char *name);
void mq_code_id(struct mq_codec *c, struct mq_id *id);
void mq_code_witness(struct mq_codec *c, struct mq_frame_marker *witness);

/* The "room" of mq-protocol(7): a string at the end of a record, where later
 * versions can add fields.  This writes it empty, or skips it. */
void mq_code_room(struct mq_codec *c);

/* A room that starts with a number.  The number 0 is written as an empty
 * room. */
uint64_t mq_code_room_with(struct mq_codec *c, uint64_t value);

/* A count followed by that many names.  A decoder builds the array of pointers
 * in *room, which the caller frees. */
void mq_code_names(struct mq_codec *c, const char *const **names, size_t *count,
    struct mq_buf *room);

/* records.c: the records that make up requests and replies. */

/* A name that a decoder copies into an array, for records that own their
 * text. */
void mq_code_array(struct mq_codec *c, char *text, size_t size);

struct mq_hello {
	uint64_t oldest, newest; /* the range of protocol versions */
	bool create;
	int64_t timeout_us;
	const char *user, *secret;

	/* The last unflushed write of a lost connection. */
	struct mq_frame_marker unflushed;

	/* Refuse the client unless the server is the primary, in this term or a
	 * later one. */
	bool primary;
	uint64_t term;
};

struct mq_end {
	struct mq_error error; /* its status is 0 for success */
	uint64_t value;
	struct mq_frame_marker unflushed;
	bool node_failed; /* the node is at fault; expect a failover */
};

/* The fields of an APPEND, which its body follows. */
struct mq_append {
	uint64_t first; /* the producer's count of earlier messages */
	uint64_t count, options, plain_size;
	uint32_t checksum;
};

/* The queue and the offsets that a fetched batch covers. */
struct mq_batch_span {
	uint32_t source;
	uint64_t first_offset, next_offset, committed;
	int64_t time_us; /* when it was stored; 0 if not given */
};

void mq_code_hello(struct mq_codec *c, struct mq_hello *hello);
void mq_code_end(struct mq_codec *c, struct mq_end *end);
void mq_code_naming(struct mq_codec *c, struct mq_producer_identity *naming);
void mq_code_producer(struct mq_codec *c, struct mq_producer_options *o);
void mq_code_append(struct mq_codec *c, struct mq_append *append);
void mq_code_status(struct mq_codec *c, struct mq_producer_status *status);

/* To decode, o->bookmarks must point to an empty buffer.  It is set to NULL if
 * the client does not ask for bookmarks. */
void mq_code_consumer(struct mq_codec *c, struct mq_consumer_options *o,
    struct mq_buf *topics);
void mq_code_resumption(struct mq_codec *c, struct mq_resumption *r);
void mq_code_place(struct mq_codec *c, struct mq_resume_position *place);
void mq_code_span(struct mq_codec *c, struct mq_batch_span *span);

/* The parts of a message that its producer gives. */
void mq_code_content(struct mq_codec *c, struct mq_message *m);

/* In a list, a topic or group is sent only when it differs from the previous
 * item's.  Pass the previous item's, or NULL for the first. */
const char *mq_code_unless_same(struct mq_codec *c, const char *name,
    const char *previous);
void mq_code_message(struct mq_codec *c, struct mq_message *m,
    const char *topic);
void mq_code_job(struct mq_codec *c, struct mq_job *job, const char *topic);
void mq_code_outcome(struct mq_codec *c, struct mq_outcome *o,
    const char *group);

void mq_code_query(struct mq_codec *c, struct mq_query_options *o);
void mq_code_stats_options(struct mq_codec *c, struct mq_stats_options *o,
    struct mq_buf *topics);
void mq_code_stats(struct mq_codec *c, struct mq_stats *stats);
void mq_code_space(struct mq_codec *c, struct mq_disk_usage *space);
void mq_code_seek(struct mq_codec *c, struct mq_seek_options *o);
void mq_code_gc(struct mq_codec *c, struct mq_gc_options *o);
void mq_code_gc_report(struct mq_codec *c, struct mq_gc_report *report);

/* A list that fills the rest of a packet.  Reading appends to the buffer. */
typedef void mq_code_list_fn(struct mq_codec *c, struct mq_buf *list);

mq_code_list_fn mq_code_topic_names, mq_code_request_stats, mq_code_moves,
    mq_code_transactions;

/* Settings are sent as text, and so get the same checks as a user's input.
 * count is as for mq_settings_assign.  With 0, a decoder skips the settings
 * that it does not understand. */
void mq_code_settings(struct mq_codec *c, struct mq_settings *settings,
    size_t count);

/* Parse settings in the text form of mq_code_settings, modifying the text.
 * Unlike the decoder, this says why a setting is refused. */
int mq_settings_parse_lines(struct mq_settings *settings, char *text,
    size_t count, struct mq_error *e);

/* replica_records.c.  mq_code_replica_target_options leaves out o->source, and
 * encoding a chunk leaves out its bytes: the caller sends those next. */
void mq_code_description(struct mq_codec *c, struct mq_description *d);
void mq_code_replica_target_options(struct mq_codec *c,
    struct mq_replica_target_options *o);
void mq_code_replica_progress(struct mq_codec *c,
    struct mq_replica_progress *holding);
void mq_code_replica_source_options(struct mq_codec *c,
    struct mq_replica_source_options *o);
void mq_code_chunk(struct mq_codec *c, struct mq_replication_chunk *chunk);
void mq_code_reference(struct mq_codec *c,
    struct mq_frame_reference *reference);

#endif
