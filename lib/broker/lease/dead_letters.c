#include "broker/lease/dead_letters.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/checksum.h"
#include "base/text.h"
#include "store/reserve.h"

#define SUFFIX ".dead"
#define ERROR_MAX 1024

enum header {
	TOPIC,
	QUEUE,
	OFFSET,
	ID,
	ATTEMPTS,
	ERROR,
	HEADERS
};

static const char *const header_names[HEADERS] = { "mq-origin-topic",
	"mq-origin-queue", "mq-origin-offset", "mq-origin-id", "mq-attempts",
	"mq-error" };

int
mq_dead_letter_topic(const char *group, char name[MQ_NAME_MAX + 1],
    struct mq_error *e)
{
	if (snprintf(name, MQ_NAME_MAX + 1, "%s" SUFFIX, group) <= MQ_NAME_MAX)
		return 0;
	return mq_refuse(e, EX_USAGE,
	    "group %s: a name of over %zu bytes leaves no room for that of its dead letters' topic",
	    group, MQ_NAME_MAX - strlen(SUFFIX));
}

static void
add_own_headers(struct mq_bytes headers, struct mq_buf *out)
{
	struct mq_bytes name, value;

	while (mq_header_next(&headers, &name, &value)) {
		size_t i = 0;

		while (i < HEADERS &&
		    !mq_bytes_equal(name, mq_bytes_of(header_names[i])))
			i++;
		if (i == HEADERS)
			mq_header_add(out, name, value);
	}
}

static void
add_number(struct mq_buf *headers, enum header header, uint64_t number)
{
	char text[MQ_UNITS_TEXT_SIZE];

	(void)snprintf(text, sizeof(text), "%" PRIu64, number);
	mq_header_add(headers, mq_bytes_of(header_names[header]),
	    mq_bytes_of(text));
}

static void
add_origin(const struct mq_message *message, uint32_t attempts,
    const char *error, struct mq_buf *headers)
{
	struct mq_buf visible = { 0 };
	char id[MQ_ID_TEXT_SIZE];

	mq_id_format(&message->id, id);
	/* The error may be a command's output, but a header must be UTF-8. */
	mq_buf_add_escaped(&visible,
	    mq_bytes_at(error, strnlen(error, ERROR_MAX)));
	mq_header_add(headers, mq_bytes_of(header_names[TOPIC]),
	    mq_bytes_of(message->topic));
	add_number(headers, QUEUE, message->queue);
	add_number(headers, OFFSET, message->offset);
	mq_header_add(headers, mq_bytes_of(header_names[ID]), mq_bytes_of(id));
	add_number(headers, ATTEMPTS, attempts);
	mq_header_add(headers, mq_bytes_of(header_names[ERROR]),
	    mq_buf_bytes(&visible));
	headers->failed |= visible.failed;
	mq_buf_free(&visible);
}

int
mq_unit_add_message(struct mq_store *store, struct mq_batch_head *head,
    const struct mq_message *message, struct mq_error *e)
{
	struct mq_buf attributes = { 0 }, record = { 0 };
	struct mq_body body;
	uint8_t tag_hash[4];
	int rc = -1;

	head->count = 1;
	if (message->tag.data != NULL) {
		mq_le_put(tag_hash, mq_checksum(0, message->tag),
		    sizeof(tag_hash));
		head->tag_hashes = mq_bytes_at(tag_hash, sizeof(tag_hash));
		head->options |= MQ_BATCH_TAGGED;
	}
	mq_attributes_encode(message, &attributes);
	mq_record_begin(&record, mq_buf_bytes(&attributes), message->body);
	mq_buf_add_bytes(&record, message->body);
	body = mq_body_of(mq_buf_bytes(&record), mq_bytes_of(""));
	if (mq_buf_check(&attributes, e) == 0 && mq_buf_check(&record, e) == 0)
		rc = mq_unit_add_batch(store, head, &body, true, NULL, e);
	head->tag_hashes = mq_bytes_of(NULL);
	mq_buf_free(&attributes);
	mq_buf_free(&record);
	return rc;
}

/* Check that there is room for a dead letter.  A consumer's write may use the
 * reserve, so without this check dead letters could use up the space that other
 * consumers need for their commits. */
static int
check_room(struct mq *mq, const struct mq_message *message, struct mq_error *e)
{
	struct mq_store *const store = &mq->store;

	return mq_reserve_admit_copy(store,
	    store->unit.end - store->control->end + message->body.size +
		message->key.size + message->headers.size,
	    mq->defaults.value[MQ_SET_MIN_FREE], e);
}

int
mq_dead_letter_add(struct mq *mq, const char *group,
    const struct mq_message *message, uint32_t attempts, const char *error,
    struct mq_durability *durability, struct mq_error *e)
{
	struct mq_message letter = *message;
	struct mq_buf headers = { 0 };
	char name[MQ_NAME_MAX + 1];
	struct mq_batch_head head;
	struct mq_topic topic;
	int rc;

	if (mq_dead_letter_topic(group, name, e) == -1 ||
	    check_room(mq, message, e) == -1 ||
	    mq_topic_add_unlimited(mq, name, &topic, e) == -1)
		return -1;
	mq_durability_raise_unit(mq, durability, &topic);
	head = (struct mq_batch_head){ mq_bytes_of(name), topic.generation,
		.queue = (uint32_t)(mq_checksum(0, message->key) %
		    topic.settings.value[MQ_SET_QUEUES]) };
	add_own_headers(message->headers, &headers);
	add_origin(message, attempts, error, &headers);
	letter.headers = mq_buf_bytes(&headers);
	if ((rc = mq_buf_check(&headers, e)) == 0)
		rc = mq_unit_add_message(&mq->store, &head, &letter, e);
	mq_buf_free(&headers);
	return rc;
}

/* Copy a header's value to text and return text.  It is empty if the header is
 * absent or is not a value that we could have written. */
static char *
header_text(const struct mq_message *letter, enum header header,
    char text[MQ_NAME_MAX + 1])
{
	const struct mq_bytes value = mq_header_find(letter->headers,
	    mq_bytes_of(header_names[header]));

	text[0] = '\0';
	if (value.data != NULL && mq_name_problem(value) == NULL)
		(void)snprintf(text, MQ_NAME_MAX + 1, "%.*s",
		    MQ_BYTES_ARG(value));
	return text;
}

bool
mq_dead_letter_restore(struct mq_message *letter, char topic[MQ_NAME_MAX + 1],
    struct mq_buf *headers)
{
	char text[MQ_NAME_MAX + 1];
	struct mq_error ignored;
	uint64_t queue;

	if (header_text(letter, TOPIC, topic)[0] == '\0' ||
	    mq_number_parse(header_text(letter, QUEUE, text), 0,
		MQ_QUEUES_MAX - 1, &queue, &ignored) == -1 ||
	    !mq_id_parse(header_text(letter, ID, text), &letter->id))
		return false;
	mq_buf_clear(headers);
	add_own_headers(letter->headers, headers);
	letter->headers = mq_buf_bytes(headers);
	letter->topic = topic;
	letter->queue = (uint32_t)queue;
	return true;
}
