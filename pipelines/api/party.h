/* What a sender, a receiver and an optimizer all are: a pipe, and models that outlast a round. */
#ifndef FX_PIPELINES_API_PARTY_H
#define FX_PIPELINES_API_PARTY_H

#include <pthread.h>

#include "pipelines/api/message.h"

typedef struct {
    const fx_pipe *pipe;
    const char *state_subject;    /* Keeps one role from restoring the other's state. */
    pthread_mutex_t lock;         /* Guards the rest. The functions below take it themselves. */
    fx_snapshot *base, *residual; /* Either may be NULL. */
} fx_party;

void fx_party_init(fx_party *party, const fx_pipe *pipe, const char *state_subject);
fx_snapshot *fx_party_base(fx_party *party);
void fx_party_set_base(fx_party *party, fx_snapshot *base);
fx_status fx_party_save(fx_party *party, fx_bytes **state, fx_error *err);
fx_status fx_party_restore(fx_party *party, fx_bytes state, fx_error *err);
void fx_party_release(fx_party *party);

#endif
