/* Finding where the rows of CSV end, in text that arrives in pieces. */
#ifndef MQ_TEXT_CSV_H
#define MQ_TEXT_CSV_H

#include "base/buf.h"

struct mq_csv_row {
	size_t size;	 /* of its text, which keeps the CR of a CRLF */
	size_t length;	 /* with its line end */
	uint64_t breaks; /* line ends in its quoted cells */
};

enum mq_csv_state {
	MQ_CSV_PLAIN,
	MQ_CSV_QUOTED,
	MQ_CSV_CLOSED /* after a quote that may end a quoted cell */
};

/* How far the search has come in one row, so that no byte is searched twice.
 * All zeros at the start of a row. */
struct mq_csv {
	enum mq_csv_state state;
	size_t at;
	size_t cell; /* where the text after the last opening quote starts */
	size_t cell_end; /* where the text after the last closing one does */
	uint64_t breaks;
};

enum mq_csv_result {
	MQ_CSV_ROW,
	MQ_CSV_MORE, /* call again, with more text after the same */
	MQ_CSV_UNCLOSED
};

/* Is the delimiter a comma, a semicolon or a tab?  With others, as in logs,
 * quotes and spaces are only characters. */
static inline bool
mq_csv_has_delimiter(struct mq_bytes delimiter)
{
	return delimiter.size == 1 &&
	    (delimiter.data[0] == ',' || delimiter.data[0] == ';' ||
		delimiter.data[0] == '\t');
}

/* Refuse text whose first two lines are plainly divided by another of those
 * delimiters, as when a spreadsheet has saved it with semicolons. */
int mq_csv_check_delimiter(struct mq_bytes text, uint8_t delimiter,
    struct mq_error *e);

/* Find the end of the row that starts the text: LF, CRLF or CR outside quotes.
 * ended says that no text will follow; the result is then MQ_CSV_MORE only for
 * a last row that has no line end. */
enum mq_csv_result mq_csv_find_row(struct mq_csv *csv, struct mq_bytes text,
    uint8_t delimiter, bool ended, struct mq_csv_row *row);

#endif
