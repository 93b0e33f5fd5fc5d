/* A member of a JSON body, named as in jq: .a.b, .a[0] or ."odd.name". */
#ifndef MQ_TEXT_EXTRACT_PATH_H
#define MQ_TEXT_EXTRACT_PATH_H

#include "text/extract_found.h"
#include "text/json_scan.h"

/* All zeros to begin. */
struct mq_path {
	struct json_t *names; /* an array that owns the text of the steps */
	struct mq_buf steps;  /* of struct mq_json_step */
	struct mq_json_scan scan;
	struct mq_buf unquoted;
};

int mq_path_parse(struct mq_path *path, const char *spec, struct mq_error *e);
int mq_path_find(struct mq_path *path, struct mq_bytes text,
    struct mq_found *found, struct mq_error *e);

/* Refuse input that is not one value a line, in which the path would be found
 * in no line: pretty-printed JSON, or an array of the values.  text is the
 * input from its first line that is not blank. */
int mq_path_check_lines(struct mq_path *path, struct mq_bytes text,
    struct mq_error *e);
void mq_path_free(struct mq_path *path);

#endif
