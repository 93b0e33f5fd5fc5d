#include "counts.h"

#include <assert.h>
#include <stdio.h>

#include <bsd/string.h>

#include "client.h"

#define ROUTES_MAX 64

/* In the order of route_at.  The entry after the last route is for the rest. */
static struct mq_request_counts all[ROUTES_MAX];

void
counts_add(const struct route *route, int64_t taken_us, bool failed)
{
	unsigned int bucket = 0;
	size_t index = 0;

	while (route_at(index) != route)
		index++;
	assert(index < ROUTES_MAX);
	while (bucket < MQ_TIME_BUCKETS - 1 &&
	    taken_us > mq_bucket_limit_us(bucket))
		bucket++;
	all[index].count++;
	all[index].failures += failed;
	all[index].total_us += (uint64_t)taken_us;
	all[index].buckets[bucket]++;
}

/* A route's name in statistics, shortened to fit: "GET topics/-/messages". */
static void
name_route(const struct route *route, char name[MQ_REQUEST_NAME_SIZE])
{
	const char *const path = route->path + (route->path[1] != '\0');
	const char *const after = strchr(path, '}');

	(void)snprintf(name, MQ_REQUEST_NAME_SIZE, "%s %.*s%s%s", route->method,
	    (int)strcspn(path, "{"), path, after != NULL ? "-" : "",
	    after != NULL ? after + 1 : "");
}

int
counts_get(struct mq_buf *counts, struct mq_error *e)
{
	for (size_t i = 0; i < ROUTES_MAX; i++) {
		if (all[i].count == 0)
			continue;
		if (route_at(i) != NULL)
			name_route(route_at(i), all[i].name);
		else
			(void)strlcpy(all[i].name, "other",
			    sizeof(all[i].name));
		mq_buf_add(counts, &all[i], sizeof(all[i]));
	}
	return mq_buf_check(counts, e);
}
