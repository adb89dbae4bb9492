/* What a sender, a receiver and an optimizer all are: a pipe, and a state in memory. */
#ifndef FX_PIPELINES_API_PARTY_H
#define FX_PIPELINES_API_PARTY_H

#include <pthread.h>

#include "pipelines/api/message.h"
#include "pipelines/rounds/state/state.h"

typedef struct {
    const fx_pipe *pipe;
    pthread_mutex_t lock; /* Guards the rest. */
    fx_state state;       /* Its parts are the models of these snapshots. */
    fx_snapshot *before[FX_PARTS], *after[FX_PARTS];
} fx_party;

void fx_party_init(fx_party *party, const fx_pipe *pipe, const char *kind);
void fx_party_release(fx_party *party);

/* With the lock held. The first makes `next` the state, and copies the parts that it does not hold
 * already. After a failure nothing has changed. The second replaces one part, or clears it. */
fx_status fx_party_keep(fx_party *party, const fx_state *next, fx_error *err);
void fx_party_set_part(fx_party *party, fx_part part, fx_snapshot *after);

/* These take the lock themselves. */
fx_snapshot *fx_party_base(fx_party *party);
void fx_party_set_base(fx_party *party, fx_snapshot *base);
fx_status fx_party_save(fx_party *party, fx_bytes **state, fx_error *err);
fx_status fx_party_restore(fx_party *party, fx_bytes state, fx_error *err);

#endif
