/* A full-screen view on the terminal at standard output. */
#ifndef MQ_STAT_SCREEN_H
#define MQ_STAT_SCREEN_H

#include <termios.h>

#include "base/buf.h"

struct mq_screen {
	size_t rows, columns;
	bool utf8; /* the user's locale is UTF-8 */

	int stop_fd, signal_fd;
	bool has_keys; /* we read the keyboard, and saved has its old modes */
	struct termios saved;
};

enum mq_screen_event {
	MQ_SCREEN_DUE,
	MQ_SCREEN_REDRAW, /* the window's size may have changed */
	MQ_SCREEN_QUIT	  /* by a key or a signal */
};

bool mq_screen_possible(void);

/* Take over the terminal. Call mq_screen_close even if this fails. */
int mq_screen_open(struct mq_screen *screen, struct mq_error *e);
void mq_screen_close(struct mq_screen *screen);

/* Show lines, clipped to the window. The first line, and each that follows an
 * empty one, is drawn as a heading. */
int mq_screen_draw(const struct mq_screen *screen, struct mq_bytes lines,
    struct mq_error *e);

/* Wait for a key, a signal or deadline_us on the steady clock. Returns an enum
 * mq_screen_event, or -1. */
int mq_screen_wait(struct mq_screen *screen, int64_t deadline_us,
    struct mq_error *e);

#endif
