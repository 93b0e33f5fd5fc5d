/* The fields of packets.  One function both writes and reads each thing, so the
 * two sides cannot disagree: it is given the value and returns it, or else
 * returns what it has read.  Reading checks bounds, and leaves the codec bad if
 * any fails.
 */
#ifndef MQ_WIRE_CODEC_H
#define MQ_WIRE_CODEC_H

#include "broker/consume/resume.h"
#include "broker/produce/producer.h"
#include "wire/packet.h"

struct mq_codec {
	struct mq_buf *out; /* NULL when reading */
	struct mq_decoder in;
};

/* The first starts the buffer afresh.  What the second reads points into the
 * fields, which it changes, so they can be read only once. */
struct mq_codec mq_encoder(struct mq_buf *out);
struct mq_codec mq_decoder_of(struct mq_bytes fields);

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
struct mq_bytes mq_code_bytes(struct mq_codec *c,
    struct mq_bytes bytes);					/* or absent */
const char *mq_code_text(struct mq_codec *c, const char *text); /* or NULL */
const char *mq_code_name(struct mq_codec *c, const char *name); /* never NULL */
void mq_code_id(struct mq_codec *c, struct mq_id *id);
void mq_code_witness(struct mq_codec *c, struct mq_witness *witness);

/* The end of a record that more may follow: a string for the fields of later
 * versions, which this one leaves empty and skips. */
void mq_code_room(struct mq_codec *c);

/* The same, where the room starts with a number, which is left out if 0. */
uint64_t mq_code_room_with(struct mq_codec *c, uint64_t value);

/* A count and so many names; those that are read are listed in *room. */
void mq_code_names(struct mq_codec *c, const char *const **names, size_t *count,
    struct mq_buf *room);

/* records.c: the records that make up requests and replies. */

/* Into an array, for the few records that own their text. */
void mq_code_array(struct mq_codec *c, char *text, size_t size);

struct mq_hello {
	uint64_t oldest, newest; /* versions */
	bool create;
	int64_t timeout_us;
	const char *user, *secret;
	struct mq_witness unflushed; /* from a connection that was lost */
	bool primary; /* no other will do, nor one of a lower term than: */
	uint64_t term;
};

struct mq_end {
	struct mq_error error; /* its status is 0 for success */
	uint64_t value;
	struct mq_witness unflushed;
	bool node_failed; /* the error is the node's own, so a failover is
			     likely */
};

/* What comes before the body of an append. */
struct mq_append {
	uint64_t first; /* how many messages came before */
	uint64_t count, options, plain_size;
	uint32_t checksum;
};

struct mq_batch_span {
	uint32_t source;
	uint64_t first_offset, next_offset, committed;
	int64_t time_us; /* when it was stored; 0 if that is not told */
};

void mq_code_hello(struct mq_codec *c, struct mq_hello *hello);
void mq_code_end(struct mq_codec *c, struct mq_end *end);
void mq_code_naming(struct mq_codec *c, struct mq_naming *naming);
void mq_code_producer(struct mq_codec *c, struct mq_producer_options *o);
void mq_code_append(struct mq_codec *c, struct mq_append *append);
void mq_code_status(struct mq_codec *c, struct mq_producer_status *status);

/* To be read, the options need an empty buffer for bookmarks, which they keep
 * if those are asked for. */
void mq_code_consumer(struct mq_codec *c, struct mq_consumer_options *o,
    struct mq_buf *topics);
void mq_code_resumption(struct mq_codec *c, struct mq_resumption *r);
void mq_code_place(struct mq_codec *c, struct mq_place *place);
void mq_code_span(struct mq_codec *c, struct mq_batch_span *span);

/* In a list, a topic or a group is given only where it changes, so each of
 * these needs the one before: NULL for the first. */
void mq_code_message(struct mq_codec *c, struct mq_message *m,
    const char *topic);
void mq_code_job(struct mq_codec *c, struct mq_job *job, const char *topic);
void mq_code_outcome(struct mq_codec *c, struct mq_outcome *o,
    const char *group);

void mq_code_query(struct mq_codec *c, struct mq_query_options *o);
void mq_code_survey(struct mq_codec *c, struct mq_survey_options *o,
    struct mq_buf *topics);
void mq_code_stats(struct mq_codec *c, struct mq_survey *stats);
void mq_code_space(struct mq_codec *c, struct mq_space *space);
void mq_code_seek(struct mq_codec *c, struct mq_seek_options *o);
void mq_code_gc(struct mq_codec *c, struct mq_gc_options *o);
void mq_code_gc_report(struct mq_codec *c, struct mq_gc_report *report);

/* A list that fills the rest of a packet.  Reading appends to the buffer. */
typedef void mq_code_list_fn(struct mq_codec *c, struct mq_buf *list);

mq_code_list_fn mq_code_topic_names, mq_code_requests, mq_code_moves,
    mq_code_transactions;

/* As text, so that it is checked as a user's would be.  count is as for
 * mq_settings_assign; with 0, what is not understood is skipped. */
void mq_code_settings(struct mq_codec *c, struct mq_settings *settings,
    size_t count);

/* Those in such a text, which it cuts up, with the reason if one is refused. */
int mq_settings_take_lines(struct mq_settings *settings, char *text,
    size_t count, struct mq_error *e);

/* replica_records.c.  A mirror's options lack their source, and a shipment that
 * is written lacks its bytes. */
void mq_code_description(struct mq_codec *c, struct mq_description *d);
void mq_code_mirror(struct mq_codec *c, struct mq_mirror_options *o);
void mq_code_holding(struct mq_codec *c, struct mq_holding *holding);
void mq_code_ship(struct mq_codec *c, struct mq_ship_options *o);
void mq_code_shipment(struct mq_codec *c, struct mq_shipment *s);
void mq_code_reference(struct mq_codec *c, struct mq_reference *reference);

#endif
