#include "server/gateway.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/diagnostics.h"
#include "client/dial.h"
#include "log/dir.h"
#include "log/error_codes.h"
#include "server/store_privacy.h"

int
mq_gateway_borrow(struct mq_gateway *g, struct mq **mq, struct mq_error *e)
{
	return mq_handle_pool_get(g->handle_pool, MQ_HANDLE_PLAIN, mq, e);
}

/* Might this error have left the handle unusable?  EX_NOPERM counts, since a
 * handle that was opened while the disk was read-only stays read-only. */
static bool
breaks_handle(const struct mq_error *e)
{
	return e != NULL && e->status != EX_USAGE && e->status != EX_DATAERR &&
	    e->status != EX_NOINPUT;
}

void
mq_gateway_return(struct mq_gateway *g, struct mq *mq,
    const struct mq_error *failure)
{
	struct mq_error e;

	if (failure != NULL && failure->code == MQ_REPLACED)
		mq_handle_pool_clear(g->handle_pool);
	if (mq != NULL && !breaks_handle(failure))
		mq_handle_pool_put(g->handle_pool, mq);
	else if (mq_close(mq, &e) == -1)
		mq_report(e.what);
}

/* Open the store once at start-up.  A remote store that is unreachable may come
 * up later, but a wrong URL or directory is fatal. */
static int
try_store(struct mq_gateway *g, struct mq_error *e)
{
	struct mq *mq;

	if (mq_gateway_borrow(g, &mq, e) == 0) {
		mq_gateway_return(g, mq, NULL);
		return 0;
	}
	if (e->status != EX_UNAVAILABLE && e->status != EX_TEMPFAIL)
		return -1;
	mq_reportf("%s; each client will try again", e->what);
	return 0;
}

/* Create a temporary directory for quotas if the store is remote.  A local
 * store's own directory is used instead, which shares the quotas with its other
 * servers. */
static int
open_quotas(struct mq_gateway *g, struct mq_error *e)
{
	const char *const temporary = getenv("TMPDIR");
	char path[PATH_MAX];

	if (g->daemon.options.access == NULL ||
	    !mq_is_url(g->store.options.store))
		return 0;
	(void)snprintf(path, sizeof(path), "%s/mq-quotas.XXXXXX",
	    temporary != NULL && temporary[0] != '\0' ? temporary : P_tmpdir);
	if (mkdtemp(path) == NULL || (g->own_quotas = strdup(path)) == NULL)
		return mq_fail(e, errno, "create %s", path);
	return 0;
}

static void
close_quotas(struct mq_gateway *g)
{
	struct mq_error ignored; /* the directory is temporary */
	struct mq_dir dir;

	if (g->own_quotas != NULL &&
	    mq_dir_open(&dir, g->own_quotas, false, &ignored) == 0) {
		if (mq_file_remove(&dir, "run", &ignored) == 0)
			(void)rmdir(g->own_quotas);
		mq_dir_close(&dir);
	}
	free(g->own_quotas);
}

static int
start_and_serve(struct mq_gateway *g, struct mq_error *e)
{
	int rc;

	if (g->daemon.options.access != NULL &&
	    !mq_is_url(g->store.options.store) &&
	    mq_store_privacy_check(g->store.options.store, e) == -1)
		return -1;
	if (mq_log_limit_open(&g->log, e) == -1 ||
	    mq_handle_pool_open(&g->handle_pool, &g->store, e) == -1 ||
	    try_store(g, e) == -1 || open_quotas(g, e) == -1 ||
	    mq_append_batcher_open(&g->batcher, &g->store, e) == -1 ||
	    (g->start != NULL && g->start(g->daemon.arg, e) == -1))
		return -1;
	rc = mq_daemon_run(&g->daemon, e);
	if (g->stop != NULL)
		g->stop(g->daemon.arg);
	return rc;
}

int
mq_gateway_run(struct mq_gateway *g, const struct mq_cli *cli,
    struct mq_error *e)
{
	struct mq_error later;
	int rc;

	mq_cli_refuse_operands(cli);
	mq_daemon_options_finish(&g->daemon.options);
	g->daemon.in_threads = true;
	g->daemon.directory = mq_is_url(cli->store) ? NULL : cli->store;
	g->store.options = mq_cli_options(cli, true);
	g->store.options.observer.progress = NULL;
	rc = start_and_serve(g, e);
	if (mq_append_batcher_close(g->batcher, rc == -1 ? &later : e) == -1)
		rc = -1;
	if (mq_handle_pool_close(g->handle_pool, rc == -1 ? &later : e) == -1)
		rc = -1;
	close_quotas(g);
	mq_log_limit_close(g->log);
	return rc;
}
