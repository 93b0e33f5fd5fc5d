#include "model/placement.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "base/units.h"

#define QUEUES_MAX 65536

/* Remove the first name from the comma-separated *list and return it.  *list
 * becomes NULL after the last name. */
static struct mq_bytes
split_name(const char **list)
{
	const struct mq_bytes name = mq_bytes_at(*list, strcspn(*list, ","));

	*list = (*list)[name.size] == ',' ? *list + name.size + 1 : NULL;
	return name;
}

static int
parse_name(struct mq_bytes text, char name[MQ_NAME_MAX + 1], struct mq_error *e)
{
	const char *const fault = mq_name_problem(text);

	if (fault != NULL)
		return mq_refuse(e, EX_USAGE, "broker group \"%.*s\": %s",
		    MQ_BYTES_ARG(text), fault);
	(void)snprintf(name, MQ_NAME_MAX + 1, "%.*s", MQ_BYTES_ARG(text));
	return 0;
}

int
mq_brokers_parse(const char *text, char list[MQ_BROKERS_SIZE],
    struct mq_error *e)
{
	size_t size = 0;

	for (list[0] = '\0'; text != NULL;) {
		char name[MQ_NAME_MAX + 1];

		if (parse_name(mq_trimmed(split_name(&text)), name, e) == -1)
			return -1;
		if (mq_brokers_index(list, name) < mq_brokers_count(list))
			return mq_refuse(e, EX_USAGE, "%s is named twice",
			    name);
		size += (size_t)snprintf(list + size, MQ_BROKERS_SIZE - size,
		    "%s%s", size > 0 ? "," : "", name);
		if (size >= MQ_BROKERS_SIZE)
			return mq_refuse(e, EX_USAGE,
			    "the list is longer than the limit of %d bytes",
			    MQ_BROKERS_SIZE - 1);
	}
	return 0;
}

uint32_t
mq_brokers_count(const char *list)
{
	uint32_t count = list[0] != '\0';

	for (; *list != '\0'; list++)
		count += *list == ',';
	return count;
}

uint32_t
mq_brokers_index(const char *list, const char *broker)
{
	uint32_t index = 0;

	if (list[0] == '\0')
		return 0;
	while (list != NULL &&
	    !mq_bytes_equal(split_name(&list), mq_bytes_of(broker)))
		index++;
	return index;
}

void
mq_brokers_home(const char *list, uint32_t queue, char broker[MQ_NAME_MAX + 1])
{
	const uint32_t count = mq_brokers_count(list);
	uint32_t before = count > 0 ? queue % count : 0;
	struct mq_bytes name;

	do
		name = split_name(&list);
	while (before-- > 0 && list != NULL);
	(void)snprintf(broker, MQ_NAME_MAX + 1, "%.*s", MQ_BYTES_ARG(name));
}

bool
mq_placement_equal(const struct mq_placement *a, const struct mq_placement *b)
{
	return a->version == b->version && a->next_queues == b->next_queues &&
	    strcmp(a->brokers, b->brokers) == 0 &&
	    strcmp(a->self, b->self) == 0 &&
	    (a->next_queues == 0 ||
		strcmp(a->next_brokers, b->next_brokers) == 0);
}

/* The text after the key, or NULL if the line does not start with the key. */
static const char *
value_of(const char *line, const char *key)
{
	return strncmp(line, key, strlen(key)) == 0 ? line + strlen(key) : NULL;
}

/* Parse a number at the start of *text, and advance past the comma after it. */
static int
split_number(const char **text, uint64_t max, uint64_t *number,
    struct mq_error *e)
{
	const struct mq_bytes digits = split_name(text);
	char copy[MQ_UNITS_TEXT_SIZE];

	if (*text == NULL || digits.size >= sizeof(copy))
		return mq_refuse(e, EX_USAGE, "a placement is malformed");
	(void)snprintf(copy, sizeof(copy), "%.*s", MQ_BYTES_ARG(digits));
	return mq_number_parse(copy, 1, max, number, e);
}

int
mq_placement_decode_line(struct mq_placement *p, const char *line,
    struct mq_error *e)
{
	const char *value;
	uint64_t queues;

	if ((value = value_of(line, "brokers=")) != NULL)
		return mq_brokers_parse(value, p->brokers, e) == -1 ? -1 : 1;
	if ((value = value_of(line, "placement=")) != NULL)
		return split_number(&value, INT64_MAX, &p->version, e) == -1 ||
			parse_name(mq_bytes_of(value), p->self, e) == -1 ?
		    -1 :
		    1;
	if ((value = value_of(line, "moving=")) == NULL)
		return 0;
	p->next_queues = 0;
	if (split_number(&value, QUEUES_MAX, &queues, e) == -1 ||
	    mq_brokers_parse(value, p->next_brokers, e) == -1)
		return -1;
	p->next_queues = (uint32_t)queues;
	return 1;
}

void
mq_placement_encode(const struct mq_placement *p, struct mq_buf *out)
{
	if (p->brokers[0] != '\0')
		mq_buf_printf(out, "brokers=%s\n", p->brokers);
	if (p->version > 0)
		mq_buf_printf(out, "placement=%" PRIu64 ",%s\n", p->version,
		    p->self);
	if (p->next_queues > 0)
		mq_buf_printf(out, "moving=%" PRIu32 ",%s\n", p->next_queues,
		    p->next_brokers);
}

struct mq_placement_share
mq_placement_share_of(const struct mq_placement *p, const char *broker,
    uint32_t queues)
{
	return (struct mq_placement_share){ mq_brokers_index(p->brokers,
						broker),
		mq_brokers_count(p->brokers),
		mq_brokers_index(p->next_brokers, broker),
		mq_brokers_count(p->next_brokers), p->next_queues > 0,
		p->next_queues != queues };
}

void
mq_placement_moving_error(const struct mq_placement *p, const char *topic,
    struct mq_error *e)
{
	mq_error_set(e, EX_TEMPFAIL, 0,
	    "topic %s: its queues are being moved; if that was interrupted, run it again: mq-topic set %s queues=%" PRIu32
	    " brokers=%s",
	    topic, topic, p->next_queues, p->next_brokers);
}
