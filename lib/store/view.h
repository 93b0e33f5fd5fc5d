/* Mapping the shared view, and judging whether it can be trusted. */
#ifndef MQ_STORE_VIEW_H
#define MQ_STORE_VIEW_H

#include "store/store.h"

#define MQ_CONTROL_FILE "run/control"
#define MQ_TABLE_FILE "state/table"

/* After the format file is opened, and before it is closed. */
int mq_view_begin(struct mq_store *store, struct mq_error *e);
void mq_view_end(struct mq_store *store);

/* Returns 1 if there is a control page, and 0 if not. */
int mq_view_map_control(struct mq_store *store, struct mq_error *e);

/* Returns 1 if it describes this store in this life of the page cache. */
int mq_view_trusts_control(struct mq_store *store, struct mq_error *e);

/* For a recovery: have the page name this store and this page cache. */
int mq_view_claim_control(struct mq_store *store, struct mq_error *e);

/* Each returns 1, or 0 if it takes a recovery. */
int mq_view_map_table(struct mq_store *store, struct mq_error *e);
int mq_view_attach(struct mq_store *store, struct mq_error *e);

void mq_view_detach(struct mq_store *store);

/* Is the view we have still the one to use? */
bool mq_view_is_current(struct mq_store *store);

/* Returns 1 if the log's files and the table end where the control page says,
 * which they need not while a writer is at work. */
int mq_view_agrees(struct mq_store *store, struct mq_error *e);

#endif
