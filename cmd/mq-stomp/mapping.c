#include "mapping.h"

#include <ctype.h>
#include <strings.h>

#include "base/text.h"

#define DELAY_MAX_MS (UINT64_C(36500) * 24 * 3600 * 1000)

/* Is this header defined by STOMP or by the gateway?  Such headers are neither
 * stored from a client nor passed on from a stored message, so a producer
 * cannot forge them. */
static bool
is_reserved(struct mq_bytes name)
{
	static const char *const standard[] = { "destination", "content-length",
		"receipt", "transaction", "message-id", "subscription", "ack",
		"redelivered" };
	static const char *const extensions[] = { "mq-attempt", "mq-missed",
		"mq-time", "mq-key", "mq-key-hex", "mq-tag", "mq-unique",
		"mq-delay", "AMQ_SCHEDULED_DELAY" };

	if (frame_is_extension(name)) {
		for (size_t i = 0; i < MQ_COUNT(extensions); i++)
			if (name.size == strlen(extensions[i]) &&
			    strncasecmp((const char *)name.data, extensions[i],
				name.size) == 0)
				return true;
		return false;
	}
	for (size_t i = 0; i < MQ_COUNT(standard); i++)
		if (mq_bytes_equal(name, mq_bytes_of(standard[i])))
			return true;
	return name.size == 0;
}

int
destination_of(const struct frame *f, struct destination *d, struct mq_error *e)
{
	const size_t prefix = strlen("/queue/");
	const char *text;

	if (frame_need(f, "destination", &text, e) == -1)
		return -1;
	d->is_queue = strncasecmp(text, "/queue/", prefix) == 0;
	if (!d->is_queue && strncasecmp(text, "/topic/", prefix) != 0)
		return mq_refuse(e, EX_USAGE,
		    "destination \"%.200s\" is not /queue/NAME or /topic/NAME",
		    text);
	d->topic = text + prefix;
	return mq_name_check("topic", d->topic, e);
}

/* Refuse other brokers' scheduling headers.  Ignoring them would deliver the
 * message at once. */
static int
refuse_schedule(const char *name, struct mq_error *e)
{
	static const char *const names[] = { "AMQ_SCHEDULED_TIME",
		"AMQ_SCHEDULED_CRON", "AMQ_SCHEDULED_PERIOD",
		"AMQ_SCHEDULED_REPEAT", "_AMQ_SCHED_DELIVERY", "x-delay" };

	for (size_t i = 0; i < MQ_COUNT(names); i++)
		if (tolower((unsigned char)name[0]) == tolower(names[i][0]) &&
		    strcasecmp(name, names[i]) == 0)
			return mq_refuse(e, EX_USAGE,
			    "%s is not supported; hold a message back with a header such as mq-delay:30s",
			    names[i]);
	return 0;
}

static int
parse_delay(const struct frame *f, int64_t *delay_us, struct mq_error *e)
{
	const char *name = "mq-delay", *text;
	uint64_t ms = 0;
	int rc = 0;

	if ((text = frame_header(f, name)) != NULL) {
		rc = mq_duration_parse(text, delay_us, e);
	} else if ((text = frame_header(f, name = "AMQ_SCHEDULED_DELAY")) !=
	    NULL) {
		rc = mq_number_parse(text, 0, DELAY_MAX_MS, &ms, e);
		*delay_us = (int64_t)ms * MQ_MS;
	}
	if (rc == -1)
		mq_error_prefix(e, "%s", name);
	return rc;
}

int
send_of(const struct frame *f, struct send *s, struct mq_buf *scratch,
    struct mq_error *e)
{
	struct destination d;

	if (destination_of(f, &d, e) == -1)
		return -1;
	*s = (struct send){ d.topic, .message.body = f->body };
	mq_buf_clear(scratch);
	for (size_t i = 0; i < f->header_count; i++) {
		const struct mq_bytes name = frame_name(f, i);

		if (is_reserved(name))
			continue;
		if (refuse_schedule((const char *)name.data, e) == -1)
			return -1;
		mq_header_add(scratch, name, frame_value(f, i));
	}
	if (scratch->size > 0)
		s->message.headers = mq_buf_bytes(scratch);
	if (mq_buf_check(scratch, e) == -1)
		return -1;
	if (!f->has_extension)
		return 0;
	s->message.key = mq_bytes_of(frame_header(f, "mq-key"));
	s->message.tag = mq_bytes_of(frame_header(f, "mq-tag"));
	s->message.unique = mq_bytes_of(frame_header(f, "mq-unique"));
	return parse_delay(f, &s->delay_us, e);
}

/* Each part ends with a NUL, which distinguishes an empty part from an absent
 * one and lets the part be used as a string. */
static void
pack(struct mq_buf *to, struct mq_bytes part)
{
	mq_buf_add_varint(to, part.data == NULL ? 0 : part.size + 1);
	if (part.data != NULL) {
		mq_buf_add_bytes(to, part);
		mq_buf_add(to, "", 1);
	}
}

static struct mq_bytes
unpack(struct mq_decoder *d)
{
	const struct mq_bytes part = mq_decode_string(d);

	return part.size == 0 ? mq_bytes_of(NULL) :
				mq_bytes_at(part.data, part.size - 1);
}

void
send_pack(struct mq_buf *to, const struct send *s)
{
	pack(to, mq_bytes_of(s->topic));
	mq_buf_add_varint(to, (uint64_t)s->delay_us);
	pack(to, s->message.key);
	pack(to, s->message.tag);
	pack(to, s->message.unique);
	pack(to, s->message.headers);
	pack(to, s->message.body);
}

bool
send_unpack(struct mq_decoder *d, struct send *s)
{
	const uint8_t *const start = d->rest.data;

	if (!mq_decoder_more(d))
		return false;
	*s = (struct send){ .topic = (const char *)unpack(d).data };
	s->delay_us = (int64_t)mq_decode_varint(d);
	s->producer = mq_bytes_at(start, (size_t)(d->rest.data - start));
	s->message.key = unpack(d);
	s->message.tag = unpack(d);
	s->message.unique = unpack(d);
	s->message.headers = unpack(d);
	s->message.body = unpack(d);
	return true;
}

static void
add_part(struct mq_buf *to, enum version version, const char *name,
    struct mq_bytes value)
{
	if (value.data != NULL)
		frame_add_header(to, version, mq_bytes_of(name), value);
}

static void
add_key(struct mq_buf *to, enum version version, struct mq_bytes key)
{
	uint8_t *room;

	if (key.size == 0 ||
	    (mq_is_utf8(key) && memchr(key.data, '\0', key.size) == NULL)) {
		add_part(to, version, "mq-key", key);
		return;
	}
	mq_buf_add_bytes(to, mq_bytes_of("mq-key-hex:"));
	if ((room = mq_buf_room(to, 2 * key.size + 1)) != NULL) {
		mq_hex_format(key, (char *)room);
		to->size += 2 * key.size;
	}
	mq_buf_add(to, "\n", 1);
}

void
message_add(struct mq_buf *to, enum version version, const struct mq_message *m)
{
	struct mq_bytes headers = m->headers, name, value;

	frame_add_number(to, "mq-time:", (uint64_t)(m->time_us / MQ_MS));
	if (m->attempt > 0) {
		frame_add_number(to, "mq-attempt:", m->attempt);
		mq_buf_add_bytes(to,
		    mq_bytes_of(m->attempt > 1 ? "redelivered:true\n" :
						 "redelivered:false\n"));
	}
	add_key(to, version, m->key);
	add_part(to, version, "mq-tag", m->tag);
	add_part(to, version, "mq-unique", m->unique);
	while (mq_header_next(&headers, &name, &value))
		if (!is_reserved(name))
			frame_add_header(to, version, name, value);
	frame_add_body(to, m->body);
}
