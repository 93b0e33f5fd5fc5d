#include "broker/replica/divergence.h"

static size_t
epoch_count(const struct mq_description *d)
{
	return MQ_BUF_COUNT(&d->epochs, struct mq_epoch);
}

static const struct mq_epoch *
epoch_at(const struct mq_description *d, size_t index)
{
	return &MQ_BUF_ITEMS(&d->epochs, struct mq_epoch)[index];
}

static size_t
count_shared(const struct mq_description *a, const struct mq_description *b)
{
	size_t count = 0;

	while (count < epoch_count(a) && count < epoch_count(b) &&
	    epoch_at(a, count)->position == epoch_at(b, count)->position &&
	    memcmp(&epoch_at(a, count)->id, &epoch_at(b, count)->id,
		sizeof(struct mq_id)) == 0)
		count++;
	return count;
}

/* Returns the position at which the first count epochs end. */
static uint64_t
end_of(const struct mq_description *d, size_t count)
{
	return count < epoch_count(d) ? epoch_at(d, count)->position : d->end;
}

/* Whether the target is an unused copy of the source, made with cp or the like.
 * Such a copy is a primary in name only until it is written to.  After a reboot
 * the original looks unused too, and then only the longer log tells them
 * apart. */
static bool
is_plain_copy(const struct mq_description *source,
    const struct mq_description *target, uint64_t fork)
{
	return !source->replica && target->resting && target->end == fork &&
	    (source->end > fork || !source->resting);
}

enum mq_divergence
mq_divergence_of(const struct mq_description *source,
    const struct mq_description *target, uint64_t *fork)
{
	const size_t shared = count_shared(source, target);
	const uint64_t term = shared == 0 ? 0 :
					    epoch_at(source, shared - 1)->term;

	*fork = mq_min(end_of(source, shared), end_of(target, shared));
	if (target->end == 0)
		return MQ_FOLLOWS;
	if (memcmp(&source->store_id, &target->store_id,
		sizeof(struct mq_id)) != 0)
		return MQ_FOREIGN;
	if (target->replica && source->end == *fork && target->end > *fork)
		return source->replica || target->term == term ? MQ_AHEAD :
								 MQ_NEWER;
	if (target->term > term)
		return source->term > term ? MQ_BOTH_PROMOTED : MQ_NEWER;
	if (source->term > term)
		return MQ_FOLLOWS;
	if (!target->replica)
		return is_plain_copy(source, target, *fork) ? MQ_FOLLOWS :
							      MQ_STILL_PRIMARY;
	if (target->end == *fork)
		return MQ_FOLLOWS;
	/* The target may follow if the primary lost the tail of its log and
	 * continued from there in a new epoch. */
	return shared < epoch_count(source) &&
		end_of(source, shared) == *fork &&
		(!source->replica || source->epoch > target->epoch) ?
	    MQ_FOLLOWS :
	    MQ_FORKED;
}
