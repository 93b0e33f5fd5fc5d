/* Paths that were meant as something else, such as HOST:PORT or a ~ that no
 * shell expanded.  Creating them would put messages where nobody looks. */
#ifndef MQ_BASE_PATH_CHECK_H
#define MQ_BASE_PATH_CHECK_H

#include "base/error.h"

/* Each fails with EX_USAGE, saying what was probably meant and how to name such
 * a file on purpose.  An ordinary path costs no system call. */
int mq_store_path_check(const char *path, struct mq_error *e);
int mq_socket_path_check(const char *path, struct mq_error *e);

#endif
