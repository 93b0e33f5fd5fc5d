/* Workarounds for jansson's limits, and advice for errors about JSON input. */
#ifndef MQ_TEXT_JSON_H
#define MQ_TEXT_JSON_H

#include "base/buf.h"

/* Advice for input that does not have one value on each line. */
#define MQ_JSON_LINES_ADVICE "give values one a line, as jq -c . prints them"
#define MQ_JSON_ARRAY_ADVICE \
	"give its items one a line, as jq -c '.[]' prints them"

/* Copy JSON text to out, with quotes around every integer of 19 digits or more.
 * jansson refuses integers beyond 63 bits, but as strings they keep their
 * digits. */
void mq_json_quote(struct mq_bytes text, struct mq_buf *out);

/* Fails if the text has more objects, arrays or values than any valid envelope
 * needs.  For such text, jansson uses up to 75 times its size in memory. */
int mq_json_check_structure(struct mq_bytes text, struct mq_error *e);

#endif
