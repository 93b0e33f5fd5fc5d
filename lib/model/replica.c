#include "model/replica.h"

#include <stdio.h>
#include <unistd.h>

void
mq_description_free(struct mq_description *d)
{
	mq_buf_free(&d->replicas);
	mq_buf_free(&d->epochs);
	mq_buf_free(&d->repairs);
}

uint32_t
mq_epochs_mark(const struct mq_buf *epochs, uint64_t position)
{
	const struct mq_epoch *const all = MQ_BUF_ITEMS(epochs,
	    struct mq_epoch);
	size_t count = MQ_BUF_COUNT(epochs, struct mq_epoch);

	while (count > 0 && all[count - 1].position > position)
		count--;
	return count == 0 ? 0 : (uint32_t)mq_le_get(all[count - 1].id.bytes, 4);
}

void
mq_host_name(char host[MQ_HOST_SIZE])
{
	if (gethostname(host, MQ_HOST_SIZE) == -1)
		host[0] = '\0';
}

int
mq_location_from(const char *host, const char *location,
    char here[MQ_LOCATION_SIZE], struct mq_error *e)
{
	char ours[MQ_HOST_SIZE];
	bool foreign;

	mq_host_name(ours);
	foreign = location[0] == '/' && strcmp(host, ours) != 0;
	if (snprintf(here, MQ_LOCATION_SIZE, "%s%s%s", foreign ? "ssh://" : "",
		foreign ? host : "", location) >= MQ_LOCATION_SIZE)
		return mq_refuse(e, EX_USAGE,
		    "the primary's location is longer than %d bytes",
		    MQ_LOCATION_SIZE - 1);
	return 0;
}
