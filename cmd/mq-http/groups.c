/* The routes that list, show, seek, redrive and delete groups. */
#include "base/text.h"
#include "params.h"
#include "report/group_rows.h"
#include "report/stats.h"
#include "routes.h"

int
route_groups(struct exchange *x, struct mq *mq, struct mq_error *e)
{
	static const struct mq_stats_options everything;
	struct params a = { x, .e = e };
	const char *const match = param_pattern(&a, "match");
	const uint64_t max = param_number(&a, "max", 1, INT64_MAX, UINT64_MAX);
	struct mq_stats stats = { 0 };
	struct mq_error missing = { 0 };
	struct mq_buf rows = { 0 };
	const bool surveyed = !a.failed &&
	    mq_is_showable(mq_stats(mq, &everything, &stats, e), e, &missing);

	if (surveyed) {
		struct mq_lag *const lags = MQ_BUF_ITEMS(&stats.lags,
		    struct mq_lag);
		size_t kept = 0;

		for (size_t i = 0; i < MQ_BUF_COUNT(&stats.lags, *lags); i++)
			if (match == NULL ||
			    mq_glob_matches(match, lags[i].group))
				lags[kept++] = lags[i];
		add_count_header(x, "MQ-Total", kept);
		stats.lags.size = (size_t)mq_min(kept, max) * sizeof(*lags);
		mq_add_groups(&stats, true, NULL, &rows);
	}
	mq_stats_free(&stats);
	return reply_rows(x, surveyed ? 0 : -1, &rows, &missing, e);
}

int
route_group(struct exchange *x, struct mq *mq, struct mq_error *e)
{
	struct mq_error missing = { 0 };
	struct mq_buf rows = { 0 };

	if (mq_name_check("group", x->name, e) == -1)
		return -1;
	return reply_rows(x,
	    mq_add_group(mq, x->name, true, &rows, &missing, e), &rows,
	    &missing, e);
}

static int
parse_position(const char *text, void *options, struct mq_error *e)
{
	return mq_seek_parse(text, options, e);
}

int
route_seek(struct exchange *x, struct mq *mq, struct mq_error *e)
{
	struct params a = { x, .e = e };
	struct mq_seek_options options = { x->name,
		.topic = param_required(&a, "topic") };
	const char *const to = param_required(&a, "to");
	struct mq_buf rows = { 0 };

	if (to != NULL)
		param_check(&a, "to",
		    parse_query_time(to, parse_position, &options, e));
	options.queue = param_queue(&a);
	options.dry_run = param_flag(&a, "dry-run");
	if (a.failed || mq_name_check("group", x->name, e) == -1 ||
	    mq_name_check("topic", options.topic, e) == -1)
		return -1;
	return reply_rows(x, mq_seek_and_add(mq, &options, true, &rows, e),
	    &rows, NULL, e);
}

int
route_redrive(struct exchange *x, struct mq *mq, struct mq_error *e)
{
	struct mq_buf rows = { 0 };

	if (mq_name_check("group", x->name, e) == -1)
		return -1;
	return reply_rows(x, mq_redrive_and_add(mq, x->name, true, &rows, e),
	    &rows, NULL, e);
}

int
route_group_delete(struct exchange *x, struct mq *mq, struct mq_error *e)
{
	if (mq_name_check("group", x->name, e) == -1 ||
	    mq_group_delete(mq, x->name, e) == -1)
		return -1;
	return reply_object(x, 200, json_pack("{ss}", "group", x->name), e);
}
