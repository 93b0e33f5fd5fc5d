/* The checks on an operation that need no store, so that every driver refuses
 * the same things in the same words.  A topic's max-message is left to the
 * driver. */
#include "async/async.h"
#include "base/lines.h"

static int
need_name(const struct mq_rights_check *check, unsigned int rights,
    enum mq_realm realm, const char *name, struct mq_error *e)
{
	static const char *const kinds[] = { [MQ_OF_TOPIC] = "topic",
		[MQ_OF_GROUP] = "group",
		[MQ_OF_TRANSACTION] = "transaction" };

	if (name == NULL)
		return mq_refuse(e, EX_USAGE, "the operation names no %s",
		    kinds[realm]);
	return mq_name_check(kinds[realm], name, e) == -1 ?
	    -1 :
	    mq_rights_need(check, rights, realm, name, e);
}

static int
check_lines(const struct mq_op_append *append, struct mq_error *e)
{
	static const struct mq_id none;
	const struct mq_bytes lines = append->lines;
	const bool counted = append->results != NULL ||
	    memcmp(&append->sequence.id, &none, sizeof(none)) != 0;

	if (append->delimiter != '\n' && append->delimiter != '\0')
		return mq_refuse(e, EX_USAGE,
		    "lines must end with a newline or a NUL");
	if (lines.size > 0 && lines.data[lines.size - 1] != append->delimiter)
		return mq_refuse(e, EX_DATAERR, "the last line has no end");
	if (append->messages[0].unique.data != NULL)
		return mq_refuse(e, EX_USAGE, "lines cannot share a unique id");
	if (counted &&
	    mq_lines_count(lines, append->delimiter) != append->count)
		return mq_refuse(e, EX_USAGE,
		    "the append's count is not its number of lines");
	return 0;
}

static int
check_append(const struct mq_op_append *append,
    const struct mq_rights_check *check, struct mq_error *e)
{
	const bool of_lines = append->lines.data != NULL;
	const size_t count = of_lines ? 1 : append->count;

	if (need_name(check, MQ_WRITE, MQ_OF_TOPIC, append->topic, e) == -1 ||
	    (append->transaction != NULL &&
		need_name(check, MQ_WRITE, MQ_OF_TRANSACTION,
		    append->transaction, e) == -1))
		return -1;
	if (count > 0 && append->messages == NULL)
		return mq_refuse(e, EX_USAGE, "the append has no messages");
	if (append->delay_us < 0)
		return mq_refuse(e, EX_USAGE, "the delay is negative");
	for (size_t i = 0; i < count; i++)
		if (mq_message_check(&append->messages[i], MQ_BODY_MAX, e) ==
			-1 ||
		    mq_message_check_text(&append->messages[i], e) == -1)
			return -1;
	return of_lines ? check_lines(append, e) : 0;
}

static int
check_ack(const struct mq_op_ack *ack, const struct mq_rights_check *check,
    struct mq_error *e)
{
	for (size_t i = 0; i < ack->count; i++) {
		const struct mq_outcome *const outcome = &ack->outcomes[i];

		if (outcome->verdict > MQ_EXTEND)
			return mq_refuse(e, EX_USAGE, "unknown verdict");
		if ((i == 0 ||
			outcome->lease.group != outcome[-1].lease.group) &&
		    need_name(check, MQ_READ, MQ_OF_GROUP, outcome->lease.group,
			e) == -1)
			return -1;
	}
	return 0;
}

static int
check_queues(const struct mq_op *op, const struct mq_rights_check *check,
    struct mq_error *e)
{
	const struct mq_op_queues *const q = &op->queues;
	const unsigned int rights = op->type == MQ_OP_OFFSETS ? MQ_ANY_RIGHT :
								MQ_READ;

	if (q->count > MQ_OP_QUEUES_MAX)
		return mq_refuse(e, EX_USAGE,
		    "the operation has more than %d queues", MQ_OP_QUEUES_MAX);
	if ((q->group != NULL || op->type == MQ_OP_SET_CURSORS) &&
	    need_name(check, MQ_READ, MQ_OF_GROUP, q->group, e) == -1)
		return -1;
	for (size_t i = 0; i < q->count; i++)
		if ((i == 0 || q->queues[i].topic != q->queues[i - 1].topic) &&
		    need_name(check, rights, MQ_OF_TOPIC, q->queues[i].topic,
			e) == -1)
			return -1;
	return 0;
}

/* The topics that a glob matches are checked as the consumer finds them. */
static int
check_open(const struct mq_consumer_options *options,
    const struct mq_rights_check *check, struct mq_error *e)
{
	if (options == NULL)
		return mq_refuse(e, EX_USAGE, "the consumer has no options");
	for (size_t i = 0; i < options->topic_count; i++)
		if (!mq_is_glob(options->topics[i]) &&
		    need_name(check, MQ_READ, MQ_OF_TOPIC, options->topics[i],
			e) == -1)
			return -1;
	return options->group == NULL ?
	    0 :
	    need_name(check, MQ_READ, MQ_OF_GROUP, options->group, e);
}

static int
check_one(const struct mq_op *op, const struct mq_rights_check *check,
    struct mq_error *e)
{
	switch (op->type) {
	case MQ_OP_APPEND:
		return check_append(&op->append, check, e);
	case MQ_OP_ACK:
		return check_ack(&op->ack, check, e);
	case MQ_OP_SET_CURSORS:
	case MQ_OP_READ:
	case MQ_OP_OFFSETS:
		return check_queues(op, check, e);
	case MQ_OP_DECIDE:
		return need_name(check, MQ_WRITE, MQ_OF_TRANSACTION,
		    op->decide.transaction, e);
	case MQ_OP_FLUSH:
		return 0;
	case MQ_OP_OPEN:
		return check_open(op->consume.options, check, e);
	case MQ_OP_FETCH:
	case MQ_OP_LEASE:
	case MQ_OP_COMMIT:
		return op->consume.consumer != NULL ?
		    0 :
		    mq_refuse(e, EX_USAGE, "the operation has no consumer");
	}
	return mq_refuse(e, EX_USAGE, "unknown operation");
}

int
mq_op_check(const struct mq_op *op, struct mq_error *e)
{
	size_t count = 0;

	if (op->flush > MQ_FLUSH_SYNC)
		return mq_refuse(e, EX_USAGE, "unknown flush level");
	for (const struct mq_op *part = op; part != NULL; part = part->with) {
		if (op->with != NULL && part->type >= MQ_OP_FLUSH)
			return mq_refuse(e, EX_USAGE,
			    "only writes can be joined into a unit");
		if (++count > MQ_UNIT_MAX)
			return mq_refuse(e, EX_USAGE,
			    "the unit has more than %d writes", MQ_UNIT_MAX);
		if (check_one(part, &op->rights, e) == -1)
			return -1;
	}
	return 0;
}
