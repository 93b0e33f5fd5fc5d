/*
 * Mapping the shared view (the control page and the state table), and deciding
 * whether it can be trusted, which it cannot after a reboot or a failed flush.
 * store.h says what a view is, and identity.h how a reboot is noticed.
 */
#ifndef MQ_STORE_VIEW_H
#define MQ_STORE_VIEW_H

#include "store/store.h"

#define MQ_CONTROL_FILE "run/control"
#define MQ_TABLE_FILE "state/table"

/* Call begin after opening the format file, and end before closing it. */
int mq_view_begin(struct mq_store *store, struct mq_error *e);
void mq_view_end(struct mq_store *store);

/*
 * Map the control page, if not yet mapped.  Returns 1, or 0 if there is none.
 */
int mq_view_map_control(struct mq_store *store, struct mq_error *e);

/* Returns 1 if the control page is valid for this store and this page cache. */
int mq_view_trusts_control(struct mq_store *store, struct mq_error *e);

/*
 * During recovery, record this store and this page cache in the control page.
 */
int mq_view_claim_control(struct mq_store *store, struct mq_error *e);

/*
 * Map the state table, or attach the whole shared view.  Each returns 1, or 0
 * if the store needs a recovery.
 */
int mq_view_map_table(struct mq_store *store, struct mq_error *e);
int mq_view_attach(struct mq_store *store, struct mq_error *e);

void mq_view_detach(struct mq_store *store);

/* Whether the view is still valid.  If not, call mq_store_refresh. */
bool mq_view_is_current(struct mq_store *store);

/*
 * Returns 1 if the last segment and the state table both end where the control
 * page says.  They may legitimately differ while a write is in progress.
 */
int mq_view_agrees(struct mq_store *store, struct mq_error *e);

#endif
