#include "report/group_rows.h"

#include <inttypes.h>
#include <strings.h>

#include "base/text.h"
#include "base/timestamp.h"
#include "base/units.h"
#include "report/listing.h"

#define DIGITS "0123456789"

/* JSON always gives the age in seconds, and says so in the name.  A table
 * chooses the unit. */
static const char *
age_column(bool json)
{
	return json ? "lag_seconds" : "behind";
}

static void
add_offset(struct mq_listing *listing, uint64_t offset)
{
	if (offset == MQ_NO_CURSOR)
		mq_listing_text(listing, NULL);
	else
		mq_listing_number(listing, offset);
}

static void
add_work(struct mq_listing *listing, const struct mq_lag *lag)
{
	mq_listing_number(listing, lag->leases);
	mq_listing_number(listing, lag->retries);
	mq_listing_number(listing, lag->dead);
}

/* The last column is the filter, which is shown only if some row has one. */
static bool
has_filters(const struct mq_stats *stats)
{
	for (size_t i = 0; i < MQ_BUF_COUNT(&stats->lags, struct mq_lag); i++)
		if (MQ_BUF_ITEMS(&stats->lags, struct mq_lag)[i].filter[0] !=
		    '\0')
			return true;
	return false;
}

static void
add_filter(struct mq_listing *listing, const struct mq_lag *lag)
{
	mq_listing_text(listing, lag->filter[0] != '\0' ? lag->filter : NULL);
}

void
mq_add_groups(const struct mq_stats *stats, bool json, const char *type,
    struct mq_buf *out)
{
	const char *const columns[] = { "group", "topic", "lag",
		age_column(json), "members", "leases", "retries", "dead",
		"filter" };
	const bool filters = has_filters(stats);
	struct mq_listing listing = { columns, MQ_COUNT(columns) - !filters,
		json, .type = type };

	for (size_t i = 0; i < MQ_BUF_COUNT(&stats->lags, struct mq_lag); i++) {
		const struct mq_lag *const lag = &MQ_BUF_ITEMS(&stats->lags,
		    struct mq_lag)[i];

		mq_listing_text(&listing, lag->group);
		mq_listing_text(&listing, lag->topic);
		mq_listing_number(&listing, lag->messages);
		mq_listing_age(&listing, lag->age_us);
		mq_listing_number(&listing, lag->members);
		add_work(&listing, lag);
		if (filters)
			add_filter(&listing, lag);
	}
	mq_listing_render(&listing, out);
}

/* How many of the group's members read the topic that the queue belongs to. */
static uint32_t
members_of(const struct mq_stats *by_topic, const struct mq_lag *queue)
{
	const struct mq_lag *topic;
	struct mq_lag key = *queue;

	key.queue = MQ_ANY_QUEUE;
	topic = mq_buf_find(&by_topic->lags, sizeof(key), mq_lag_order, &key);
	return topic == NULL ? 0 : topic->members;
}

/* by_topic supplies the number of members, which the statistics by queue
 * lack. */
static void
add_cursors(const struct mq_stats *stats, const struct mq_stats *by_topic,
    bool json, struct mq_buf *out)
{
	const char *const columns[] = { "topic", "queue", "cursor", "end",
		"lag", age_column(json), "held", "members", "leases", "retries",
		"dead", "filter" };
	const bool filters = has_filters(stats);
	struct mq_listing listing = { columns, MQ_COUNT(columns) - !filters,
		.json = json };

	for (size_t i = 0; i < MQ_BUF_COUNT(&stats->lags, struct mq_lag); i++) {
		const struct mq_lag *const lag = &MQ_BUF_ITEMS(&stats->lags,
		    struct mq_lag)[i];

		mq_listing_text(&listing, lag->topic);
		mq_listing_number(&listing, lag->queue);
		add_offset(&listing, lag->cursor);
		mq_listing_number(&listing, lag->end);
		mq_listing_number(&listing, lag->messages);
		mq_listing_age(&listing, lag->age_us);
		mq_listing_flag(&listing, lag->members > 0);
		mq_listing_number(&listing, members_of(by_topic, lag));
		add_work(&listing, lag);
		if (filters)
			add_filter(&listing, lag);
	}
	mq_listing_render(&listing, out);
}

int
mq_add_group(struct mq *mq, const char *group, bool json, struct mq_buf *out,
    struct mq_error *missing, struct mq_error *e)
{
	struct mq_stats_options wanted = { .group = group };
	struct mq_stats topics = { 0 }, queues = { 0 };
	bool surveyed = mq_is_showable(mq_stats(mq, &wanted, &topics, e), e,
	    missing);

	wanted.by_queue = true;
	surveyed = surveyed &&
	    mq_is_showable(mq_stats(mq, &wanted, &queues, e), e, missing);
	if (surveyed)
		add_cursors(&queues, &topics, json, out);
	mq_stats_free(&topics);
	mq_stats_free(&queues);
	return surveyed ? 0 : -1;
}

int
mq_redrive_and_add(struct mq *mq, const char *group, bool json,
    struct mq_buf *out, struct mq_error *e)
{
	static const char *const columns[] = { "group", "redriven" };
	struct mq_listing listing = { columns, MQ_COUNT(columns),
		.json = true };
	uint64_t count = 0;

	if (mq_group_redrive(mq, group, &count, e) == -1) {
		if (count > 0)
			mq_error_suffix(e, "; %" PRIu64 " moved before that",
			    count);
		return -1;
	}
	if (json) {
		mq_listing_text(&listing, group);
		mq_listing_number(&listing, count);
		mq_listing_render(&listing, out);
	} else {
		mq_buf_printf(out, "%" PRIu64 "\n", count);
	}
	return 0;
}

void
mq_add_moves(const char *topic, const struct mq_buf *moves, bool json,
    struct mq_buf *out)
{
	static const char *const columns[] = { "topic", "queue", "old", "new",
		"lag" };
	struct mq_listing listing = { columns, MQ_COUNT(columns),
		.json = json };

	for (size_t i = 0; i < MQ_BUF_COUNT(moves, struct mq_cursor_move);
	     i++) {
		const struct mq_cursor_move *const move = &MQ_BUF_ITEMS(moves,
		    struct mq_cursor_move)[i];

		mq_listing_text(&listing, topic);
		mq_listing_number(&listing, move->queue);
		add_offset(&listing, move->from);
		mq_listing_number(&listing, move->to);
		mq_listing_number(&listing, move->end - move->to);
	}
	mq_listing_render(&listing, out);
}

int
mq_seek_and_add(struct mq *mq, const struct mq_seek_options *seek, bool json,
    struct mq_buf *out, struct mq_error *e)
{
	struct mq_buf moves = { 0 };
	const int rc = mq_group_seek(mq, seek, &moves, e);

	if (rc == 0)
		mq_add_moves(seek->topic, &moves, json, out);
	mq_buf_free(&moves);
	return rc;
}

static bool
parse_keyword(struct mq_bytes word, enum mq_seek_to *to)
{
	static const struct {
		const char *name;
		enum mq_seek_to to;
	} keywords[] = { { "earliest", MQ_SEEK_EARLIEST },
		{ "latest", MQ_SEEK_LATEST }, { "current", MQ_SEEK_CURRENT } };

	for (size_t i = 0; i < MQ_COUNT(keywords); i++)
		if (word.size == strlen(keywords[i].name) &&
		    strncasecmp(keywords[i].name, (const char *)word.data,
			word.size) == 0) {
			*to = keywords[i].to;
			return true;
		}
	return false;
}

int
mq_seek_parse(const char *text, struct mq_seek_options *seek,
    struct mq_error *e)
{
	const struct mq_bytes word = mq_trimmed(mq_bytes_of(text));
	const char *const start = (const char *)word.data;

	if (parse_keyword(word, &seek->to))
		return 0;
	if (strspn(start, DIGITS) >= word.size) {
		seek->to = MQ_SEEK_OFFSET;
		return mq_number_parse(start, 0, INT64_MAX, &seek->offset, e);
	}
	if ((start[0] == '-' || start[0] == '+') &&
	    1 + strspn(start + 1, DIGITS) == word.size)
		return mq_refuse(e, EX_USAGE,
		    "bad position '%.80s': a cursor is not moved by a count; give earliest, latest, an offset or a time",
		    text);
	seek->to = MQ_SEEK_TIME;
	if (mq_time_parse(text, mq_clock_wall_us(), &seek->time_us, e) == 0)
		return 0;
	mq_error_suffix(e, "; or give earliest, latest or an offset");
	return -1;
}
