#include "report/listing.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>

#include "base/text.h"
#include "base/timestamp.h"
#include "cli/cli.h"
#include "report/human.h"

static int
add_json(const char *text, size_t size, void *buf)
{
	mq_buf_add(buf, text, size);
	return 0;
}

/* Add a cell to the current JSON row.  Takes ownership of value, which is NULL
 * if creating it failed. */
static void
add_member(struct mq_listing *listing, json_t *value)
{
	if (listing->column == 0)
		listing->row = json_pack("{s:s*}", "type", listing->type);
	if (json_object_set_new(listing->row, listing->columns[listing->column],
		value) == -1)
		listing->text.failed = true;
	if (++listing->column < listing->column_count)
		return;
	if (json_dump_callback(listing->row, add_json, &listing->text,
		JSON_COMPACT | JSON_REAL_PRECISION(15)) == -1)
		listing->text.failed = true;
	mq_buf_add(&listing->text, "\n", 1);
	json_decref(listing->row);
	listing->row = NULL;
	listing->column = 0;
}

static size_t
next_column(const struct mq_listing *listing, size_t column)
{
	return column + 1 < listing->column_count ? column + 1 : 0;
}

static void
add_cell(struct mq_listing *listing, const char *text, bool numeric)
{
	mq_buf_add_escaped(&listing->text, mq_bytes_of(text));
	mq_buf_add(&listing->text, "", 1);
	listing->numeric[listing->column] |= numeric;
	listing->column = next_column(listing, listing->column);
}

void
mq_listing_text(struct mq_listing *listing, const char *text)
{
	if (listing->json)
		add_member(listing,
		    text == NULL ? json_null() : json_string(text));
	else
		add_cell(listing, text == NULL ? "-" : text, false);
}

void
mq_listing_number(struct mq_listing *listing, uint64_t number)
{
	char text[24];

	(void)snprintf(text, sizeof(text), "%" PRIu64, number);
	if (listing->json)
		add_member(listing, json_integer((json_int_t)number));
	else
		add_cell(listing, text, true);
}

void
mq_listing_flag(struct mq_listing *listing, bool flag)
{
	if (listing->json)
		add_member(listing, json_boolean(flag));
	else
		add_cell(listing, flag ? "yes" : "no", false);
}

void
mq_listing_size(struct mq_listing *listing, uint64_t bytes)
{
	if (listing->json)
		mq_listing_number(listing, bytes);
	else
		add_cell(listing, mq_human_size(bytes).text, true);
}

void
mq_listing_rate(struct mq_listing *listing, double rate)
{
	if (listing->json)
		add_member(listing, json_real(rate));
	else
		add_cell(listing, mq_human_rate(rate).text, true);
}

void
mq_listing_age(struct mq_listing *listing, int64_t us)
{
	if (listing->json)
		add_member(listing, json_real((double)us / MQ_SECOND));
	else
		add_cell(listing, mq_human_age(us).text, true);
}

void
mq_listing_latency(struct mq_listing *listing, int64_t us)
{
	if (listing->json)
		mq_listing_age(listing, us);
	else
		add_cell(listing, mq_human_latency(us).text, true);
}

void
mq_listing_time(struct mq_listing *listing, int64_t us)
{
	char text[MQ_TIME_TEXT_SIZE];
	char *const fraction = text + strlen("2026-12-25T10:00:00");

	(void)mq_time_format(us, text);
	if (!listing->json)
		memcpy(fraction, "Z", 2);
	mq_listing_text(listing, us == MQ_NEVER ? NULL : text);
}

static void
lay_out(const struct mq_listing *listing, const struct mq_buf *cells,
    struct mq_buf *out)
{
	size_t widths[MQ_COLUMNS_MAX] = { 0 }, column = 0;
	const char *cell = NULL;

	for (; (cell = mq_names_next(cells, cell)) != NULL;
	     column = next_column(listing, column))
		widths[column] = (size_t)mq_max(widths[column],
		    mq_human_width(cell));
	for (; (cell = mq_names_next(cells, cell)) != NULL;
	     column = next_column(listing, column)) {
		const bool last = column + 1 == listing->column_count;
		const int pad = (int)(widths[column] - mq_human_width(cell));

		if (listing->numeric[column])
			mq_buf_printf(out, "%*s%s", pad, "", cell);
		else
			mq_buf_printf(out, "%s%*s", cell, last ? 0 : pad, "");
		mq_buf_printf(out, "%s", last ? "\n" : "  ");
	}
}

static void
make_table(struct mq_listing *listing)
{
	struct mq_buf cells = { .failed = listing->text.failed };

	for (size_t i = 0; i < listing->column_count; i++) {
		for (const char *c = listing->columns[i]; *c != '\0'; c++)
			mq_buf_printf(&cells, "%c",
			    *c == '_' ? '-' : toupper(*c));
		mq_buf_add(&cells, "", 1);
	}
	mq_buf_add_bytes(&cells, mq_buf_bytes(&listing->text));
	mq_buf_clear(&listing->text);
	if (!(listing->text.failed = cells.failed))
		lay_out(listing, &cells, &listing->text);
	mq_buf_free(&cells);
}

static void
free_listing(struct mq_listing *listing)
{
	json_decref(listing->row);
	listing->row = NULL;
	mq_buf_free(&listing->text);
}

void
mq_listing_render(struct mq_listing *listing, struct mq_buf *out)
{
	if (!listing->json && listing->text.size > 0)
		make_table(listing);
	mq_buf_add_bytes(out, mq_buf_bytes(&listing->text));
	out->failed |= listing->text.failed;
	free_listing(listing);
}

int
mq_listing_print(struct mq_listing *listing, struct mq_error *e)
{
	int rc;

	if (!listing->json && listing->text.size > 0)
		make_table(listing);
	if ((rc = mq_buf_check(&listing->text, e)) == 0)
		rc = mq_cli_print(mq_buf_bytes(&listing->text), e);
	free_listing(listing);
	return rc;
}

int
mq_print_rows(int rc, struct mq_buf *out, struct mq_error *e)
{
	if (rc == 0 && (rc = mq_buf_check(out, e)) == 0)
		rc = mq_cli_print(mq_buf_bytes(out), e);
	mq_buf_free(out);
	return rc;
}

bool
mq_is_showable(int rc, const struct mq_error *e, struct mq_error *missing)
{
	if (rc == -1 && e->code == EHOSTDOWN && missing->status == 0)
		*missing = *e;
	return rc != -1 || e->code == EHOSTDOWN;
}

int
mq_unless_missing(int rc, const struct mq_error *missing, struct mq_error *e)
{
	if (rc == -1 || missing->status == 0)
		return rc;
	*e = *missing;
	mq_error_prefix(e, "the listing is incomplete");
	return -1;
}
