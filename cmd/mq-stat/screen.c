#include "screen.h"

#include <sys/ioctl.h>
#include <sys/signalfd.h>

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/io.h"
#include "cli/cli.h"
#include "cli/stop.h"
#include "report/human.h"

/* Switch to the alternate screen, with no cursor and no wrapping; and back. */
#define ENTER "\033[?1049h\033[?25l\033[?7l"
#define LEAVE "\033[m\033[?7h\033[?25h\033[?1049l"
#define BOLD "\033[1m"
#define PLAIN "\033[m"
#define ERASE_LINE "\033[K"

bool
mq_screen_possible(void)
{
	const char *const term = getenv("TERM");

	return isatty(STDOUT_FILENO) && term != NULL &&
	    strcmp(term, "dumb") != 0;
}

/* Go by the locale's name, because the locale itself may not be installed. */
static bool
locale_is_utf8(void)
{
	static const char *const variables[] = { "LC_ALL", "LC_CTYPE", "LANG" };

	for (size_t i = 0; i < MQ_COUNT(variables); i++) {
		const char *const name = getenv(variables[i]);

		if (name != NULL && name[0] != '\0')
			return strcasestr(name, "UTF-8") != NULL ||
			    strcasestr(name, "utf8") != NULL;
	}
	return false;
}

static void
read_window_size(struct mq_screen *screen)
{
	struct winsize size;

	if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == -1 || size.ws_row == 0 ||
	    size.ws_col == 0)
		size = (struct winsize){ .ws_row = 24, .ws_col = 80 };
	screen->rows = size.ws_row;
	screen->columns = size.ws_col;
}

/* Take over the terminal. A background job leaves the keyboard alone. */
static int
enter_screen(struct mq_screen *screen, struct mq_error *e)
{
	if (tcgetpgrp(STDIN_FILENO) == getpgrp() &&
	    tcgetattr(STDIN_FILENO, &screen->saved) == 0) {
		struct termios quiet = screen->saved;

		quiet.c_lflag &= ~(tcflag_t)(ECHO | ICANON);
		quiet.c_cc[VMIN] = 1;
		quiet.c_cc[VTIME] = 0;
		screen->has_keys = tcsetattr(STDIN_FILENO, TCSANOW, &quiet) ==
		    0;
	}
	read_window_size(screen);
	return mq_cli_print(mq_bytes_of(ENTER), e);
}

/* Restore the terminal. Errors are ignored: they mean that it has gone. */
static void
leave_screen(struct mq_screen *screen)
{
	(void)mq_write_all(STDOUT_FILENO, mq_bytes_of(LEAVE));
	if (screen->has_keys)
		(void)tcsetattr(STDIN_FILENO, TCSANOW, &screen->saved);
	screen->has_keys = false;
}

int
mq_screen_open(struct mq_screen *screen, struct mq_error *e)
{
	sigset_t signals;

	*screen = (struct mq_screen){ .utf8 = locale_is_utf8(),
		.signal_fd = -1 };
	if ((screen->stop_fd = mq_stop_catch(e)) == -1)
		return -1;
	if (sigemptyset(&signals) == -1 ||
	    sigaddset(&signals, SIGWINCH) == -1 ||
	    sigaddset(&signals, SIGTSTP) == -1 ||
	    sigaddset(&signals, SIGQUIT) == -1 ||
	    sigprocmask(SIG_BLOCK, &signals, NULL) == -1 ||
	    (screen->signal_fd = signalfd(-1, &signals, SFD_CLOEXEC)) == -1)
		return mq_fail(e, errno, "catch signals");
	return enter_screen(screen, e);
}

void
mq_screen_close(struct mq_screen *screen)
{
	if (screen->signal_fd != -1)
		leave_screen(screen);
	mq_close_fd(&screen->signal_fd);
}

/* Each row is erased and redrawn in turn, all in one write, to avoid
 * flicker. */
int
mq_screen_draw(const struct mq_screen *screen, struct mq_bytes lines,
    struct mq_error *e)
{
	struct mq_buf out = { 0 };
	bool heading = true;
	int rc;

	for (size_t row = 1; row <= screen->rows; row++) {
		const uint8_t *const end = memchr(lines.data, '\n', lines.size);
		const size_t size = end == NULL ? 0 :
						  (size_t)(end - lines.data);

		mq_buf_printf(&out, "\033[%zuH" ERASE_LINE "%s", row,
		    heading ? BOLD : "");
		mq_buf_add_bytes(&out,
		    mq_human_clip(mq_bytes_at(lines.data, size),
			screen->columns));
		mq_buf_printf(&out, "%s", heading ? PLAIN : "");
		heading = end == lines.data;
		if (end != NULL)
			lines = mq_bytes_at(end + 1, lines.size - size - 1);
	}
	if ((rc = mq_buf_check(&out, e)) == 0)
		rc = mq_cli_print(mq_buf_bytes(&out), e);
	mq_buf_free(&out);
	return rc;
}

static int
handle_signal(struct mq_screen *screen, struct mq_error *e)
{
	struct signalfd_siginfo info;

	if (read(screen->signal_fd, &info, sizeof(info)) == -1)
		return mq_fail(e, errno, "read a signal");
	if (info.ssi_signo == SIGQUIT)
		return MQ_SCREEN_QUIT;
	if (info.ssi_signo == SIGTSTP) {
		leave_screen(screen);
		(void)raise(SIGSTOP);
		if (enter_screen(screen, e) == -1)
			return -1;
	}
	read_window_size(screen);
	return MQ_SCREEN_REDRAW;
}

int
mq_screen_wait(struct mq_screen *screen, int64_t deadline_us,
    struct mq_error *e)
{
	struct pollfd fds[] = { { screen->stop_fd, POLLIN, 0 },
		{ screen->signal_fd, POLLIN, 0 },
		{ screen->has_keys ? STDIN_FILENO : -1, POLLIN, 0 } };
	char key;

	if (mq_poll(fds, MQ_COUNT(fds), deadline_us) == -1)
		return mq_fail(e, errno, "wait");
	if (mq_stop_requested())
		return MQ_SCREEN_QUIT;
	if (fds[1].revents != 0)
		return handle_signal(screen, e);
	if (fds[2].revents == 0)
		return MQ_SCREEN_DUE;
	return read(STDIN_FILENO, &key, 1) != 1 || key == 'q' ?
	    MQ_SCREEN_QUIT :
	    MQ_SCREEN_REDRAW;
}
