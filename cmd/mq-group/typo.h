/* Noticing that a name is probably a mistyping of another. */
#ifndef MQ_GROUP_TYPO_H
#define MQ_GROUP_TYPO_H

#include <stdbool.h>

/* True if the two differ only in letter case, or also by one character that is
 * added, left out, replaced or swapped with its neighbour.  Names that belong
 * to a series are not typos: those of under five characters, and those that
 * differ in a digit or by a replaced last character, as worker-a and worker-b
 * do. */
bool mq_is_typo(const char *typed, const char *name);

#endif
