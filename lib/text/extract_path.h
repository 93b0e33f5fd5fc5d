/* Extracts a value from a JSON body by a path in jq's syntax: .a.b, .a[0] or
 * ."odd.name". */
#ifndef MQ_TEXT_EXTRACT_PATH_H
#define MQ_TEXT_EXTRACT_PATH_H

#include "text/extract_found.h"
#include "text/json_scan.h"

/* Zero this before the first use. */
struct mq_path {
	struct json_t *names; /* an array that owns the text of the steps */
	struct mq_buf steps;  /* of struct mq_json_step */
	struct mq_json_scan scan;
	struct mq_buf unquoted;
};

int mq_path_parse(struct mq_path *path, const char *spec, struct mq_error *e);
int mq_path_find(struct mq_path *path, struct mq_bytes text,
    struct mq_found *found, struct mq_error *e);

/* Fails if the input is pretty-printed JSON or one array of values, instead of
 * one value on each line, since the path would then match no line.  text is the
 * input from its first non-blank line. */
int mq_path_check_lines(struct mq_path *path, struct mq_bytes text,
    struct mq_error *e);
void mq_path_free(struct mq_path *path);

#endif
