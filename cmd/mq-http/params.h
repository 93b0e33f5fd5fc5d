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
const char *ask_text(struct asking *a, const char *name);
const char *ask_needed(struct asking *a, const char *name);
bool ask_flag(struct asking *a, const char *name);
uint64_t ask_number(struct asking *a, const char *name, uint64_t min,
    uint64_t max, uint64_t number);
int64_t ask_duration(struct asking *a, const char *name, int64_t min_us,
    int64_t max_us, int64_t us);
int64_t ask_time(struct asking *a, const char *name, int64_t us);
uint32_t ask_queue(struct asking *a);

/* The same for a name or a glob, which is checked. */
const char *ask_pattern(struct asking *a, const char *name);

/* From key, tag and header.  The caller frees the two buffers. */
struct mq_filter ask_filter(struct asking *a, struct mq_buf *tags,
    struct mq_buf *headers);

/* Parse a parameter that may be a time.  In a query a + that was not escaped
 * has become a blank, which is taken for a + again where only that fits. */
typedef int time_parse_fn(const char *text, void *result, struct mq_error *e);
int parse_query_time(const char *text, time_parse_fn *parse, void *result,
    struct mq_error *e);

/* Note the outcome of parsing that parameter. */
void ask_check(struct asking *a, const char *name, int rc);

/* Run the work with a handle that has the user's rights.  The second is for
 * work that only looks, and does not wait for a failover. */
typedef int work_fn(struct exchange *, struct mq *, struct mq_error *);
int with_store(struct exchange *x, work_fn *work, struct mq_error *e);
int with_figures(struct exchange *x, work_fn *work, struct mq_error *e);

/* Reply 200 with rows, unless making them ended with an rc of -1, and free
 * them.  missing is as for mq_is_showable, or NULL. */
int reply_rows(struct exchange *x, int rc, struct mq_buf *rows,
    const struct mq_error *missing, struct mq_error *e);

/* It takes the object, which is NULL if it could not be made. */
int reply_object(struct exchange *x, unsigned int status, json_t *object,
    struct mq_error *e);

/* The objects of JSON Lines; NULL if they cannot be had. */
json_t *array_of_rows(const struct mq_buf *rows);

/* Add a header to the reply. */
void tell_count(struct exchange *x, const char *header, uint64_t count);
void tell_missing(struct exchange *x, const struct mq_error *missing);

#endif
