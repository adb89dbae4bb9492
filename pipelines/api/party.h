/* What a sender, a receiver and an optimizer all are: a pipe, and a state in memory or in a file.
 */
#ifndef FX_PIPELINES_API_PARTY_H
#define FX_PIPELINES_API_PARTY_H

#include <pthread.h>

#include "core/base/lock.h"
#include "pipelines/api/message.h"
#include "pipelines/rounds/state/state.h"

typedef struct {
    const fx_pipe *pipe;
    pthread_mutex_t lock; /* Guards the rest. */
    fx_state state;       /* Its parts are the models of these snapshots. */
    fx_snapshot *before[FX_PARTS], *after[FX_PARTS];

    char *path;        /* If the state is in a file. The parts are then lazy. */
    fx_snapshot *file; /* As it was last seen. */
    fx_lock file_lock;
} fx_party;

void fx_party_init(fx_party *party, const fx_pipe *pipe, const char *kind);
void fx_party_release(fx_party *party);
fx_party *fx_sender_party(fx_sender *sender);

/* Takes the locks, and catches up with the file. Leave even after a failure. */
fx_status fx_party_enter(fx_party *party, fx_error *err);
void fx_party_leave(fx_party *party);

/* With the locks held. The first makes `next` the state, and copies the parts that it does not hold
 * already. After a failure nothing has changed. The second replaces one part, or clears it, and
 * leaves any file for the next change to write. */
fx_status fx_party_keep(fx_party *party, const fx_state *next, fx_error *err);
void fx_party_set_part(fx_party *party, fx_part part, fx_snapshot *after);

/* The file that will replace the party's, under its locks. Free `out` even after a failure. */
typedef struct {
    fx_outfile *out;
    fx_pipeline exact;
    fx_state_target target;
} fx_party_file;

fx_status fx_party_file_begin(fx_party_file *next, const fx_party *party, fx_error *err);
/* The party's state is then what was written. */
fx_status fx_party_file_commit(fx_party_file *next, fx_party *party, fx_error *err);

/* These take the locks themselves. */
fx_snapshot *fx_party_base(fx_party *party);
void fx_party_set_base(fx_party *party, fx_snapshot *base);
fx_status fx_party_save(fx_party *party, fx_bytes **state, fx_error *err);
fx_status fx_party_restore(fx_party *party, fx_bytes state, fx_error *err);

#endif
