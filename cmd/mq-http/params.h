/* What the routes share: their parameters, a handle, and replies of rows. */
#ifndef MQ_HTTP_PARAMS_H
#define MQ_HTTP_PARAMS_H

#include <jansson.h>

#include "exchange.h"

#define TYPE_JSON "application/json"
#define TYPE_ROWS "application/x-ndjson"

#define JOINED_LINES_HINT \
	"curl -d removes a file's line ends, so use --data-binary"

/* Of a long poll. */
#define WAIT_MAX_US (300 * MQ_SECOND)

/* Reads a request's parameters.  The first that is bad sets failed and fills
 * the error, so a route tests once, after its last. */
struct asking {
	const struct exchange *exchange;
	struct mq_error *e;
	bool failed;
};

/* Each returns the fallback, or NULL or false, if the parameter is absent. */
const char *ask_text(struct asking *, const char *name);
const char *ask_needed(struct asking *, const char *name);
bool ask_flag(struct asking *, const char *name);
uint64_t ask_number(struct asking *, const char *name, uint64_t min,
    uint64_t max, uint64_t fallback);
int64_t ask_duration(struct asking *, const char *name, int64_t min_us,
    int64_t max_us, int64_t fallback_us);
int64_t ask_time(struct asking *, const char *name, int64_t fallback_us);
uint32_t ask_queue(struct asking *);

/* The same for a name or a glob, which is checked. */
const char *ask_pattern(struct asking *, const char *name);

/* From key, tag and header.  The caller frees the two buffers. */
struct mq_filter ask_filter(struct asking *, struct mq_buf *tags,
    struct mq_buf *headers);

/* Parse a parameter that may be a time.  In a query a + that was not escaped
 * has become a blank, which is taken for a + again where only that fits. */
typedef int time_parse_fn(const char *text, void *result, struct mq_error *e);
int parse_query_time(const char *text, time_parse_fn *parse, void *result,
    struct mq_error *e);

/* Note the outcome of parsing that parameter. */
void ask_check(struct asking *, const char *name, int rc);

/* Run the work with a handle that has the user's rights.  The second is for
 * work that only looks, and does not wait for a failover. */
typedef int work_fn(struct exchange *, struct mq *, struct mq_error *);
int with_store(struct exchange *, work_fn *, struct mq_error *);
int with_figures(struct exchange *, work_fn *, struct mq_error *);

/* Reply 200 with rows, unless making them ended with an rc of -1, and free
 * them.  missing is as for mq_is_showable, or NULL. */
int reply_rows(struct exchange *, int rc, struct mq_buf *,
    const struct mq_error *missing, struct mq_error *);

/* It takes the object, which is NULL if it could not be made. */
int reply_object(struct exchange *, unsigned int status, json_t *,
    struct mq_error *);

/* The objects of JSON Lines; NULL if they cannot be had. */
json_t *array_of_rows(const struct mq_buf *);

/* Add a header to the reply. */
void tell_count(struct exchange *x, const char *header, uint64_t count);
void tell_missing(struct exchange *, const struct mq_error *missing);

#endif
