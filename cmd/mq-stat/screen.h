/* A terminal on standard output, taken over for a view that is redrawn. */
#ifndef MQ_STAT_SCREEN_H
#define MQ_STAT_SCREEN_H

#include <termios.h>

#include "base/buf.h"

struct mq_screen {
	size_t rows, columns;
	bool utf8; /* the user's locale is */

	int stop_fd, signal_fd;
	bool has_keys; /* and saved is how the keyboard was */
	struct termios saved;
};

enum mq_screen_event {
	MQ_SCREEN_DUE,
	MQ_SCREEN_REDRAW, /* perhaps at another size */
	MQ_SCREEN_QUIT	  /* by a key, or a signal for mq_stop_raise */
};

bool mq_screen_possible(void);

/* Close it even if opening fails. */
int mq_screen_open(struct mq_screen *screen, struct mq_error *e);
void mq_screen_close(struct mq_screen *screen);

/* Show these lines, cut to the window.  The first, and each that follows an
 * empty one, is a heading. */
int mq_screen_draw(const struct mq_screen *screen, struct mq_bytes lines,
    struct mq_error *e);

/* Returns an event, at the latest by the steady deadline. */
int mq_screen_wait(struct mq_screen *screen, int64_t deadline_us,
    struct mq_error *e);

#endif
