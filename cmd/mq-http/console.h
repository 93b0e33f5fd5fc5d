/* Serving the web console, whose files are in console/. */
#ifndef MQ_HTTP_CONSOLE_H
#define MQ_HTTP_CONSOLE_H

#include "exchange.h"

/* The page needs a login, so that the browser asks for one at once.  The files
 * that it loads reveal nothing about the store, and need no login. */
step_fn console_page, console_file;

#endif
