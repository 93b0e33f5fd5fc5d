/* jansson keeps only the value of a number, and refuses one past 63 bits.  A
 * number that is to keep its spelling is therefore handed to it as a string. */
#ifndef MQ_TEXT_JSON_H
#define MQ_TEXT_JSON_H

#include "base/buf.h"

/* For input that is not one value a line. */
#define MQ_JSON_LINES_ADVICE "give values one a line, as jq -c . prints them"
#define MQ_JSON_ARRAY_ADVICE \
	"give its items one a line, as jq -c '.[]' prints them"

/* Add JSON text to out, with quotes round the integers that may not fit. */
void mq_json_quote(struct mq_bytes text, struct mq_buf *out);

/* jansson takes up to 75 times the size of text that is all structure.  Refuse
 * what has more of that than the largest envelope could need. */
int mq_json_check_structure(struct mq_bytes text, struct mq_error *e);

#endif
