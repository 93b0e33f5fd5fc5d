/* Detect that a name is probably a typo of another. */
#ifndef MQ_GROUP_TYPO_H
#define MQ_GROUP_TYPO_H

#include <stdbool.h>

/* True if the two differ only in letter case, or also by one character that is
 * added, left out, replaced or swapped with its neighbour. Names that look like
 * part of a series are not typos: names shorter than five characters, and those
 * that differ in a digit or in the last character, like worker-a and
 * worker-b. */
bool mq_is_typo(const char *typed, const char *name);

#endif
