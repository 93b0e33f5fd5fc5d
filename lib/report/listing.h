/* Listings: an aligned table, or with -j a JSON object for each row. */
#ifndef MQ_REPORT_LISTING_H
#define MQ_REPORT_LISTING_H

#include "base/buf.h"

#define MQ_COLUMNS_MAX 16

/* All zeros but for the first four.  Cells are added row by row. */
struct mq_listing {
	const char *const *columns; /* their names in JSON */
	size_t column_count;
	bool json;
	const char *type; /* if set, the first member of each object */

	struct mq_buf text; /* lines of JSON, or cells with a NUL after each */
	struct json_t *row;
	size_t column;
	bool numeric[MQ_COLUMNS_MAX];
};

/* NULL is "-" in a table and null in JSON. */
void mq_listing_text(struct mq_listing *listing, const char *text);
void mq_listing_number(struct mq_listing *listing, uint64_t number);
void mq_listing_flag(struct mq_listing *listing, bool flag);

/* These are exact in JSON, as bytes, a number, seconds and RFC 3339, and are
 * rounded in a table.  A time of MQ_NEVER is absent. */
void mq_listing_size(struct mq_listing *listing, uint64_t bytes);
void mq_listing_rate(struct mq_listing *listing, double rate);
void mq_listing_age(struct mq_listing *listing, int64_t us);
void mq_listing_latency(struct mq_listing *listing, int64_t us);
void mq_listing_time(struct mq_listing *listing, int64_t us);

/* Add what mq_listing_print would print to out, and free it. */
void mq_listing_render(struct mq_listing *listing, struct mq_buf *out);

/* Print it and free it.  With no rows, nothing is printed. */
int mq_listing_print(struct mq_listing *listing, struct mq_error *e);

/* Print rows, unless making them ended with an rc of -1, and free them. */
int mq_print_rows(int rc, struct mq_buf *out, struct mq_error *e);

/* After a listing has returned rc: is there something to show?  If it lacks a
 * broker group, that is kept in *missing, whose status is otherwise left. */
bool mq_is_showable(int rc, const struct mq_error *e, struct mq_error *missing);

/* After showing it, with the outcome rc: fail if it lacked one. */
int mq_unless_missing(int rc, const struct mq_error *missing,
    struct mq_error *e);

#endif
