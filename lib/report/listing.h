/* A listing is printed as an aligned table or, with -j, as one JSON object for
 * each row. */
#ifndef MQ_REPORT_LISTING_H
#define MQ_REPORT_LISTING_H

#include "base/buf.h"

#define MQ_COLUMNS_MAX 16

/* Set the first four members and zero the rest.  Then add the cells row by
 * row. */
struct mq_listing {
	/* Names as in JSON; a table capitalizes them. */
	const char *const *columns;
	size_t column_count;
	bool json;
	const char *type; /* if set, each object starts with this "type" */

	struct mq_buf text; /* lines of JSON, or cells with a NUL after each */
	struct json_t *row;
	size_t column;
	bool numeric[MQ_COLUMNS_MAX];
};

/* NULL is "-" in a table and null in JSON. */
void mq_listing_text(struct mq_listing *listing, const char *text);
void mq_listing_number(struct mq_listing *listing, uint64_t number);
void mq_listing_flag(struct mq_listing *listing, bool flag);

/* A table rounds these values.  JSON has them exactly: sizes in bytes, ages and
 * latencies in seconds, and times in RFC 3339 form.  A time of MQ_NEVER is
 * shown like NULL text. */
void mq_listing_size(struct mq_listing *listing, uint64_t bytes);
void mq_listing_rate(struct mq_listing *listing, double rate);
void mq_listing_age(struct mq_listing *listing, int64_t us);
void mq_listing_latency(struct mq_listing *listing, int64_t us);
void mq_listing_time(struct mq_listing *listing, int64_t us);

/* Add the listing's text to out, and free the listing. */
void mq_listing_render(struct mq_listing *listing, struct mq_buf *out);

/* Print the listing and free it.  A listing with no rows prints nothing. */
int mq_listing_print(struct mq_listing *listing, struct mq_error *e);

/* Print out if rc, the result of building it, is 0.  Always frees out. */
int mq_print_rows(int rc, struct mq_buf *out, struct mq_error *e);

/* Given the result rc of a request for a listing's data, is there anything to
 * show?  That is so on success, and also if a broker group was down
 * (EHOSTDOWN), which leaves partial data.  The first such error is saved in
 * *missing, whose status must start as 0. */
bool mq_is_showable(int rc, const struct mq_error *e, struct mq_error *missing);

/* Call this after showing a listing, with the result rc.  It fails if
 * mq_is_showable saved an error in *missing, and otherwise returns rc. */
int mq_unless_missing(int rc, const struct mq_error *missing,
    struct mq_error *e);

#endif
