/* Detects a store or socket path that was meant as something else, such as
 * HOST:PORT or a ~ that no shell expanded.  Creating such a path would put
 * messages where nobody looks for them. */
#ifndef MQ_BASE_PATH_CHECK_H
#define MQ_BASE_PATH_CHECK_H

#include "base/error.h"

/* Both functions fail with EX_USAGE, and the message says what was probably
 * meant and how to use such a name on purpose.  Checking an ordinary path makes
 * no system call. */
int mq_store_path_check(const char *path, struct mq_error *e);
int mq_socket_path_check(const char *path, struct mq_error *e);

#endif
