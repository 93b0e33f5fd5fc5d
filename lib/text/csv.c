/* A quote opens a quoted cell only if it is the cell's first character, apart
 * from spaces.  If other text follows the closing quote, as in `"Hi" she said`,
 * the cell is treated as plain text after all.  The exception is a cell that
 * has already spanned lines: then a quote must have been left open, and going
 * on would join rows by mistake. */
#include "text/csv.h"

#include "base/lines.h"
#include "base/text.h"

typedef uint8_t byte_vector __attribute__((vector_size(16)));

int
mq_csv_check_delimiter(struct mq_bytes text, uint8_t delimiter,
    struct mq_error *e)
{
	const struct mq_bytes first = mq_lines_split_one(&text, '\n');
	const struct mq_bytes second = mq_lines_split_one(&text, '\n');
	const size_t quotes = mq_lines_count(first, '"');

	/* A line that is a single quoted cell, or that starts one, may contain
	 * any delimiter. */
	if (mq_lines_count(first, delimiter) > 0 || quotes == 2 ||
	    quotes % 2 == 1)
		return 0;
	for (const char *other = ",;\t"; *other != '\0'; other++) {
		const size_t count = mq_lines_count(first, (uint8_t)*other);

		if (count == mq_lines_count(second, (uint8_t)*other) &&
		    count > mq_lines_count(second, delimiter))
			return mq_refuse(e, EX_DATAERR,
			    "its fields are separated by another delimiter; "
			    "give -d '%s'",
			    *other == '\t' ? "\\t" : (char[]){ *other, '\0' });
	}
	return 0;
}

/* The index of the next quote, CR or LF, or text.size if there is none.  Every
 * input byte passes through here, so this tests 16 at a time. */
static inline size_t
find_special(struct mq_bytes text, size_t at)
{
	for (; at + sizeof(byte_vector) <= text.size;
	     at += sizeof(byte_vector)) {
		uint64_t hits[2];
		byte_vector bytes;

		memcpy(&bytes, text.data + at, sizeof(bytes));
		bytes = (byte_vector)((bytes == '"') | (bytes == '\r') |
		    (bytes == '\n'));
		memcpy(hits, &bytes, sizeof(hits));
		if ((hits[0] | hits[1]) == 0)
			continue;
		if (hits[0] != 0)
			return at +
			    (size_t)__builtin_ctzll(le64toh(hits[0])) / 8;
		return at + 8 + (size_t)__builtin_ctzll(le64toh(hits[1])) / 8;
	}
	while (at < text.size && text.data[at] != '"' &&
	    text.data[at] != '\r' && text.data[at] != '\n')
		at++;
	return at;
}

static bool
starts_cell(struct mq_bytes text, size_t at, uint8_t delimiter)
{
	while (at > 0 && text.data[at - 1] == ' ')
		at--;
	return at == 0 || text.data[at - 1] == delimiter ||
	    mq_without_bom(mq_bytes_at(text.data, at)).size == 0;
}

/* Process one byte that follows a possible closing quote.  Returns false if it
 * shows that a quote was left open. */
static bool
step_after_quote(struct mq_csv *csv, struct mq_bytes text, uint8_t delimiter)
{
	const uint8_t byte = text.data[csv->at];

	if (byte == '"' && csv->at == csv->cell_end) {
		csv->state = MQ_CSV_QUOTED;
		csv->at++;
	} else if (byte == ' ') {
		csv->at++;
	} else if (byte == delimiter || byte == '\r' || byte == '\n') {
		csv->state = MQ_CSV_PLAIN;
	} else {
		for (size_t at = csv->cell; at < csv->at; at++)
			if (text.data[at] == '\r' || text.data[at] == '\n')
				return false;
		csv->state = MQ_CSV_PLAIN;
		csv->at = csv->cell;
	}
	return true;
}

/* Finish the row.  csv->at must be on a CR or LF outside quotes. */
static enum mq_csv_result
end_row(struct mq_csv *csv, struct mq_bytes text, bool ended,
    struct mq_csv_row *row)
{
	size_t end = csv->at;

	/* Python on Windows writes CR CR LF unless it is told otherwise. */
	while (end < text.size && end < csv->at + 2 && text.data[end] == '\r')
		end++;
	if (end == text.size && !ended)
		return MQ_CSV_MORE;
	if (end == text.size || text.data[end] != '\n')
		end = csv->at;
	*row = (struct mq_csv_row){ end, end + 1, csv->breaks };
	*csv = (struct mq_csv){ 0 };
	return MQ_CSV_ROW;
}

enum mq_csv_result
mq_csv_find_row(struct mq_csv *csv, struct mq_bytes text, uint8_t delimiter,
    bool ended, struct mq_csv_row *row)
{
	while (csv->at < text.size) {
		size_t at;

		if (csv->state == MQ_CSV_CLOSED) {
			if (!step_after_quote(csv, text, delimiter))
				return MQ_CSV_UNCLOSED;
			continue;
		}
		at = csv->at = find_special(text, csv->at);
		if (at == text.size)
			break;
		if (text.data[at] != '"' && csv->state == MQ_CSV_PLAIN)
			return end_row(csv, text, ended, row);
		csv->at++;
		if (text.data[at] != '"') {
			csv->breaks += text.data[at] == '\r' ||
			    text.data[at - 1] != '\r';
		} else if (csv->state == MQ_CSV_QUOTED) {
			csv->state = MQ_CSV_CLOSED;
			csv->cell_end = csv->at;
		} else if (starts_cell(text, at, delimiter)) {
			csv->state = MQ_CSV_QUOTED;
			csv->cell = csv->at;
		}
	}
	return ended && csv->state == MQ_CSV_QUOTED ? MQ_CSV_UNCLOSED :
						      MQ_CSV_MORE;
}
