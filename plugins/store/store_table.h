/* The resource "lazyops.Store": keys and values that processes share.
 *
 * One library makes a store and others use it, so its object starts with this table of plain C
 * functions. They may be called from several threads at once, and in a forked child. A failure is
 * recorded in `call`, as an operator's is. The table only ever grows at its end.
 */
#ifndef LAZYOPS_STORE_TABLE_H_
#define LAZYOPS_STORE_TABLE_H_

#include <lazyops.h>

#define LZ_STORE_TYPE "lazyops.Store"

typedef struct LzStore LzStore;
struct LzStore {
  size_t size;          /* sizeof(LzStore) */
  const char *location; /* For messages. */
  int64_t timeout_ms;   /* How long to wait for a key, unless told otherwise. */

  /* Replaces a value. A reader sees the whole of the old one or the whole of the new one. */
  LzStatus (*set)(LzCall *call, LzStore *store, LzString key, LzString value);
  /* Hands over the value as a tensor of dtype LZ_BYTES, or NULL if there is none yet. */
  LzStatus (*find)(LzCall *call, LzStore *store, LzString key, LzTensor **value);
  LzStatus (*contains)(LzCall *call, LzStore *store, LzString key, int32_t *answer);
  /* Atomically adds to a counter, which starts at 0 and is kept as decimal text. */
  LzStatus (*add)(LzCall *call, LzStore *store, LzString key, int64_t amount, int64_t *total);
};

#endif /* LAZYOPS_STORE_TABLE_H_ */
