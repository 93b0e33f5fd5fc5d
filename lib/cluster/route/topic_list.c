#include "cluster/route/topic_list.h"

#include <inttypes.h>

#include "base/text.h"
#include "broker/broker.h"

struct list_args {
	struct mq *mq;
	struct mq_buf *list;
};

struct line {
	char name[MQ_NAME_MAX + 1];
	uint64_t queues;
};

static int
build_list(void *arg, struct mq_error *e)
{
	const struct list_args *const args = arg;
	struct mq_buf names = { 0 };
	struct mq_topic topic;
	int rc = mq_topic_names(args->mq, MQ_ANY_RIGHT, &names, e);

	mq_buf_clear(args->list);
	for (const char *name = NULL;
	     rc != -1 && (name = mq_names_next(&names, name)) != NULL;)
		if ((rc = mq_topic_find(args->mq, name, &topic, e)) == 1)
			mq_buf_printf(args->list, "%s %" PRIu64 "\n", name,
			    topic.settings.value[MQ_SET_QUEUES]);
	mq_buf_free(&names);
	return rc == -1 ? -1 : mq_buf_check(args->list, e);
}

int
mq_topic_list_make(struct mq *mq, struct mq_buf *list, struct mq_error *e)
{
	return mq_broker_read(mq, build_list, &(struct list_args){ mq, list },
	    e);
}

/* Parse the line at *at and move past it.  Returns false if it is malformed. */
static bool
read_line(struct mq_bytes list, size_t *at, struct line *line)
{
	const uint8_t *const start = list.data + *at;
	const uint8_t *const blank = memchr(start, ' ',
	    mq_min(list.size - *at, sizeof(line->name)));
	size_t i;

	if (blank == NULL ||
	    memchr(start, '\0', (size_t)(blank - start)) != NULL)
		return false;
	memcpy(line->name, start, (size_t)(blank - start));
	line->name[blank - start] = '\0';
	line->queues = 0;
	for (i = (size_t)(blank - list.data) + 1;
	     i < list.size && list.data[i] >= '0' && list.data[i] <= '9' &&
	     line->queues <= MQ_QUEUES_MAX;
	     i++)
		line->queues = 10 * line->queues +
		    (list.data[i] - (uint8_t)'0');
	*at = i + 1;
	return i < list.size && list.data[i] == '\n' && line->queues > 0 &&
	    line->queues <= MQ_QUEUES_MAX;
}

bool
mq_topic_list_check(struct mq_bytes list, struct mq_topic_holder *all)
{
	struct line line, before = { .name = "" };

	for (size_t at = 0; at < list.size; before = line) {
		if (!read_line(list, &at, &line) ||
		    mq_name_problem(mq_bytes_of(line.name)) != NULL ||
		    strcmp(before.name, line.name) >= 0)
			return false;
		all->topics++;
		all->queues += line.queues;
	}
	return true;
}

/* Binary search for the first line whose name starts with the prefix or sorts
 * after it.  With past, skip the names that start with the prefix too.  Returns
 * the line's offset. */
static size_t
find_line(struct mq_bytes list, const char *prefix, size_t size, bool past)
{
	size_t low = 0, high = list.size;

	while (low < high) {
		size_t start = low + (high - low) / 2, end;
		struct line line;

		while (start > low && list.data[start - 1] != '\n')
			start--;
		end = start;
		if (read_line(list, &end, &line) &&
		    strncmp(line.name, prefix, size) < (past ? 1 : 0))
			low = end;
		else
			high = start;
	}
	return low;
}

struct mq_bytes
mq_topic_list_narrow(struct mq_bytes list, const char *topic)
{
	const size_t fixed = mq_is_glob(topic) ? strcspn(topic, "*?[\\") :
						 strlen(topic) + 1;
	const size_t start = find_line(list, topic, fixed, false);

	return mq_bytes_at(list.data + start,
	    find_line(list, topic, fixed, true) - start);
}

void
mq_topic_list_match(struct mq_bytes lines, const char *topic,
    const struct mq_rights_check *rights, struct mq_topic_holder *found)
{
	const bool glob = mq_is_glob(topic);
	struct line line;

	for (size_t at = 0; at < lines.size && read_line(lines, &at, &line);)
		if ((!glob || mq_glob_matches(topic, line.name)) &&
		    mq_rights_allow(rights, MQ_ANY_RIGHT, MQ_OF_TOPIC,
			line.name)) {
			found->topics++;
			found->queues += line.queues;
		}
}
