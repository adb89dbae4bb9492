/* The file in which a party may keep its state. All of this needs the party's mutex. */
#ifndef FX_PIPELINES_API_PARTY_FILE_H
#define FX_PIPELINES_API_PARTY_FILE_H

#include "pipelines/api/party.h"

/* Locks the file, and reads its index if it is another than was last seen. One that is missing is
 * made, with the state that the party has. */
fx_status fx_party_file_lock(fx_party *party, fx_error *err);

/* The file that will replace it. Free `out` even after a failure. */
typedef struct {
    fx_outfile *out;
    fx_pipeline exact;
    fx_state_target target;
} fx_party_file;

fx_status fx_party_file_begin(fx_party_file *next, const fx_party *party, fx_error *err);
/* The party's state is then what was written. */
fx_status fx_party_file_commit(fx_party_file *next, fx_party *party, fx_error *err);
/* Both steps, for a state whose parts can all be read. */
fx_status fx_party_file_write(fx_party *party, const fx_state *state, fx_error *err);

#endif
