/* Finds where CSV rows end, in text that arrives in pieces. */
#ifndef MQ_TEXT_CSV_H
#define MQ_TEXT_CSV_H

#include "base/buf.h"

struct mq_csv_row {
	size_t size;	 /* without the line end, except the CR of a CRLF */
	size_t length;	 /* including the line end */
	uint64_t breaks; /* number of line ends inside quoted cells */
};

enum mq_csv_state {
	MQ_CSV_PLAIN,
	MQ_CSV_QUOTED,
	MQ_CSV_CLOSED /* after a quote that may end a quoted cell */
};

/* The state of the search within one row, kept so that more text can arrive
 * without the row being searched again.  All zeros at the start of a row. */
struct mq_csv {
	enum mq_csv_state state;
	size_t at;
	size_t cell;	 /* index just past the last opening quote */
	size_t cell_end; /* index just past the last closing quote */
	uint64_t breaks;
};

enum mq_csv_result {
	MQ_CSV_ROW,
	MQ_CSV_MORE, /* call again with more text appended */
	MQ_CSV_UNCLOSED
};

/* Is the delimiter a comma, a semicolon or a tab?  Only then do CSV's rules
 * apply.  With other delimiters, as in logs, quotes and spaces are ordinary
 * characters. */
static inline bool
mq_csv_has_delimiter(struct mq_bytes delimiter)
{
	return delimiter.size == 1 &&
	    (delimiter.data[0] == ',' || delimiter.data[0] == ';' ||
		delimiter.data[0] == '\t');
}

/* Fails if the first two lines clearly use a different CSV delimiter, as when a
 * spreadsheet has saved the file with semicolons. */
int mq_csv_check_delimiter(struct mq_bytes text, uint8_t delimiter,
    struct mq_error *e);

/* Find the end of the first row of the text: an LF, CRLF or CR outside quotes.
 * "ended" says that no more text will follow.  In that case MQ_CSV_MORE means
 * that the last row has no line end. */
enum mq_csv_result mq_csv_find_row(struct mq_csv *csv, struct mq_bytes text,
    uint8_t delimiter, bool ended, struct mq_csv_row *row);

#endif
