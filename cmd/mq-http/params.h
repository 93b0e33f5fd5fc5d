/*
 * Helpers for routes: parsing query parameters, and replying with JSON.
 */
#ifndef MQ_HTTP_PARAMS_H
#define MQ_HTTP_PARAMS_H

#include <jansson.h>

#include "exchange.h"

#define TYPE_ROWS "application/x-ndjson"

#define JOINED_LINES_HINT \
	"curl -d removes a file's line ends, so use --data-binary"

/* The longest wait of a long poll. */
#define WAIT_MAX_US (300 * MQ_SECOND)

/* A reader of query parameters.  The first bad parameter sets failed and fills
 * the error, so a route need only check once, after reading them all. */
struct params {
	const struct exchange *exchange;
	struct mq_error *e;
	bool failed;
};

/* If the parameter is absent, these return their last argument, or NULL, false
 * or MQ_ANY_QUEUE.  For param_required, absence is a failure. */
const char *param_text(struct params *a, const char *name);
const char *param_required(struct params *a, const char *name);
bool param_flag(struct params *a, const char *name);
uint64_t param_number(struct params *a, const char *name, uint64_t min,
    uint64_t max, uint64_t number);
int64_t param_duration(struct params *a, const char *name, int64_t min_us,
    int64_t max_us, int64_t us);
int64_t param_time(struct params *a, const char *name, int64_t us);
uint32_t param_queue(struct params *a);

/* Like param_text, but check that the value is a valid name or glob. */
const char *param_pattern(struct params *a, const char *name);

/* Build a filter from the parameters key, tag and header.  The caller frees the
 * two buffers. */
struct mq_filter param_filter(struct params *a, struct mq_buf *tags,
    struct mq_buf *headers);

/* Parse a parameter that may be a time.  An unescaped + in a query arrives as a
 * blank, so a blank is read as + where only that makes sense. */
typedef int time_parse_fn(const char *text, void *result, struct mq_error *e);
int parse_query_time(const char *text, time_parse_fn *parse, void *result,
    struct mq_error *e);

/* Record the result of parsing a parameter.  If rc is -1, the parameter's name
 * is put before the error. */
void param_check(struct params *a, const char *name, int rc);

/* Reply 200 with JSON Lines, unless rc, the result of making them, is -1.
 * Frees rows either way.  missing is as for mq_is_showable, or NULL. */
int reply_rows(struct exchange *x, int rc, struct mq_buf *rows,
    const struct mq_error *missing, struct mq_error *e);

/* Reply with a JSON object, and release it.  NULL is reported as out of
 * memory. */
int reply_object(struct exchange *x, unsigned int status, json_t *object,
    struct mq_error *e);

/* Parse JSON Lines into an array.  Returns NULL on failure. */
json_t *array_of_rows(const struct mq_buf *rows);

/* Add a header to the reply: a number, or MQ-Incomplete if missing is set. */
void add_count_header(struct exchange *x, const char *header, uint64_t count);
void add_incomplete_header(struct exchange *x, const struct mq_error *missing);

#endif
